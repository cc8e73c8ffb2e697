/* options.h: the command line, as declared in commands.def and options.def. */
#pragma once

#include "tools/mcctl/servers.h"
#include "tools/mcctl/util.h"

typedef bool option_FLAG;
typedef uint64_t option_NUMBER;
typedef double option_SECONDS;
typedef const char *option_TEXT; /* NULL if not given */
typedef enum { MISPLACED_REFUSE, MISPLACED_KEEP, MISPLACED_DELETE } option_ACTION;
typedef struct str_list option_TEXTS;
typedef struct server_list option_LIST;

struct options {
#define OPTION(field, name, kind, ...) option_##kind field;
#include "tools/mcctl/options.def"
    char **operands;
    int operand_count;
};

/* Written by options_parse() only. */
extern struct options options;

/* Each command returns the exit status. */
typedef int command_fn(void);
#define COMMAND(name, ...) command_fn run_##name;
#include "tools/mcctl/commands.def"

/* Returns the command to run. Exits after --help, --version or a mistake. */
command_fn *options_parse(int argc, char **argv);

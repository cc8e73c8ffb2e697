#include "tools/mcctl/options.h"

#include <getopt.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "tools/mcctl/console.h"
#include "tools/mcctl/placement.h"

#define MAX_NUMBER 1000000000

struct options options;

enum {
#define COMMAND(name, ...) COMMAND_##name,
#include "tools/mcctl/commands.def"
};

#define FOR(name) (1U << COMMAND_##name)
#define ALL (~0U)
#define MOVERS (FOR(rebalance) | FOR(copy))
#define CONNECTORS (MOVERS | FOR(keys) | FOR(top))

static const struct command {
    const char *name;
    command_fn *run;
    unsigned bit;
    const char *operands;
    int min_operands;
    int max_operands;
    const char *help;
} commands[] = {
#define COMMAND(name, ...) {#name, run_##name, FOR(name), __VA_ARGS__},
#include "tools/mcctl/commands.def"
};

static const struct option_row {
    const char *name;
    const char *argument;
    const char *help;
    const char *initial;
    void *field;
    uint64_t min;
    enum { FLAG, NUMBER, TEXT, LIST } kind;
    unsigned commands;
    unsigned required_by; /* those of them that take no default */
} rows[] = {
#define OPTION(field_, name_, kind_, argument_, commands_, help_, ...)                             \
    {.field = &options.field_,                                                                     \
     .name = (name_),                                                                              \
     .kind = (kind_),                                                                              \
     .argument = (argument_),                                                                      \
     .commands = (commands_),                                                                      \
     .help = (help_),                                                                              \
     __VA_ARGS__},
#include "tools/mcctl/options.def"
};

static bool is_required(const struct option_row *row, const struct command *command) {
    return row->commands & row->required_by & command->bit;
}

static void print_usage(const struct command *command) {
    printf("mcctl %s", command->name);
    for (const struct option_row *row = rows; row < rows + COUNT_OF(rows); row++)
        if (is_required(row, command))
            printf(" --%s %s", row->name, row->argument);
    printf("%s%s\n    %s\n", *command->operands ? " " : "", command->operands, command->help);
}

/* For one command, or for all of them if `only` is NULL. */
static _Noreturn void print_help(const struct command *only) {
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        if (!only || only == &commands[i])
            print_usage(&commands[i]);
    puts("\nOptions:");
    for (const struct option_row *row = rows; row < rows + COUNT_OF(rows); row++) {
        if (only && !(row->commands & only->bit))
            continue;
        printf("  --%s %-*s %s", row->name, 16 - (int)strlen(row->name), row->argument, row->help);
        if (row->initial && !(only && is_required(row, only)))
            printf(" Default: %s.", row->initial);
        putchar('\n');
    }
    printf("\nLIST: host:port[:weight] or /socket/path[:weight], separated by commas.\nP: %s.\n",
           placement_names());
    exit(EXIT_SUCCESS);
}

static void set_option(const struct option_row *row, const char *text) {
    switch (row->kind) {
    case FLAG:
        *(option_FLAG *)row->field = true;
        break;
    case TEXT:
        *(option_TEXT *)row->field = text;
        break;
    case LIST:
        *(option_LIST *)row->field = servers_parse(text);
        break;
    case NUMBER: {
        option_NUMBER *number = row->field;
        if (!str_to_u64(str_of(text), number) || *number < row->min || *number > MAX_NUMBER)
            die("--%s needs a whole number from %d to %d, not '%s'", row->name, (int)row->min,
                MAX_NUMBER, text);
    }
    }
}

static const struct command *find_command(const char *name) {
    if (strcmp(name, "--help") == 0 || strcmp(name, "-h") == 0)
        print_help(NULL);
    if (strcmp(name, "--version") == 0) {
        puts("mcctl (" PACKAGE_NAME ") " PACKAGE_VERSION);
        exit(EXIT_SUCCESS);
    }
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        if (strcmp(name, commands[i].name) == 0)
            return &commands[i];
    die("'%s' is not a command; see mcctl --help", name);
}

static void read_options(const struct command *command, int argc, char **argv) {
    enum { FIRST_ROW = 256 }; /* getopt's code for rows[0], above those of the short options */
    struct option known[COUNT_OF(rows) + 2] = {{"help", no_argument, NULL, 'h'}};
    const char *given[COUNT_OF(rows)] = {0};
    for (int i = 0; i < (int)COUNT_OF(rows); i++)
        known[i + 1] = (struct option){rows[i].name, rows[i].kind != FLAG, NULL, FIRST_ROW + i};

    optind = 2;
    for (int code; (code = getopt_long(argc, argv, "h", known, NULL)) != -1;) {
        if (code == 'h')
            print_help(command);
        if (code < FIRST_ROW)
            die("see mcctl %s --help", command->name);
        given[code - FIRST_ROW] = optarg ? optarg : "";
    }
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        if (given[i] && !(rows[i].commands & command->bit))
            die("%s does not take --%s", command->name, rows[i].name);
        if (!given[i] && is_required(&rows[i], command))
            die("%s needs --%s %s", command->name, rows[i].name, rows[i].argument);
        if (given[i] || rows[i].initial)
            set_option(&rows[i], given[i] ? given[i] : rows[i].initial);
    }
}

command_fn *options_parse(int argc, char **argv) {
    if (argc < 2)
        die("name a command; see mcctl --help");
    const struct command *command = find_command(argv[1]);
    read_options(command, argc, argv);
    options.operands = argv + optind;
    options.operand_count = argc - optind;
    if (options.operand_count < command->min_operands)
        die("%s needs %s", command->name, command->operands);
    if (options.operand_count > command->max_operands)
        die("%s does not expect '%s'", command->name, options.operands[command->max_operands]);
    return command->run;
}

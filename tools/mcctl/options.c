#include "tools/mcctl/options.h"

#include <getopt.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "tools/mcctl/console.h"
#include "tools/mcctl/placement.h"

#define MAX_NUMBER UINT32_MAX
#define MIN_SECONDS 0.001
#define MAX_SECONDS 1000000

struct options options;

enum {
#define COMMAND(name, ...) COMMAND_##name,
#include "tools/mcctl/commands.def"
};

#define FOR(name) (1U << COMMAND_##name)
#define ALL (~0U)
#define MOVERS (FOR(rebalance) | FOR(copy))
#define RESIZERS (FOR(plan) | FOR(rebalance))
#define ITEM_COMMANDS (FOR(get) | FOR(set) | FOR(delete))
#define PLACERS (RESIZERS | ITEM_COMMANDS | FOR(locate))
#define STAT_READERS (FOR(ping) | FOR(stats) | FOR(top) | FOR(sizing))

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
    const char *variable; /* of the environment, which stands in if the option is not given */
    const char *initial;
    const char *impatient_initial; /* the default for the commands in `impatient` */
    const char *why_not;           /* why the other commands refuse it, unless that is plain */
    void *field;
    uint64_t min;
    enum { FLAG, NUMBER, SECONDS, TEXT, TEXTS, ACTION, LIST } kind;
    unsigned commands;
    unsigned required_by; /* those of them that take no default */
    unsigned impatient;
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

static const char *default_of(const struct option_row *row, const struct command *command) {
    if (command && is_required(row, command))
        return NULL;
    return command && row->impatient & command->bit ? row->impatient_initial : row->initial;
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
        if (row->variable)
            printf(" Or set %s.", row->variable);
        if (default_of(row, only))
            printf(" Default: %s.", default_of(row, only));
        putchar('\n');
    }
    printf("\nLIST: host:port[:weight] or /socket/path[:weight], separated by commas; or @FILE.\n"
           "P: auto, %s.\n",
           rule_names());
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
    case TEXTS:
        str_list_add(row->field, str_of(text));
        break;
    case ACTION:
        if (!str_is(str_of(text), "keep") && !str_is(str_of(text), "delete"))
            die("--%s needs keep or delete, not '%s'", row->name, text);
        *(option_ACTION *)row->field =
            str_is(str_of(text), "keep") ? MISPLACED_KEEP : MISPLACED_DELETE;
        break;
    case SECONDS: {
        char *end;
        double seconds = *(option_SECONDS *)row->field = strtod(text, &end);
        if (*end || !(seconds >= MIN_SECONDS && seconds <= MAX_SECONDS))
            die("--%s needs a number of seconds from %g to %d, not '%s'", row->name, MIN_SECONDS,
                MAX_SECONDS, text);
        break;
    }
    case LIST:
        *(option_LIST *)row->field = servers_parse(text);
        break;
    case NUMBER: {
        option_NUMBER *number = row->field;
        if (!str_to_u64(str_of(text), number) || *number < row->min || *number > MAX_NUMBER)
            die("--%s needs a whole number from %" PRIu64 " to %u, not '%s'", row->name, row->min,
                MAX_NUMBER, text);
    }
    }
}

static const struct command *find_command(const char *name) {
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        if (strcmp(name, commands[i].name) == 0)
            return &commands[i];
    die("'%s' is not a command; see mcctl --help", name);
}

/* Sets the options that are given, wherever they stand among the operands, and notes which they
 * are. Returns whether --help is one of them. */
static bool read_options(int argc, char **argv, bool given[]) {
    enum { VERSION_CODE = 256, FIRST_ROW }; /* getopt's codes, above those of the short options */
    struct option known[COUNT_OF(rows) + 3] = {{"help", no_argument, NULL, 'h'},
                                               {"version", no_argument, NULL, VERSION_CODE}};
    for (int i = 0; i < (int)COUNT_OF(rows); i++)
        known[i + 2] = (struct option){rows[i].name, rows[i].kind != FLAG, NULL, FIRST_ROW + i};

    bool wants_help = false;
    for (int code; (code = getopt_long(argc, argv, "h", known, NULL)) != -1;) {
        if (code == 'h') {
            wants_help = true;
        } else if (code == VERSION_CODE) {
            puts("mcctl (" PACKAGE_NAME ") " PACKAGE_VERSION);
            exit(EXIT_SUCCESS);
        } else if (code < FIRST_ROW) {
            die("see mcctl --help");
        } else {
            given[code - FIRST_ROW] = true;
            set_option(&rows[code - FIRST_ROW], optarg ? optarg : "");
        }
    }
    return wants_help;
}

/* Sets an option that was not given from the environment, or else to its default. */
static void fill_in(const struct option_row *row, const struct command *command) {
    const char *text = row->variable ? getenv(row->variable) : NULL;
    if (!text || !*text)
        text = default_of(row, command);
    if (text)
        set_option(row, text);
    else if (is_required(row, command))
        die("%s needs --%s %s", command->name, row->name, row->argument);
}

command_fn *options_parse(int argc, char **argv) {
    bool given[COUNT_OF(rows)] = {0};
    bool wants_help = read_options(argc, argv, given);
    const struct command *command = optind < argc ? find_command(argv[optind]) : NULL;
    if (wants_help)
        print_help(command);
    if (!command)
        die("name a command; see mcctl --help");

    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        bool is_taken = rows[i].commands & command->bit;
        if (given[i] && !is_taken)
            die("%s does not take --%s%s%s", command->name, rows[i].name,
                rows[i].why_not ? ": " : "", rows[i].why_not ? rows[i].why_not : "");
        if (!given[i] && is_taken)
            fill_in(&rows[i], command);
    }
    options.operands = argv + optind + 1;
    options.operand_count = argc - optind - 1;
    if (options.operand_count < command->min_operands)
        die("%s needs %s", command->name, command->operands);
    if (options.operand_count > command->max_operands)
        die("%s does not expect '%s'", command->name, options.operands[command->max_operands]);
    return command->run;
}

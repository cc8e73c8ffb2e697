#include "base/cmdline.h"

#include <getopt.h>
#include <stdlib.h>

#include "base/config_file.h"
#include "base/help.h"
#include "base/options.h"
#include "base/quantity.h"

/* getopt_long returns the first for a word that is no option, and the second plus the row's index
 * for a long flag. */
#define STRAY_WORD 1
#define LONG_FLAG_BASE 256
#define OPTIONS_MAX 128

enum source { NOT_GIVEN, FROM_FILE, FROM_COMMAND_LINE };

struct parse {
    struct settings *values;
    /* Says where we are, such as "FILE:3: -m 1.5g: ". Each step adds its part, and takes it back
     * when it has worked. So a refusal or a note only has to add the cause. */
    struct buf *message;
    struct buf *notes;
    enum source reading;
    bool port_is_empty;
    enum source given[OPTIONS_MAX];
};

/* `field` is a member of the global `settings`, and only serves to name the option. */
static enum source source_of(const struct parse *parse, const void *field) {
    return parse->given[option_of(field) - options];
}

static bool was_given(const struct parse *parse, const void *field) {
    return source_of(parse, field) != NOT_GIVEN;
}

static bool refuse(struct parse *parse, const char *reason) {
    buf_put(parse->message, str_of(reason));
    return false;
}

static bool note(struct parse *parse, const char *remark) {
    buf_put(parse->notes, buf_str(parse->message));
    buf_printf(parse->notes, "%s\n", remark);
    return true;
}

static bool note_word(struct parse *parse, const char *word, const char *remark) {
    size_t mark = parse->message->len;
    buf_printf(parse->message, "%s: ", word);
    note(parse, remark);
    parse->message->len = mark;
    return true;
}

/* One option */

static bool apply_extended(struct parse *parse, struct str list);

static bool apply_value(struct parse *parse, const struct option_info *option, struct str value) {
    /* A template may leave the port empty beside -s. Alone, that is refused later. */
    if (option->field == &settings.tcpport) {
        parse->port_is_empty = str_trim(value).len == 0;
        if (parse->port_is_empty) {
            parse->values->tcpport = 0;
            return note(parse, "read as 0, as it is empty");
        }
    }
    size_t mark = parse->message->len;
    if (!option_set(option, parse->values, value, parse->message))
        return false;
    bool has_remark = parse->message->len > mark;
    return !has_remark || note(parse, "");
}

/* Every ignored flag with a value takes a number. Anything else shows that the user meant another
 * option, as in `-f /etc/memcached.conf`. */
static bool apply_ignored(struct parse *parse, const struct option_info *option, struct str value) {
    double number;
    value = str_trim(value);
    if (option->flag && option->value && !quantity_cut_number(&value, 10, &number))
        return refuse(parse, "expected a number; to read options from a file, use --config");
    return note(parse, "has no effect here");
}

/* `on` matters only for a switch, and says which way it goes. */
static bool apply(struct parse *parse, const struct option_info *option, struct str value,
                  bool on) {
    /* The command line replaces what the file said, even where uses add up. */
    if (parse->given[option - options] != parse->reading)
        option_reset(option, parse->values);
    parse->given[option - options] = parse->reading;
    if (option->missing)
        return refuse(parse, "not supported by this build");
    switch (option->kind) {
    case OPTION_IGNORED:
        return apply_ignored(parse, option, value);
    case OPTION_REFUSED:
        return refuse(parse, option->help);
    case OPTION_ALIAS:
        return apply_extended(parse, str_of(option->initial));
    case OPTION_COUNT:
        ++*option_number(option, parse->values);
        return value.len == 0 || note(parse, "the value is ignored; each use adds one");
    case OPTION_BOOL:
        *option_number(option, parse->values) = on;
        return value.len == 0 ||
               note(parse, "the value is ignored; NAME turns a switch on, and no_NAME off");
    default:
        return apply_value(parse, option, value);
    }
}

/* Extended options, after -o */

static bool is_named(const struct option_info *option, struct str name) {
    for (struct str names = str_of(option->extended ? option->extended : ""); names.len > 0;) {
        struct str known = str_token(&names);
        if (known.at[known.len - 1] == '*'
                ? str_starts_with(name, (struct str){known.at, known.len - 1})
                : str_eq(name, known))
            return true;
    }
    return false;
}

static bool apply_one_extended(struct parse *parse, struct str text) {
    struct str value = text;
    struct str name = str_trim(str_cut(&value, '='));
    bool has_value = memchr(text.at, '=', text.len);
    bool negated = str_starts_with(name, STR("no_"));
    FOR_EACH_OPTION (option) {
        if (is_named(option, name))
            return option->optional && !has_value ? refuse(parse, "needs a value")
                                                  : apply(parse, option, value, true);
        if (negated && option->kind == OPTION_BOOL && is_named(option, str_skip(name, 3)))
            return apply(parse, option, value, false);
    }
    return refuse(parse, "unknown option");
}

static bool apply_extended(struct parse *parse, struct str list) {
    size_t mark = parse->message->len;
    while (list.len > 0) {
        struct str one = str_trim(str_cut(&list, ','));
        buf_printf(parse->message, "-o %.*s: ", (int)one.len, one.at);
        if (one.len > 0 && !apply_one_extended(parse, one))
            return false;
        parse->message->len = mark;
    }
    return true;
}

/* Flags */

/* The table of options, in getopt's terms. */
struct grammar {
    char flags[2 * OPTIONS_MAX + 3];
    struct option long_flags[OPTIONS_MAX + 1];
    struct option original_flags[OPTIONS_MAX + 1]; /* the original has a letter for each */
};

static void describe_to_getopt(struct grammar *grammar) {
    /* The dash keeps the words in their order, and the colon leaves the messages to us. */
    char *flags = stpcpy(grammar->flags, "-:");
    struct option *long_flag = grammar->long_flags;
    struct option *original_flag = grammar->original_flags;
    FOR_EACH_OPTION (option) {
        if (option->flag)
            *flags++ = option->flag;
        if (option->flag && option->value)
            *flags++ = ':';
        if (!option->long_flag)
            continue;
        int argument = option->kind == OPTION_COUNT ? optional_argument : no_argument;
        *long_flag =
            (struct option){option->long_flag, option->value ? required_argument : argument, NULL,
                            LONG_FLAG_BASE + (int)(option - options)};
        if (option->flag)
            *original_flag++ = *long_flag;
        long_flag++;
    }
}

/* A long flag may be abbreviated, and our own flags must not make an abbreviation such as --con
 * ambiguous. So one that fails is tried again among the original's flags alone. */
static int next_flag(const struct grammar *grammar, int argc, char **argv) {
    optarg = NULL;
    int code = getopt_long(argc, argv, grammar->flags, grammar->long_flags, NULL);
    if (code != '?' || optopt != 0)
        return code;
    optind--;
    return getopt_long(argc, argv, grammar->flags, grammar->original_flags, NULL);
}

static const struct option_info *option_for(int code) {
    FOR_EACH_OPTION (option) {
        if (code == option->flag || code == LONG_FLAG_BASE + (option - options))
            return option;
    }
    return NULL;
}

static bool refuse_flag(struct parse *parse, int code, const char *word) {
    bool is_known_long_flag = optopt >= LONG_FLAG_BASE;
    if (optopt == 0 || is_known_long_flag)
        buf_printf(parse->message, "%s: ", word);
    else
        buf_printf(parse->message, "-%c: ", optopt);
    if (code == ':')
        return refuse(parse, "needs a value");
    return refuse(parse, is_known_long_flag ? "takes no value" : "unknown option; -h lists them");
}

static bool is_for_command_line(const struct option_info *option) {
    return option->kind == OPTION_VERSION || option->kind == OPTION_LICENSE ||
           option->field == &settings.config_file || option->field == &settings.check_only;
}

static bool apply_flag(struct parse *parse, const struct option_info *option, const char *value) {
    if (option->kind == OPTION_EXTENDED)
        return apply_extended(parse, str_of(value));
    size_t mark = parse->message->len;
    help_flag_names(option, parse->message);
    buf_printf(parse->message, "%s%s: ", *value ? " " : "", value);
    if (parse->reading == FROM_FILE && is_for_command_line(option))
        return refuse(parse, "only for the command line");
    if (option->kind == OPTION_HELP) /* Debian's scripts skip it too */
        note(parse, "ignored in a file");
    else if (!apply(parse, option, str_of(value), option->kind == OPTION_BOOL && !option->initial))
        return false;
    parse->message->len = mark;
    return true;
}

static bool note_stray(struct parse *parse, const char *word) {
    return note_word(parse, word, "ignored, as it is not an option");
}

static enum cmdline_result read_flags(struct parse *parse, int argc, char **argv) {
    struct grammar grammar = {0};
    describe_to_getopt(&grammar);
    optind = 0;
    for (int code; (code = next_flag(&grammar, argc, argv)) != -1;) {
        const struct option_info *option = option_for(code);
        bool accepted;
        if (code == STRAY_WORD)
            accepted = note_stray(parse, optarg);
        else if (!option)
            accepted = refuse_flag(parse, code, argv[MIN(optind, argc) - 1]);
        else if (parse->reading == FROM_COMMAND_LINE && help_print(option->kind, parse->message))
            return CMDLINE_PRINT;
        else
            accepted = apply_flag(parse, option, optarg ? optarg : "");
        if (!accepted)
            return CMDLINE_ERROR;
    }
    while (optind < argc) /* the words after "--" */
        note_stray(parse, argv[optind++]);
    return CMDLINE_RUN;
}

/* The configuration file */

/* Debian's scripts know one directive, logfile, and skip every other line that has no dash. */
static bool read_config_line(void *context, int argc, char **argv, const char *fault) {
    struct parse *parse = context;
    if (argv[1][0] == '-')
        return fault ? refuse(parse, fault) : read_flags(parse, argc, argv) == CMDLINE_RUN;
    bool is_logfile = str_is(str_of(argv[1]), "logfile");
    if (is_logfile && !fault && argc == 3)
        return apply(parse, option_of(&settings.log_file), str_of(argv[2]), true);
    parse->values->skipped_lines++;
    return note_word(parse, argv[1],
                     is_logfile ? "the line is ignored, as it does not name one path"
                                : "the line is ignored, as it does not begin with a dash");
}

/* Starts again, now that the file is known: first the file, then the command line over it. */
static bool read_with_config(struct parse *parse, int argc, char **argv) {
    struct settings *values = parse->values;
    char *path = values->config_file;
    values->config_file = NULL;
    settings_reset(values);
    memset(parse->given, 0, sizeof parse->given);
    parse->notes->len = 0;
    parse->reading = FROM_FILE;
    bool read = config_read(path, read_config_line, parse, parse->message);
    free(path);
    /* As with Debian's own scripts, whoever starts the daemon decides whether it detaches. */
    values->daemonize = false;
    parse->reading = FROM_COMMAND_LINE;
    if (!read || read_flags(parse, argc, argv) != CMDLINE_RUN)
        return false;
    bool wants_network = source_of(parse, &settings.inter) == FROM_COMMAND_LINE ||
                         source_of(parse, &settings.tcpport) == FROM_COMMAND_LINE;
    if (wants_network && values->tcpport != 0 &&
        source_of(parse, &settings.domain_socket) == FROM_FILE)
        option_reset(option_of(&settings.domain_socket), values);
    return true;
}

/* The options as a whole */

/* An image or a service sets these variables, for a configuration that leaves the option out. */
static bool apply_variable(struct parse *parse, const char *name, const void *field) {
    const char *value = getenv(name);
    return !value || !*value || apply_flag(parse, option_of(field), value);
}

static bool read_environment(struct parse *parse) {
    const struct settings *values = parse->values;
    bool has_address = values->inter || values->domain_socket;
    return (has_address || apply_variable(parse, "MEMCACHED_LISTEN", &settings.inter)) &&
           (values->user || apply_variable(parse, "MEMCACHED_USER", &settings.user));
}

static void derive_values(const struct parse *parse) {
    struct settings *values = parse->values;
    if (values->udpport != 0 && !was_given(parse, &settings.tcpport))
        values->tcpport = values->udpport;
    if (values->domain_socket)
        values->tcpport = values->udpport = 0;
    values->detail_enabled = was_given(parse, &settings.stat_key_prefix);
    values->auth_enabled_ascii = values->auth_file != NULL;
    if (values->auth_enabled_sasl && !was_given(parse, &settings.binding_protocol))
        values->binding_protocol = PROTOCOL_BINARY;
    if (!was_given(parse, &settings.buffer_memory))
        values->buffer_memory = MAX(values->buffer_memory, values->maxbytes / 8);
    values->buffer_memory = MAX(values->buffer_memory, 4 * values->item_size_max);
}

/* The original serves plain text in this case, so we start too. But we must not start where the
 * operator relies on certificates to keep strangers out. */
static bool check_tls_options_without_tls(struct parse *parse) {
    const int64_t certificate_required = 2;
    if (parse->values->ssl_verify_mode >= certificate_required && !parse->values->domain_socket)
        return refuse(parse,
                      "-o ssl_verify_mode requires client certificates, but without -Z there "
                      "is no TLS and anyone could connect in plain text: add -Z");
    FOR_EACH_OPTION (option) {
        if (option->field && was_given(parse, option->field) &&
            str_starts_with(str_of(option->name), STR("ssl_")))
            note_word(parse, option->name,
                      "ignored without -Z: clients talk in plain text, not TLS");
    }
    return true;
}

static bool check_combinations(struct parse *parse) {
    const struct settings *values = parse->values;
    if (parse->port_is_empty && !values->domain_socket && values->udpport == 0)
        return refuse(parse, "-p: expected a port, since there is neither -s nor -U");
    if (values->item_size_max > values->maxbytes / 2)
        return refuse(parse, "-I: the largest item may take at most half of -m");
    if (values->auth_enabled_sasl && values->auth_file)
        return refuse(parse, "-S and -Y cannot be used together");
    if ((values->auth_enabled_sasl || values->auth_file) && values->udpport != 0)
        return refuse(parse, "-U: UDP has no login, so it cannot be used with -S or -Y");
    if (values->auth_enabled_sasl && values->binding_protocol != PROTOCOL_BINARY)
        return refuse(parse, "-S: SASL needs the binary protocol, which -B does not choose");
    return values->ssl_enabled || check_tls_options_without_tls(parse);
}

enum cmdline_result cmdline_parse(int argc, char **argv, struct settings *values,
                                  struct buf *message, struct buf *notes) {
    CHECK(option_count <= OPTIONS_MAX);
    struct parse parse = {values, message, notes, .reading = FROM_COMMAND_LINE};
    settings_reset(values);
    enum cmdline_result result = read_flags(&parse, argc, argv);
    if (result != CMDLINE_RUN)
        return result;
    if ((values->config_file && !read_with_config(&parse, argc, argv)) || !read_environment(&parse))
        return CMDLINE_ERROR;
    derive_values(&parse);
    return check_combinations(&parse) ? CMDLINE_RUN : CMDLINE_ERROR;
}

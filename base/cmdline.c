#include "base/cmdline.h"

#include <getopt.h>
#include <stdlib.h>

#include "base/config_file.h"
#include "base/help.h"
#include "base/options.h"

/* getopt_long returns this plus the row's index for a long flag. */
#define LONG_FLAG_BASE 256
#define OPTIONS_MAX 128

enum source { NOT_GIVEN, FROM_FILE, FROM_COMMAND_LINE };

struct parse {
    struct buf *message;
    enum source reading;
    enum source given[OPTIONS_MAX];
};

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

static bool apply_extended(struct parse *parse, struct str list);

/* `on` is what a BOOL becomes. */
static bool apply(struct parse *parse, const struct option_info *option, struct str value,
                  bool on) {
    /* The command line replaces what the file said, even where uses add up. */
    if (parse->given[option - options] != parse->reading)
        option_reset(option);
    parse->given[option - options] = parse->reading;
    if (option->missing)
        return refuse(parse, "not supported by this build");
    switch (option->kind) {
    case OPTION_IGNORED:
        return true;
    case OPTION_REFUSED:
        return refuse(parse, option->help);
    case OPTION_ALIAS:
        return apply_extended(parse, str_of(option->initial));
    case OPTION_COUNT:
        ++*(setting_number *)option->field;
        return true;
    case OPTION_BOOL:
        *(setting_number *)option->field = on;
        return value.len == 0 || refuse(parse, "takes no value");
    default:
        return option_set(option, value, parse->message);
    }
}

static bool apply_one_extended(struct parse *parse, struct str value) {
    struct str name = str_trim(str_cut(&value, '='));
    bool negated = str_starts_with(name, STR("no_"));
    FOR_EACH_OPTION (option) {
        if (is_named(option, name))
            return apply(parse, option, value, true);
        if (negated && option->kind == OPTION_BOOL && is_named(option, str_skip(name, 3)))
            return apply(parse, option, value, false);
    }
    return refuse(parse, "unknown option");
}

/* Each option's name goes into the message first, and is taken back once it has worked. */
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

static bool apply_flag(struct parse *parse, const struct option_info *option, const char *value) {
    if (option->kind == OPTION_EXTENDED)
        return apply_extended(parse, str_of(value));
    size_t mark = parse->message->len;
    help_flag_names(option, parse->message);
    buf_printf(parse->message, "%s%s: ", *value ? " " : "", value);
    bool on = option->kind == OPTION_BOOL && !option->initial;
    if (!apply(parse, option, str_of(value), on))
        return false;
    parse->message->len = mark;
    return true;
}

static void describe_to_getopt(char *flags, struct option *long_flags) {
    *flags++ = ':';
    FOR_EACH_OPTION (option) {
        if (option->flag)
            *flags++ = option->flag;
        if (option->flag && option->value)
            *flags++ = ':';
        if (option->long_flag)
            *long_flags++ =
                (struct option){option->long_flag, option->value ? required_argument : no_argument,
                                NULL, LONG_FLAG_BASE + (int)(option - options)};
    }
}

static const struct option_info *option_for(int code) {
    FOR_EACH_OPTION (option) {
        if (code == option->flag || code == LONG_FLAG_BASE + (option - options))
            return option;
    }
    return NULL;
}

static bool is_for_command_line(const struct option_info *option) {
    return option->kind == OPTION_HELP || option->kind == OPTION_VERSION ||
           option->kind == OPTION_LICENSE || option->field == &settings.config_file;
}

static enum cmdline_result read_flags(struct parse *parse, int argc, char **argv) {
    char flags[2 * OPTIONS_MAX + 2] = "";
    struct option long_flags[OPTIONS_MAX + 1] = {0};
    describe_to_getopt(flags, long_flags);
    optind = 0;
    for (int code; (code = getopt_long(argc, argv, flags, long_flags, NULL)) != -1;) {
        const struct option_info *option = option_for(code);
        if (!option) {
            if (optopt > 0 && optopt < LONG_FLAG_BASE)
                buf_printf(parse->message, "-%c: ", optopt);
            else
                buf_printf(parse->message, "%s: ", argv[optind - 1]);
            refuse(parse, code == ':' ? "needs a value" : "unknown option; -h lists them");
            return CMDLINE_ERROR;
        }
        if (parse->reading == FROM_FILE && is_for_command_line(option)) {
            help_flag_names(option, parse->message);
            refuse(parse, ": only for the command line");
            return CMDLINE_ERROR;
        }
        if (help_print(option->kind, parse->message))
            return CMDLINE_PRINT;
        if (!apply_flag(parse, option, option->value ? optarg : ""))
            return CMDLINE_ERROR;
    }
    if (optind == argc)
        return CMDLINE_RUN;
    buf_printf(parse->message, "%s: not an option; -h lists them", argv[optind]);
    return CMDLINE_ERROR;
}

static bool read_config_line(void *context, int argc, char **argv) {
    struct parse *parse = context;
    if (!str_is(str_of(argv[1]), "logfile"))
        return read_flags(parse, argc, argv) == CMDLINE_RUN;
    return argc == 3 ? apply(parse, option_of(&settings.log_file), str_of(argv[2]), true)
                     : refuse(parse, "logfile: expected one path");
}

/* Starts again, now that the file is known: first the file, then the command line over it. */
static bool read_with_config(struct parse *parse, int argc, char **argv) {
    char *path = settings.config_file;
    settings.config_file = NULL;
    options_reset();
    *parse = (struct parse){.message = parse->message, .reading = FROM_FILE};
    bool read = config_read(path, read_config_line, parse, parse->message);
    free(path);
    /* As with Debian's own scripts, whoever starts the daemon decides whether it detaches. */
    settings.daemonize = false;
    parse->reading = FROM_COMMAND_LINE;
    if (!read || read_flags(parse, argc, argv) != CMDLINE_RUN)
        return false;
    bool wants_network = source_of(parse, &settings.inter) == FROM_COMMAND_LINE ||
                         source_of(parse, &settings.tcpport) == FROM_COMMAND_LINE;
    if (wants_network && settings.tcpport != 0 &&
        source_of(parse, &settings.domain_socket) == FROM_FILE)
        option_reset(option_of(&settings.domain_socket));
    return true;
}

/* What options imply for one another, and the combinations that cannot work. */
static bool reconcile(struct parse *parse) {
    if (settings.udpport != 0 && !was_given(parse, &settings.tcpport))
        settings.tcpport = settings.udpport;
    if (settings.domain_socket)
        settings.tcpport = settings.udpport = 0;
    settings.detail_enabled = was_given(parse, &settings.stat_key_prefix);
    settings.auth_enabled_ascii = settings.auth_file != NULL;
    if (!was_given(parse, &settings.buffer_memory))
        settings.buffer_memory = MAX(settings.buffer_memory, settings.maxbytes / 8);
    settings.buffer_memory = MAX(settings.buffer_memory, 4 * settings.item_size_max);

    if (settings.item_size_max > settings.maxbytes / 2)
        return refuse(parse, "-I: the largest item may take at most half of -m");
    if (settings.auth_enabled_sasl && settings.auth_file)
        return refuse(parse, "-S and -Y cannot be used together");
    if ((settings.auth_enabled_sasl || settings.auth_file) && settings.udpport != 0)
        return refuse(parse, "-U: UDP has no login, so it cannot be used with -S or -Y");
    if (settings.auth_enabled_sasl) {
        if (was_given(parse, &settings.binding_protocol) &&
            settings.binding_protocol != PROTOCOL_BINARY)
            return refuse(parse, "-S: SASL needs the binary protocol, which -B does not choose");
        settings.binding_protocol = PROTOCOL_BINARY;
    }
    return true;
}

enum cmdline_result cmdline_parse(int argc, char **argv, struct buf *message) {
    CHECK(option_count <= OPTIONS_MAX);
    struct parse parse = {.message = message, .reading = FROM_COMMAND_LINE};
    options_reset();
    enum cmdline_result result = read_flags(&parse, argc, argv);
    if (result == CMDLINE_RUN && settings.config_file && !read_with_config(&parse, argc, argv))
        return CMDLINE_ERROR;
    return result == CMDLINE_RUN && !reconcile(&parse) ? CMDLINE_ERROR : result;
}

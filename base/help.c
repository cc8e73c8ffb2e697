#include "base/help.h"

#define HELP_COLUMN 32
#define HELP_WIDTH 100

void help_flag_names(const struct option_info *option, struct buf *out) {
    if (option->flag)
        buf_printf(out, "-%c%s", option->flag, option->long_flag ? ", " : "");
    if (option->long_flag)
        buf_printf(out, "--%s", option->long_flag);
}

bool help_has_name(const struct option_info *option, bool as_flag) {
    return as_flag ? option->flag || option->long_flag : option->extended != NULL;
}

void help_usage(const struct option_info *option, bool as_flag, struct buf *out) {
    if (as_flag)
        help_flag_names(option, out);
    else
        buf_put(out, str_of(option->extended));
    if (option->value)
        buf_printf(out, "%c%s", as_flag && !option->long_flag ? ' ' : '=', option->value);
}

/* Appends words from column `indent` on, to the line that begins at `*line_start`. */
static void put_wrapped(struct buf *out, size_t *line_start, size_t indent, struct str text) {
    for (struct str word; (word = str_token(&text)).len > 0;) {
        if (out->len - *line_start + 1 + word.len > HELP_WIDTH) {
            buf_put(out, STR("\n"));
            *line_start = out->len;
        }
        size_t column = out->len - *line_start;
        buf_printf(out, "%*s", (int)(column < indent ? indent - column : 1), "");
        buf_put(out, word);
    }
}

static void put_option(const struct option_info *option, bool as_flag, struct buf *out) {
    size_t line_start = out->len;
    buf_put(out, STR("  "));
    help_usage(option, as_flag, out);
    put_wrapped(out, &line_start, HELP_COLUMN, str_of(option->help));
    if (option->value && option->initial) {
        put_wrapped(out, &line_start, HELP_COLUMN, STR("Default:"));
        put_wrapped(out, &line_start, HELP_COLUMN, str_of(option->initial));
    }
    buf_put(out, STR("\n"));
}

static void put_options(bool as_flags, struct buf *out) {
    FOR_EACH_OPTION (option) {
        /* Scripts search the help for a feature's name, so only what works is listed. */
        bool works = option->kind < OPTION_IGNORED && !option->missing;
        if (works && help_has_name(option, as_flags))
            put_option(option, as_flags, out);
    }
}

static void put_ignored(struct buf *out) {
    FOR_EACH_OPTION (option) {
        size_t line_start = out->len;
        if (option->kind != OPTION_IGNORED)
            continue;
        buf_put(out, option->extended ? STR("  -o") : STR("  "));
        help_flag_names(option, out);
        put_wrapped(out, &line_start, 5, str_of(option->extended ? option->extended : ""));
        buf_put(out, STR("\n"));
    }
}

bool help_print(enum option_kind kind, struct buf *out) {
    if (kind != OPTION_HELP && kind != OPTION_VERSION && kind != OPTION_LICENSE)
        return false;
    buf_put(out, STR("memcached " PROTOCOL_LEVEL " (" PACKAGE_STRING ")\n"));
    if (kind == OPTION_LICENSE)
        buf_put(out, STR("Copyright (c) 2027, the quickslab contributors. All rights reserved.\n"
                         "Licence: BSD-3-Clause, in the file LICENSE. It comes with no warranty.\n"
                         "It uses libevent (BSD-3-Clause) and xxHash (BSD-2-Clause).\n"));
    if (kind == OPTION_HELP) {
        buf_put(out, STR("\nOptions:\n"));
        put_options(true, out);
        buf_put(out, STR("\nExtended options, after -o:\n"));
        put_options(false, out);
        buf_put(out, STR("\nAccepted, with no effect here:\n"));
        put_ignored(out);
    }
    return true;
}

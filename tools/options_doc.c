/* Prints the option table as the man page (`options-doc man`) or as doc/options.md (`options-doc
 * markdown`). Both are the same for every build, so they list the optional features too. */
#include <stdio.h>
#include <stdlib.h>

#include "base/help.h"

/* Each pair goes around what it names. */
struct markup {
    const char *opening;
    const char *heading[2], *code[2], *term[2], *meaning[2];
    const char *list_opening;
    const char *special; /* characters that need a backslash */
    const char *closing;
};

static const struct markup man = {
    .opening = ".TH MEMCACHED 1 \"\" \"" PACKAGE_STRING "\"\n.nh\n.ad l\n"
               ".SH NAME\nmemcached \\- quickslab, a cache in memory\n"
               ".SH SYNOPSIS\n.B memcached\n.RI [ options ]\n"
               ".SH DESCRIPTION\nKeeps keys and values in memory, and serves them in the text, "
               "meta and binary protocols of memcached " PROTOCOL_LEVEL ".\n",
    .heading = {".SH ", "\n"},
    .code = {"\\fB", "\\fR"},
    .term = {".TP\n", "\n"},
    .meaning = {"", "\n"},
    .list_opening = "",
    .special = "-",
    .closing = ".SH Signals\n.TP\n.BR SIGTERM \", \" SIGINT \", \" SIGUSR1\n"
               "Stop, saving the cache if \\fB\\-e\\fR is given.\n"
               ".TP\n.B SIGHUP\nRead the configuration file, certificates and passwords again, and "
               "apply the options marked Live.\n"
               ".SH Environment\n.TP\n.B MEMCACHED_LISTEN\n"
               "The addresses to listen on if \\fB\\-l\\fR is not given.\n"
               ".SH Files\n.TP\n.I /etc/memcached.conf\n"
               "The options of memcached.service, as on the command line; # starts a comment.\n"
               ".SH Exit status\n0 after an orderly stop, 64 for a bad option, and 1 if the daemon "
               "could not start or could not save the cache.\n"
               ".SH See also\n.BR mcctl (1),\nand operations.md in quickslab's documentation.\n",
};

static const struct markup markdown = {
    .opening = "# Options\n\n`make options-doc` writes this page from `base/settings.def`. "
               "Options may also stand in a\n[configuration file](operations.md#configuration). "
               "`memcached -h` lists those that your build has.\n"
               "A [reload](operations.md#reloading) can change those marked Live.\n",
    .heading = {"\n## ", "\n"},
    .code = {"`", "`"},
    .term = {"| ", " "},
    .meaning = {"| ", " |\n"},
    .list_opening = "\n| Option | Meaning |\n|---|---|\n",
    .special = "|",
    .closing = "",
};

static const struct markup *markup;

static void print_text(struct str text) {
    static bool in_code;
    for (size_t i = 0; i < text.len; i++) {
        if (text.at[i] == '`') {
            fputs(markup->code[in_code], stdout);
            in_code = !in_code;
        } else {
            printf("%s%c", strchr(markup->special, text.at[i]) ? "\\" : "", text.at[i]);
        }
    }
}

static void print_between(const char *const pair[2], struct str text) {
    fputs(pair[0], stdout);
    print_text(text);
    fputs(pair[1], stdout);
}

static void put_names(const struct option_info *option, bool as_flag, struct buf *out) {
    if (as_flag || option->value) {
        buf_put(out, STR("`"));
        help_usage(option, as_flag, out);
        buf_put(out, STR("`"));
        return;
    }
    for (struct str names = str_of(option->extended); names.len > 0;) {
        struct str name = str_token(&names);
        buf_printf(out, "`%.*s`%s", (int)name.len, name.at, names.len > 0 ? ", " : "");
    }
}

static void print_option(const struct option_info *option, bool as_flag) {
    struct buf text = {0};
    put_names(option, as_flag, &text);
    print_between(markup->term, buf_str(&text));
    text.len = 0;
    if (option->kind == OPTION_IGNORED)
        buf_put(&text, STR("Ignored."));
    else
        buf_printf(&text, option->kind == OPTION_REFUSED ? "Refused: %s." : "%s", option->help);
    if (option->value && option->initial)
        buf_printf(&text, " Default: `%s`.", option->initial);
    if (option->live)
        buf_put(&text, STR(" Live."));
    print_between(markup->meaning, buf_str(&text));
    buf_free(&text);
}

static void print_heading(const char *title) {
    print_between(markup->heading, str_of(title));
    fputs(markup->list_opening, stdout);
}

/* The rows of a range of kinds that have a flag, or that have a name after -o. */
static void print_options(enum option_kind first, enum option_kind last, bool as_flags) {
    FOR_EACH_OPTION (option) {
        if (option->kind >= first && option->kind <= last && help_has_name(option, as_flags))
            print_option(option, as_flags);
    }
}

int main(int argc, char **argv) {
    if (argc != 2 || (strcmp(argv[1], "man") != 0 && strcmp(argv[1], "markdown") != 0)) {
        fputs("usage: options-doc man|markdown\n", stderr);
        return EXIT_FAILURE;
    }
    markup = strcmp(argv[1], "man") == 0 ? &man : &markdown;
    fputs(markup->opening, stdout);
    print_heading("Flags");
    print_options(OPTION_INT, OPTION_ALIAS, true);
    print_heading("Extended options, after -o");
    print_options(OPTION_INT, OPTION_ALIAS, false);
    print_heading("Ignored: these tune the insides of the original");
    print_options(OPTION_IGNORED, OPTION_IGNORED, true);
    print_options(OPTION_IGNORED, OPTION_IGNORED, false);
    print_heading("Refused, after -o");
    print_options(OPTION_REFUSED, OPTION_REFUSED, false);
    fputs(markup->closing, stdout);
    return fclose(stdout) == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

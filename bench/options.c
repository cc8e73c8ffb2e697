#include "bench/options.h"

#include <err.h>
#include <getopt.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/check.h"
#include "base/str.h"

enum { MOST_OPTIONS = 32 };

static void print_help(const char *summary, const struct bench_option *table) {
    printf("%s\n\n", summary);
    for (const struct bench_option *row = table; row->name; row++) {
        printf("  --%-14s %s", row->name, row->help);
        if (row->count && *row->count > 0)
            printf(" (%zu)", *row->count);
        if (row->real && *row->real > 0)
            printf(" (%g)", *row->real);
        if (row->text && *row->text && **row->text)
            printf(" (%s)", *row->text);
        putchar('\n');
    }
}

static void assign(const struct bench_option *row, const char *value) {
    if (row->flag) {
        *row->flag = true;
    } else if (row->text) {
        *row->text = value;
    } else if (row->count) {
        uint64_t count;
        if (!str_to_u64(str_of(value), &count))
            errx(2, "--%s takes a whole number, not '%s'", row->name, value);
        *row->count = count;
    } else {
        char *end;
        *row->real = strtod(value, &end);
        if (end == value || *end || !isfinite(*row->real) || *row->real < 0)
            errx(2, "--%s takes a number from 0 up, not '%s'", row->name, value);
    }
}

void options_parse(int argc, char **argv, const char *summary, const struct bench_option *table) {
    struct option known[MOST_OPTIONS + 2] = {0};
    size_t count = 0;
    for (; table[count].name; count++) {
        CHECK(count < MOST_OPTIONS);
        known[count].name = table[count].name;
        known[count].has_arg = table[count].flag ? no_argument : required_argument;
        known[count].val = (int)count; /* distinct, so that an ambiguous prefix is refused */
    }
    known[count] = (struct option){.name = "help", .val = 'h'};

    for (int found; (found = getopt_long(argc, argv, "h", known, NULL)) != -1;) {
        if (found == '?')
            exit(2);
        if (found == 'h') {
            print_help(summary, table);
            exit(0);
        }
        assign(&table[found], optarg);
    }
    if (optind < argc)
        errx(2, "unexpected argument '%s'", argv[optind]);
}

size_t options_choose(const char *what, const char *word, const char *const *choices,
                      size_t count) {
    for (size_t i = 0; i < count; i++)
        if (str_is(str_of(word), choices[i]))
            return i;
    errx(2, "unknown %s '%s'; see --help", what, word);
}

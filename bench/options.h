/* options.h: the command line of a benchmark program, from one table that also gives --help. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Exactly one of the four pointers is set. What it points to is the default. */
struct bench_option {
    const char *name;
    const char *help;
    bool *flag;
    size_t *count;
    double *real;
    const char **text;
};

/* Reads long options into a table that ends with an empty row. Exits on --help or a mistake. */
void options_parse(int argc, char **argv, const char *summary, const struct bench_option *table);

/* Returns the place of `word` among `count` choices, or exits with a message that names `what`. */
size_t options_choose(const char *what, const char *word, const char *const *choices, size_t count);

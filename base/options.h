/* options.h: the table that settings.def declares, and each setting's value from and to text.
 *
 * A row describes one field of any `struct settings`: the global one, or a copy that holds options
 * which have been read and are not in force yet. A copy owns its texts. */
#pragma once

#include "base/buf.h"
#include "base/settings.h"

enum option_kind {
    OPTION_INT,
    OPTION_OCTAL,
    OPTION_SIZE,     /* in `unit`s, unless it names another */
    OPTION_FRACTION, /* such as 0.8; held in hundredths */
    OPTION_COUNT,    /* each use adds one */
    OPTION_CHAR,
    OPTION_BOOL,   /* its flag turns `initial` around; as an extended option it takes no_ */
    OPTION_CHOICE, /* the index of one of `words` */
    OPTION_TEXT,
    OPTION_LIST,     /* text; each use adds to it, after a comma */
    OPTION_REPEATED, /* text; each use adds a line to it */
    /* The rest store nothing. */
    OPTION_HELP,
    OPTION_VERSION,
    OPTION_LICENSE,
    OPTION_EXTENDED,
    OPTION_ALIAS, /* stands for the extended options in `initial` */
    OPTION_IGNORED,
    OPTION_REFUSED, /* `help` says why */
};

struct option_info {
    const char *name; /* NULL unless it is a setting */
    void *field;      /* in the global `settings` */
    const char *help;
    enum option_kind kind;
    char flag;
    bool unlisted; /* left out of `stats settings` */
    bool missing;  /* this build lacks the library that it needs */
    bool live;     /* a reload may change it */
    bool optional; /* an empty value gives `initial`, and for a number so do "off" and one below
                      `min` */
    bool capped;   /* a number above `max` becomes `max` */
    bool percent;  /* a size may be a share of the system's memory, such as 75% */
    const char *long_flag;
    const char *extended; /* its name after -o */
    const char *value;    /* what help calls its argument; NULL if it takes none */
    const char *initial;
    const char *words; /* choices between |, each the word shown and then synonyms after = */
    int64_t min, max, unit;
};

extern const struct option_info options[];
extern const size_t option_count;

#define FOR_EACH_OPTION(option)                                                                    \
    for (const struct option_info *(option) = options; (option) < options + option_count;          \
         (option)++)

/* The row of a field of the global `settings`. */
const struct option_info *option_of(const void *field);

/* The number that a row stands for. */
setting_number *option_number(const struct option_info *option, struct settings *values);

/* Give one setting, or every one, its initial value, which frees its text. `values` may start as
 * zeros. options_reset() is for the global `settings`, while no other thread runs. */
void option_reset(const struct option_info *option, struct settings *values);
void settings_reset(struct settings *values);
void options_reset(void);

/* Sets a setting from text. If that is no valid value, says in `remark` what is, and returns false.
 * If the value is usable but was not taken to the letter, says in `remark` how it was read. */
bool option_set(const struct option_info *option, struct settings *values, struct str text,
                struct buf *remark);

/* Reads a size and nothing else, such as 1G, 1024MB, 512Mi or 1.5g. A bare number is in `unit`s. */
bool option_parse_size(struct str text, int64_t unit, int64_t *bytes);

bool option_differs(const struct option_info *option, const struct settings *a,
                    const struct settings *b);

/* Copies one value, and returns the text that it replaced, if any, for the caller to free. */
char *option_copy(const struct option_info *option, struct settings *to,
                  const struct settings *from);
void settings_copy(struct settings *to, const struct settings *from);

/* Appends the value in the global `settings`, as `stats settings` shows it. */
void option_show(const struct option_info *option, struct buf *out);

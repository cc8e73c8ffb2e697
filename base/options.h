/* options.h: the table that settings.def declares, and each setting's value as text. */
#pragma once

#include "base/buf.h"
#include "base/settings.h"

enum option_kind {
    OPTION_INT,
    OPTION_OCTAL,
    OPTION_SIZE,  /* in `unit`s, unless it ends in k, m or g */
    OPTION_COUNT, /* each use adds one */
    OPTION_CHAR,
    OPTION_BOOL,   /* its flag turns `initial` around; as an extended option it takes no_ */
    OPTION_CHOICE, /* the index of one of `words` */
    OPTION_TEXT,
    OPTION_LIST, /* text; each use adds to it, after a comma */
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
    void *field;
    const char *help;
    enum option_kind kind;
    char flag;
    bool unlisted; /* left out of `stats settings` */
    bool missing;  /* this build lacks the library that it needs */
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

/* Give one setting, or every one, its initial value. */
void option_reset(const struct option_info *option);
void options_reset(void);

/* The row of a field of `settings`. */
const struct option_info *option_of(const void *field);

/* Sets a setting from text. If that is no valid value, says in `why` what is, and returns false. */
bool option_set(const struct option_info *option, struct str text, struct buf *why);

/* Appends the value as `stats settings` shows it. */
void option_show(const struct option_info *option, struct buf *out);

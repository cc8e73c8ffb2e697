/* str.h: borrowed bytes as pointer and length. Nothing here allocates or needs a closing NUL. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "base/util.h"

struct str {
    const char *at;
    size_t len;
};

#define STR(literal) ((struct str){"" literal, sizeof(literal) - 1})

/* The most digits that a 64-bit number has. */
#define U64_DIGITS 20

static inline struct str str_of(const char *text) {
    return (struct str){text, strlen(text)};
}

static inline struct str str_skip(struct str text, size_t count) {
    return (struct str){text.at + count, text.len - count};
}

static inline bool str_eq(struct str a, struct str b) {
    return a.len == b.len && (a.len == 0 || memcmp(a.at, b.at, a.len) == 0);
}

static inline bool str_starts_with(struct str text, struct str prefix) {
    return text.len >= prefix.len && str_eq((struct str){text.at, prefix.len}, prefix);
}

/* Whether `text` is `word`, in any letter case. */
bool str_is(struct str text, const char *word);

/* Without the white space at either end. */
struct str str_trim(struct str text);

/* Returns what stands before the first `separator`, or all of `rest`, and moves `rest` past it. */
struct str str_cut(struct str *rest, char separator);

/* Returns the next run of bytes other than spaces, empty at the end, and moves `rest` past it. */
struct str str_token(struct str *rest);

/* Decimal digits and nothing else; false if there are none or the number does not fit. */
bool str_to_u64(struct str text, uint64_t *number);

/* The same, with an optional minus sign. */
bool str_to_i64(struct str text, int64_t *number);

/* Writes up to U64_DIGITS digits, without a NUL, and returns their end. */
char *format_u64(char *out, uint64_t number);

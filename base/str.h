/* str.h: borrowed bytes as pointer and length. Nothing here allocates or needs a closing NUL. */
#pragma once

#include <endian.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "base/check.h"
#include "base/match.h"

struct str {
    const char *at;
    size_t len;
};

#define STR(literal) ((struct str){"" literal, sizeof(literal) - 1})

/* What some editors put at the start of a UTF-8 file. */
#define BYTE_ORDER_MARK STR("\xef\xbb\xbf")

/* The most digits that a 64-bit number has. */
#define U64_DIGITS 20

static inline struct str str_of(const char *text) {
    return (struct str){text, strlen(text)};
}

static inline struct str str_skip(struct str text, size_t count) {
    return (struct str){text.at + count, text.len - count};
}

/* Keys and most values are so short that a call to the C library costs more than the work. Up to 64
 * bytes, these two cover them from both ends instead, with words or vectors that overlap. */

ALWAYS_INLINE bool str_eq(struct str a, struct str b) {
    if (a.len != b.len)
        return false;
    if (likely(a.len >= 16 && a.len <= 32))
        return match_twice(a.at, b.at, a.len - 16);
    if (a.len > 32 && a.len <= 64)
        return match_twice(a.at, b.at, a.len - 32) && match_twice(a.at + 16, b.at + 16, a.len - 32);
    if (a.len >= 8 && a.len < 16)
        return memcmp(a.at, b.at, 8) == 0 && memcmp(a.at + a.len - 8, b.at + a.len - 8, 8) == 0;
    return a.len == 0 || memcmp(a.at, b.at, a.len) == 0;
}

ALWAYS_INLINE void copy_ends(char *out, struct str bytes, size_t width) {
    __builtin_memcpy(out, bytes.at, width);
    __builtin_memcpy(out + bytes.len - width, bytes.at + bytes.len - width, width);
}

/* Returns the end of the copy. */
ALWAYS_INLINE char *str_copy(char *out, struct str bytes) {
    if (likely(bytes.len >= 16 && bytes.len <= 32))
        copy_ends(out, bytes, 16);
    else if (bytes.len > 32 && bytes.len <= 64)
        copy_ends(out, bytes, 32);
    else if (bytes.len >= 8 && bytes.len < 16)
        copy_ends(out, bytes, 8);
    else if (bytes.len > 0)
        memcpy(out, bytes.at, bytes.len);
    return out + bytes.len;
}

static inline bool str_starts_with(struct str text, struct str prefix) {
    return text.len >= prefix.len && str_eq((struct str){text.at, prefix.len}, prefix);
}

ALWAYS_INLINE char ascii_lower(char byte) {
    return (char)(byte >= 'A' && byte <= 'Z' ? byte - 'A' + 'a' : byte);
}

ALWAYS_INLINE bool str_eq_nocase(struct str a, struct str b) {
    if (a.len != b.len)
        return false;
    for (size_t i = 0; i < a.len; i++) {
        if (a.at[i] != b.at[i] && ascii_lower(a.at[i]) != ascii_lower(b.at[i]))
            return false;
    }
    return true;
}

/* Whether `text` is `word`, in any letter case. */
static inline bool str_is(struct str text, const char *word) {
    return str_eq_nocase(text, str_of(word));
}

/* Orders by unsigned bytes, as memcmp() does. A prefix comes before what it begins. */
int str_compare(struct str a, struct str b);

/* Without the white space at either end. */
struct str str_trim(struct str text);

/* Returns what stands before the first `separator`, or all of `rest`, and moves `rest` past it. */
struct str str_cut(struct str *rest, char separator);

/* Returns the next run of bytes other than spaces, empty at the end, and moves `rest` past it. */
ALWAYS_INLINE struct str str_token(struct str *rest) {
    const char *end = rest->at + rest->len;
    const char *start = rest->at;
    while (start < end && *start == ' ')
        start++;
    const char *at = start;
    if (end - at >= MATCH_BYTES) {
        unsigned spaces;
        /* The last compare may overlap the one before. */
        while (!(spaces = match_bytes(at, ' ')) && at < end - MATCH_BYTES)
            at = MIN(at + MATCH_BYTES, end - MATCH_BYTES);
        at += __builtin_ctz(spaces | 1 << MATCH_BYTES);
    } else {
        while (at < end && *at != ' ')
            at++;
    }
    *rest = (struct str){at + (at < end), (size_t)(end - at) - (at < end)};
    return (struct str){start, (size_t)(at - start)};
}

/* Splits `text` at spaces into at most `most` tokens, and returns how many. It is quicker if it may
 * read on past the text, and it does so up to `readable_end`. */
size_t str_split(struct str text, const char *readable_end, struct str *tokens, size_t most);

/* Decimal digits and nothing else; false if there are none or the number does not fit. */
bool str_to_u64(struct str text, uint64_t *number);

/* The same, with an optional minus sign. */
bool str_to_i64(struct str text, int64_t *number);

char *format_large_u64(char *out, uint64_t number);

/* Writes the digits, without a NUL, and returns their end. It may spoil any of U64_DIGITS bytes. */
ALWAYS_INLINE char *format_u64(char *out, uint64_t number) {
    if (number >= 1000)
        return format_large_u64(out, number);
    unsigned rest = (unsigned)number;
    if (number >= 100) {
        *out++ = (char)('0' + rest / 100);
        rest %= 100;
    }
    if (number >= 10) {
        *out++ = (char)('0' + rest / 10);
        rest %= 10;
    }
    *out++ = (char)('0' + rest);
    return out;
}

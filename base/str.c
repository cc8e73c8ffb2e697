#include "base/str.h"

#include <ctype.h>

#include "base/check.h"

int str_compare(struct str a, struct str b) {
    int order = memcmp(a.at, b.at, MIN(a.len, b.len));
    return order != 0 ? order : (a.len > b.len) - (a.len < b.len);
}

struct str str_trim(struct str text) {
    while (text.len > 0 && isspace((unsigned char)text.at[0]))
        text = str_skip(text, 1);
    while (text.len > 0 && isspace((unsigned char)text.at[text.len - 1]))
        text.len--;
    return text;
}

struct str str_cut(struct str *rest, char separator) {
    if (rest->len == 0)
        return *rest;
    const char *found = memchr(rest->at, separator, rest->len);
    struct str head = {rest->at, found ? (size_t)(found - rest->at) : rest->len};
    *rest = str_skip(*rest, head.len + (found != NULL));
    return head;
}

#define WINDOW 64

/* A bit for each space in the window at the start of `text`, and one for the text's end. */
static uint64_t gaps_in_window(struct str text, const char *readable_end) {
    char padded[WINDOW];
    if (unlikely(readable_end - text.at < WINDOW))
        text.at = memcpy(memset(padded, 0, WINDOW), text.at, text.len);
    uint64_t gaps = 0;
#pragma GCC unroll 4
    for (unsigned i = 0; i < WINDOW; i += MATCH_BYTES)
        gaps |= (uint64_t)match_bytes(text.at + i, ' ') << i;
    if (text.len >= WINDOW)
        return gaps;
    uint64_t end = (uint64_t)1 << text.len;
    return (gaps & (end - 1)) | end;
}

size_t str_split(struct str text, const char *readable_end, struct str *tokens, size_t most) {
    size_t count = 0;
    for (const char *start = text.at;; text = str_skip(text, WINDOW)) {
        for (uint64_t gaps = gaps_in_window(text, readable_end); gaps != 0; gaps &= gaps - 1) {
            const char *gap = text.at + __builtin_ctzll(gaps);
            if (unlikely(count == most))
                return count;
            if (likely(gap > start))
                tokens[count++] = (struct str){start, (size_t)(gap - start)};
            start = gap + 1;
        }
        if (text.len < WINDOW)
            return count;
    }
}

bool str_to_u64(struct str text, uint64_t *number) {
    uint64_t value = 0;
    for (size_t i = 0; i < text.len; i++) {
        unsigned digit = (unsigned char)text.at[i] - (unsigned)'0';
        if (digit > 9 || (unlikely(value >= UINT64_MAX / 10) && value > (UINT64_MAX - digit) / 10))
            return false;
        value = value * 10 + digit;
    }
    *number = value;
    return text.len > 0;
}

bool str_to_i64(struct str text, int64_t *number) {
    bool negative = text.len > 0 && text.at[0] == '-';
    uint64_t magnitude;
    if (!str_to_u64(negative ? str_skip(text, 1) : text, &magnitude) || magnitude > INT64_MAX)
        return false;
    *number = negative ? -(int64_t)magnitude : (int64_t)magnitude;
    return true;
}

#define EIGHT_DIGITS 100000000

/* The digits' values, one in each byte and the first in the lowest. Each step divides all the parts
 * of the word at once, by multiplying: two of four digits, and then four of two. */
static uint64_t spread_digits(uint64_t number) {
    uint64_t fours = number / 10000 | number % 10000 << 32;
    uint64_t hundreds = fours * 10486 >> 20 & 0x0000007f0000007f;
    uint64_t twos = hundreds | (fours - hundreds * 100) << 16;
    uint64_t tens = twos * 103 >> 10 & 0x000f000f000f000f;
    return tens | (twos - tens * 10) << 8;
}

static char *put_digits(char *out, uint64_t digits, unsigned count) {
    uint64_t text = htole64(digits | 0x3030303030303030);
    memcpy(out, &text, sizeof text);
    return out + count;
}

char *format_large_u64(char *out, uint64_t number) {
    uint64_t lower[2];
    unsigned count = 0;
    for (; number >= EIGHT_DIGITS; number /= EIGHT_DIGITS)
        lower[count++] = number % EIGHT_DIGITS;
    uint64_t digits = spread_digits(number);
    unsigned zeros = (unsigned)__builtin_ctzll(digits) / 8;
    out = put_digits(out, digits >> 8 * zeros, 8 - zeros);
    while (count > 0)
        out = put_digits(out, spread_digits(lower[--count]), 8);
    return out;
}

#include "base/str.h"

#include <ctype.h>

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

bool str_to_u64(struct str text, uint64_t *number) {
    uint64_t value = 0;
    for (size_t i = 0; i < text.len; i++) {
        unsigned digit = (unsigned char)text.at[i] - (unsigned)'0';
        if (digit > 9 || __builtin_mul_overflow(value, 10, &value) ||
            __builtin_add_overflow(value, digit, &value))
            return false;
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

char *format_large_u64(char *out, uint64_t number) {
    size_t digits = 1;
    for (uint64_t rest = number; rest >= 10; rest /= 10)
        digits++;
    for (size_t i = digits; i-- > 0; number /= 10)
        out[i] = (char)('0' + number % 10);
    return out + digits;
}

#include "base/encode.h"

#include <ctype.h>
#include <stdint.h>

static const char hex_digits[16] = "0123456789ABCDEF";
static const char base64_digits[64] =
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

static bool is_unreserved(unsigned char byte) {
    return isalnum(byte) || byte == '-' || byte == '.' || byte == '_' || byte == '~';
}

static bool is_readable(unsigned char byte) {
    return isgraph(byte) && byte != '%';
}

static inline void put_percent(struct buf *out, struct str bytes, bool (*is_plain)(unsigned char)) {
    char *at = buf_reserve(out, bytes.len * 3);
    if (!at)
        return;
    for (size_t i = 0; i < bytes.len; i++) {
        unsigned char byte = (unsigned char)bytes.at[i];
        if (is_plain(byte)) {
            *at++ = (char)byte;
        } else {
            *at++ = '%';
            *at++ = hex_digits[byte >> 4];
            *at++ = hex_digits[byte & 15];
        }
    }
    out->len = (size_t)(at - out->data);
}

void percent_encode(struct buf *out, struct str bytes) {
    put_percent(out, bytes, is_unreserved);
}

void percent_escape(struct buf *out, struct str bytes) {
    put_percent(out, bytes, is_readable);
}

static int hex_value(char digit) {
    const char *found = memchr(hex_digits, toupper((unsigned char)digit), sizeof hex_digits);
    return found ? (int)(found - hex_digits) : -1;
}

ssize_t percent_decode(struct str text, char *out, size_t room) {
    size_t length = 0;
    for (size_t i = 0; i < text.len; i++) {
        char byte = text.at[i];
        if (byte == '%') {
            if (text.len - i < 3 || hex_value(text.at[i + 1]) < 0 || hex_value(text.at[i + 2]) < 0)
                return -1;
            byte = (char)(hex_value(text.at[i + 1]) * 16 + hex_value(text.at[i + 2]));
            i += 2;
        }
        if (length == room)
            return -1;
        out[length++] = byte;
    }
    return (ssize_t)length;
}

/* Three bytes make a group of 24 bits, which four digits spell. `=` pads a short last group. */
void base64_encode(struct buf *out, struct str bytes) {
    for (size_t i = 0; i < bytes.len; i += 3) {
        size_t count = MIN(bytes.len - i, 3);
        uint32_t group = 0;
        char digits[4] = "====";
        for (size_t j = 0; j < count; j++)
            group |= (uint32_t)(unsigned char)bytes.at[i + j] << (16 - 8 * j);
        for (size_t j = 0; j <= count; j++)
            digits[j] = base64_digits[group >> (18 - 6 * j) & 63];
        buf_put(out, (struct str){digits, sizeof digits});
    }
}

ssize_t base64_decode(struct str text, char *out, size_t room) {
    if (text.len % 4 != 0)
        return -1;
    for (int padding = 0; padding < 2 && text.len > 0 && text.at[text.len - 1] == '='; padding++)
        text.len--;
    if (text.len * 6 / 8 > room)
        return -1;
    size_t length = 0;
    uint32_t bits = 0; /* of which the lowest `pending` are yet to be written */
    for (size_t i = 0, pending = 0; i < text.len; i++) {
        const char *digit = memchr(base64_digits, text.at[i], sizeof base64_digits);
        if (!digit)
            return -1;
        bits = bits << 6 | (uint32_t)(digit - base64_digits);
        pending += 6;
        if (pending >= 8) {
            pending -= 8;
            out[length++] = (char)(bits >> pending);
        }
    }
    return (ssize_t)length;
}

bool key_is_word(struct str key) {
    for (size_t i = 0; i < key.len; i++) {
        if ((unsigned char)key.at[i] <= ' ' || key.at[i] == '\x7f')
            return false;
    }
    return true;
}

#include "base/encode.h"

#include <ctype.h>
#include <resolv.h>

/* Longer than any key in base64. */
#define BASE64_TEXT_MAX 512

static const char hex_digits[16] = "0123456789ABCDEF";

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

void base64_encode(struct buf *out, struct str bytes) {
    size_t length = howmany(bytes.len, 3) * 4;
    char *room = buf_reserve(out, length + 1);
    if (room)
        out->len += (size_t)b64_ntop((const unsigned char *)bytes.at, bytes.len, room, length + 1);
}

ssize_t base64_decode(struct str text, char *out, size_t room) {
    /* b64_pton reads a C string, and writes a spare byte after a padded last group. */
    char source[BASE64_TEXT_MAX + 1];
    unsigned char decoded[BASE64_TEXT_MAX];
    if (text.len > BASE64_TEXT_MAX || memchr(text.at, '\0', text.len))
        return -1;
    memcpy(source, text.at, text.len);
    source[text.len] = '\0';
    int length = b64_pton(source, decoded, sizeof decoded);
    if (length < 0 || (size_t)length > room)
        return -1;
    memcpy(out, decoded, (size_t)length);
    return length;
}

bool key_is_word(struct str key) {
    for (size_t i = 0; i < key.len; i++) {
        if ((unsigned char)key.at[i] <= ' ' || key.at[i] == '\x7f')
            return false;
    }
    return true;
}

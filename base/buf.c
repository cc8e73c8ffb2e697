#include "base/buf.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

RARELY_RUN bool buf_resize(struct buf *buf, size_t cap) {
    char *data = realloc(buf->data, cap);
    if (!data) {
        buf->failed = true;
        return false;
    }
    buf->data = data;
    buf->cap = cap;
    return true;
}

void buf_put_u64(struct buf *buf, uint64_t number) {
    char *room = buf_reserve(buf, U64_DIGITS);
    if (room)
        buf->len += (size_t)(format_u64(room, number) - room);
}

void buf_vprintf(struct buf *buf, const char *format, va_list arguments) {
    size_t wanted = 128;
    for (char *room; (room = buf_reserve(buf, wanted));) {
        va_list copy;
        va_copy(copy, arguments);
        int length = vsnprintf(room, wanted, format, copy);
        va_end(copy);
        CHECK(length >= 0);
        if ((size_t)length < wanted) {
            buf->len += (size_t)length;
            return;
        }
        wanted = (size_t)length + 1;
    }
}

void buf_printf(struct buf *buf, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    buf_vprintf(buf, format, arguments);
    va_end(arguments);
}

bool buf_read_file(struct buf *buf, const char *path, size_t most) {
    FILE *file = buf_resize(buf, most + 1) ? fopen(path, "re") : NULL;
    if (!file)
        return false;
    buf->len = fread(buf->data, 1, most, file);
    buf->data[buf->len] = '\0';
    bool read = !ferror(file);
    int error = errno;
    fclose(file);
    errno = error;
    return read;
}

void buf_consume(struct buf *buf, size_t count) {
    buf->len -= count;
    if (buf->len > 0 && count > 0)
        memmove(buf->data, buf->data + count, buf->len);
}

void buf_free(struct buf *buf) {
    free(buf->data);
    *buf = (struct buf){0};
}

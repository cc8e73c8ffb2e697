/* buf.h: a growing byte buffer, ready for use when zeroed.
 * A failed allocation sets `failed` and drops that write, so a caller checks once, at the end. */
#pragma once

#include <stdarg.h>

#include "base/check.h"
#include "base/str.h"

struct buf {
    char *data;
    size_t len;
    size_t cap;
    bool failed;
};

/* Sets the capacity, which must cover `len` and not be zero. */
bool buf_resize(struct buf *buf, size_t cap);

/* Returns room for `count` more bytes, or NULL. The caller adds what it used to `len`. */
ALWAYS_INLINE char *buf_reserve(struct buf *buf, size_t count) {
    if (unlikely(buf->cap - buf->len < MAX(count, 1)) &&
        !buf_resize(buf, MAX(MAX(buf->len + count, buf->cap * 2), 64)))
        return NULL;
    return buf->data + buf->len;
}

ALWAYS_INLINE void buf_put(struct buf *buf, struct str bytes) {
    char *room = bytes.len > 0 ? buf_reserve(buf, bytes.len) : NULL;
    if (likely(room)) {
        str_copy(room, bytes);
        buf->len += bytes.len;
    }
}

static inline struct str buf_str(const struct buf *buf) {
    return (struct str){buf->data ? buf->data : "", buf->len};
}

void buf_put_u64(struct buf *buf, uint64_t number);
void buf_printf(struct buf *buf, const char *format, ...) PRINTF_LIKE(2);
void buf_vprintf(struct buf *buf, const char *format, va_list arguments);

/* Reads up to `most` bytes of a file into an empty buffer, with a NUL behind them; or returns false
 * and sets errno. */
bool buf_read_file(struct buf *buf, const char *path, size_t most);

/* Drops the first `count` bytes. */
void buf_consume(struct buf *buf, size_t count);

/* Leaves the buffer as if zeroed. */
void buf_free(struct buf *buf);

/* backlog.h: bytes that a connection keeps between turns. It holds no memory when it is empty, and
 * is ready for use when zeroed. */
#pragma once

#include "base/buf.h"

struct backlog {
    struct buf buf;
    size_t start; /* the bytes before this are done with */
};

static inline struct str backlog_bytes(const struct backlog *backlog) {
    return str_skip(buf_str(&backlog->buf), backlog->start);
}

static inline void backlog_drop(struct backlog *backlog, size_t count) {
    backlog->start += count;
    if (backlog->start == backlog->buf.len) {
        buf_free(&backlog->buf);
        backlog->start = 0;
    }
}

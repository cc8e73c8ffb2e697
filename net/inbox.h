/* inbox.h: a connection's input. It is read into a buffer that the worker lends for the turn, and
 * only what is left over is kept.
 *
 * A large value may go straight to the cache instead, as an upload. That is a favour, shown if all
 * of it has arrived or the client has completed one before. The first read after UPLOAD_MS revokes
 * it and moves what has come here, so a client that stalls holds none of the cache's memory.
 *
 * Reads answer as those of stream.h do. Out of memory, they fail and set `kept.buf.failed`. */
#pragma once

#include "net/backlog.h"
#include "net/stream.h"
#include "proto.h"

#define INBOX_LENT_BYTES (128 * KB)
#define UPLOAD_MS 20

/* Ready for use when zeroed. */
struct inbox {
    struct backlog kept;
    struct str fresh; /* in the lent buffer, and then nothing is kept */

    /* During an upload the session's draft takes the value, and the rest of its request is kept. */
    uint64_t upload_deadline_ms; /* 0 if there is no upload */
    size_t value_at;             /* where in `kept.buf` the value belongs */

    /* What we have learnt of the client. */
    bool trusted;       /* it has completed a large request, and not stalled since */
    bool awaits_acks;   /* it has stalled while we were waiting for more than it had sent */
    bool expects_small; /* as its last request was; if not, a read takes only a head */
    bool cut_short;     /* the last read did that, and another should follow at once */
};

/* Reads what the session needs next. If that succeeds and no upload is under way, run the session
 * on inbox_bytes(), and call inbox_keep() before `lent` is used again. */
ssize_t inbox_receive(struct inbox *inbox, struct stream *stream, struct session *session,
                      char lent[INBOX_LENT_BYTES]);

/* If so, call inbox_receive() again within UPLOAD_MS, even if nothing arrives. */
static inline bool inbox_is_uploading(const struct inbox *inbox) {
    return inbox->upload_deadline_ms != 0;
}

/* Adds to what is kept, for a session that is not ready to run. */
ssize_t inbox_read_ahead(struct inbox *inbox, struct stream *stream);

static inline struct str inbox_bytes(const struct inbox *inbox) {
    return inbox->fresh.len > 0 ? inbox->fresh : backlog_bytes(&inbox->kept);
}

/* Drops all but the last `count` of inbox_bytes(). */
void inbox_keep(struct inbox *inbox, size_t count);

/* inbox.h: reads a connection's input.
 *
 * Bytes are read into a buffer that all the worker's connections share. Only what is left over
 * after the turn, such as half a request, is copied to a buffer of the connection's own. So an idle
 * connection holds no buffer at all.
 *
 * Reads answer as those of stream.h do. An inbox is ready for use when zeroed. */
#pragma once

#include "net/stream.h"
#include "upload.h"

#define INBOX_SHARED_BYTES (128 * KB)
/* The first read of a request that may be large. It holds most requests whole, and leaves little of
 * a large value to copy. */
#define INBOX_HEAD_BYTES UPLOAD_BYTES_MIN
/* An upload in the cache that gets no byte for this long is moved to a buffer. */
#define INBOX_UPLOAD_PAUSE_MS 20

/* What a client's last large value has shown of how it sends. */
enum sender {
    SENDER_UNKNOWN, /* it has completed none yet, or has stalled since */
    SENDER_TRUSTED, /* it has completed none yet, but others lately have */
    SENDER_STEADY,  /* fast: we may let many bytes gather in the socket before we read */
    SENDER_SLOW,    /* it does not stall, but we must read its bytes as they come */
};

/* What is known of how a client sends. It outlasts the inbox. */
struct habits {
    enum sender sender;
    bool expects_small; /* as its last request was; if not, a read takes only a head */
};

struct inbox {
    struct str fresh; /* the input, while it is in the shared buffer; `kept` is empty then */
    struct buf kept;  /* its `failed` says that memory ran out */
    size_t consumed;  /* bytes at the start of `kept` that are done with */
    struct habits habits;
};

static inline struct str inbox_bytes(const struct inbox *inbox) {
    return inbox->fresh.len > 0 ? inbox->fresh : str_skip(buf_str(&inbox->kept), inbox->consumed);
}

/* Drops all but the last `count` of inbox_bytes(). After a read that succeeded, call this before
 * the shared buffer is used again. */
void inbox_keep(struct inbox *inbox, size_t count);

/* Drops all but the first `count` of the kept bytes. */
void inbox_truncate(struct inbox *inbox, size_t count);

/* Whether so much is kept that it is better added to than copied to the shared buffer. */
static inline bool inbox_is_long(const struct inbox *inbox) {
    return inbox->kept.len - inbox->consumed > UPLOAD_BYTES_MIN;
}

/* Reads up to `most` bytes, for an inbox that is not long. */
ssize_t inbox_read(struct inbox *inbox, struct stream *stream, char shared[INBOX_SHARED_BYTES],
                   size_t most);

/* Reads to the end of the kept buffer, having enlarged that by inbox_growth(). */
size_t inbox_growth(const struct inbox *inbox);
ssize_t inbox_append(struct inbox *inbox, struct stream *stream);

/* Uploads */

/* Whether a value should be read straight into the cache: it is large enough for that to pay, and
 * its client is unlikely to stall while it holds the cache's memory. */
bool inbox_favours_cache(const struct inbox *inbox, const struct stream *stream, size_t length,
                         size_t missing);

/* Reads into the upload, which must have room. If that completes it, up to `most` bytes that follow
 * the value are read as inbox_read() would. */
ssize_t inbox_read_upload(struct inbox *inbox, struct stream *stream, struct upload *upload,
                          char shared[INBOX_SHARED_BYTES], size_t most);

/* Whether to read an unfinished upload again at once, without waiting for an event. A client that
 * has sent this much was probably held up by the full socket, and sends on once that is read. */
bool inbox_expects_more(const struct stream *stream, size_t just_read);

/* For when INBOX_UPLOAD_PAUSE_MS have passed without an event. Returns whether the client has
 * really stalled, and otherwise the socket has bytes to read. */
bool inbox_upload_has_stalled(struct inbox *inbox, struct stream *stream);

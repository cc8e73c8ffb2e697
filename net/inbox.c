#include "net/inbox.h"

#include "base/clock.h"

/* Up to this much that is kept moves to the lent buffer, and new bytes are read in behind it. */
#define MOVED_BYTES_MAX (16 * KB)
/* For a request of this size, a copy costs more than the system calls that avoid it. */
#define LARGE_BYTES (64 * KB)
/* The first read of a request that may be large: enough to tell, and little to copy. */
#define HEAD_BYTES (8 * KB)
#define TURN_BYTES_MAX (4 * MB)
#define RUNS_PER_READ 64
#define SEGMENT_BYTES_MAX (64 * KB)

/* The buffer grows with the bytes that have arrived, not with the length that was declared. */
static bool make_room(struct backlog *kept, const struct stream *stream, size_t awaited) {
    struct buf *buf = &kept->buf;
    if (kept->start > buf->len / 2 || awaited > 0) {
        buf_consume(buf, kept->start);
        kept->start = 0;
    }
    if (buf->len < buf->cap)
        return true;
    if (awaited <= buf->len)
        return buf_resize(buf, buf->len + MAX(buf->len / 4, INBOX_LENT_BYTES));
    size_t size = buf->len + MAX(buf->len, stream_unread(stream));
    return buf_resize(buf, MIN(size, awaited));
}

static ssize_t receive_onto(struct backlog *kept, struct stream *stream, size_t awaited) {
    struct buf *buf = &kept->buf;
    if (!make_room(kept, stream, awaited))
        return STREAM_FAILED;
    ssize_t count = stream_read(stream, buf->data + buf->len, buf->cap - buf->len);
    buf->len += (size_t)MAX(count, 0);
    return count;
}

ssize_t inbox_read_ahead(struct inbox *inbox, struct stream *stream) {
    return receive_onto(&inbox->kept, stream, 0);
}

/* For as long as the request keeps coming. */
static ssize_t receive_to_kept(struct backlog *kept, struct stream *stream, size_t awaited) {
    size_t total = 0;
    ssize_t count;
    do {
        count = receive_onto(kept, stream, awaited);
        total += (size_t)MAX(count, 0);
    } while (count > 0 && total < TURN_BYTES_MAX && backlog_bytes(kept).len < awaited);
    return total > 0 ? (ssize_t)total : count;
}

static ssize_t receive_to_lent(struct inbox *inbox, struct stream *stream, char *lent) {
    struct str kept = backlog_bytes(&inbox->kept);
    size_t room = likely(inbox->expects_small) ? INBOX_LENT_BYTES - kept.len : HEAD_BYTES;
    ssize_t count = stream_read(stream, lent + kept.len, room);
    if (count <= 0)
        return count;
    inbox->fresh = (struct str){lent, kept.len + (size_t)count};
    inbox->cut_short = !inbox->expects_small && (size_t)count == room;
    inbox->expects_small = true;
    if (kept.len > 0) {
        memcpy(lent, kept.at, kept.len);
        backlog_drop(&inbox->kept, kept.len);
    }
    return count;
}

/* Uploads */

static size_t bytes_missing(const struct inbox *inbox, const struct session *session) {
    size_t arrived = backlog_bytes(&inbox->kept).len + session->draft.filled;
    return session->awaited - MIN(session->awaited, arrived);
}

static void begin_upload(struct inbox *inbox, const struct stream *stream,
                         struct session *session) {
    size_t missing = bytes_missing(inbox, session);
    if (stream->tls || missing < session->awaited / 2 ||
        !(inbox->trusted || stream_unread(stream) >= missing) ||
        !session_draft(session, backlog_bytes(&inbox->kept)))
        return;
    inbox->kept.buf.len -= session->draft.filled;
    inbox->value_at = inbox->kept.buf.len;
    inbox->upload_deadline_ms = clock_ms() + UPLOAD_MS;
}

static void revoke_upload(struct inbox *inbox, const struct stream *stream,
                          struct session *session) {
    session_undraft(session, &inbox->kept.buf, inbox->value_at);
    inbox->awaits_acks |= stream->wake_at > 0;
    inbox->upload_deadline_ms = 0;
    inbox->trusted = false;
}

/* The line end behind the value comes with the same read, and is kept. */
static ssize_t receive_to_draft(struct inbox *inbox, struct stream *stream,
                                struct session *session) {
    struct cache_draft *draft = &session->draft;
    struct buf *kept = &inbox->kept.buf;
    size_t unfilled = draft->length - draft->filled;
    size_t ending = bytes_missing(inbox, session) - unfilled;
    struct iovec runs[RUNS_PER_READ];
    size_t run_count = cache_draft_room(draft, runs, RUNS_PER_READ);
    if (run_count < RUNS_PER_READ && ending > 0)
        runs[run_count++] = (struct iovec){buf_reserve(kept, ending), ending};
    ssize_t count = kept->failed ? STREAM_FAILED : stream_read_runs(stream, runs, run_count);
    if (count > 0) {
        draft->filled += MIN((size_t)count, unfilled);
        kept->len += (size_t)count - MIN((size_t)count, unfilled);
    }
    return count;
}

OUT_OF_LINE static ssize_t receive_large(struct inbox *inbox, struct stream *stream,
                                         struct session *session) {
    if (!inbox_is_uploading(inbox))
        begin_upload(inbox, stream, session);
    else if (clock_ms() >= inbox->upload_deadline_ms)
        revoke_upload(inbox, stream, session);
    if (inbox->kept.buf.failed)
        return STREAM_FAILED;
    ssize_t count = inbox_is_uploading(inbox)
                        ? receive_to_draft(inbox, stream, session)
                        : receive_to_kept(&inbox->kept, stream, session->awaited);
    size_t missing = bytes_missing(inbox, session);
    if (missing == 0) {
        inbox->upload_deadline_ms = 0;
        inbox->trusted = true;
    }
    inbox->expects_small = stream->tls != NULL;
    /* Waiting for half of the rest saves most wake-ups, and yet leaves little to copy when the last
     * byte comes. But a client that has less than a segment under way may be waiting for us. */
    bool streaming = inbox_is_uploading(inbox) && !inbox->awaits_acks &&
                     MIN((size_t)MAX(count, 0), missing / 2) > SEGMENT_BYTES_MAX;
    stream_wake_at(stream, streaming ? missing / 2 : 0);
    return count;
}

ssize_t inbox_receive(struct inbox *inbox, struct stream *stream, struct session *session,
                      char lent[INBOX_LENT_BYTES]) {
    inbox->cut_short = false;
    if (unlikely(session->awaited >= LARGE_BYTES))
        return receive_large(inbox, stream, session);
    if (unlikely(backlog_bytes(&inbox->kept).len > MOVED_BYTES_MAX))
        return receive_to_kept(&inbox->kept, stream, session->awaited);
    return receive_to_lent(inbox, stream, lent);
}

void inbox_keep(struct inbox *inbox, size_t count) {
    struct str bytes = inbox_bytes(inbox);
    if (inbox->fresh.len > 0)
        buf_put(&inbox->kept.buf, str_skip(bytes, bytes.len - count));
    else
        backlog_drop(&inbox->kept, bytes.len - count);
    inbox->fresh.len = 0;
}

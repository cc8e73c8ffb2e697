#include "net/inbox.h"

/* For a value of this size, a copy costs more than the system calls that avoid it. */
#define LARGE_BYTES (64 * KB)
/* The protocol takes a long line in parts of up to 64 KB, so one step of growth holds any part. */
#define GROWTH_MIN (64 * KB)
#define SEGMENTS_PER_READ 64
#define TCP_SEGMENT_MAX (64 * KB)

static void drop_kept(struct inbox *inbox, size_t count) {
    inbox->consumed += count;
    if (inbox->consumed == inbox->kept.len && inbox->kept.cap > 0) {
        buf_free(&inbox->kept);
        inbox->consumed = 0;
    }
}

void inbox_keep(struct inbox *inbox, size_t count) {
    struct str bytes = inbox_bytes(inbox);
    if (inbox->fresh.len > 0)
        buf_put(&inbox->kept, str_skip(bytes, bytes.len - count));
    else
        drop_kept(inbox, bytes.len - count);
    inbox->fresh.len = 0;
}

void inbox_truncate(struct inbox *inbox, size_t count) {
    struct buf kept = {0};
    buf_put(&kept, (struct str){inbox_bytes(inbox).at, count});
    buf_free(&inbox->kept);
    inbox->kept = kept;
    inbox->consumed = 0;
}

/* Where the next bytes go in the shared buffer: behind the place for those that are kept. */
static struct iovec shared_room(const struct inbox *inbox, char *shared, size_t most) {
    size_t kept = inbox_bytes(inbox).len;
    size_t room =
        likely(inbox->habits.expects_small) ? INBOX_SHARED_BYTES - kept : INBOX_HEAD_BYTES;
    return (struct iovec){shared + kept, MIN(room, most)};
}

/* Puts the kept bytes before the `count` that were read there. */
static void join_in_shared(struct inbox *inbox, char *shared, size_t count) {
    struct str kept = inbox_bytes(inbox);
    if (kept.len > 0) {
        memcpy(shared, kept.at, kept.len);
        drop_kept(inbox, kept.len);
    }
    inbox->fresh = (struct str){shared, kept.len + count};
}

ssize_t inbox_read(struct inbox *inbox, struct stream *stream, char shared[INBOX_SHARED_BYTES],
                   size_t most) {
    struct iovec room = shared_room(inbox, shared, most);
    ssize_t count = stream_read(stream, &room, 1);
    if (count > 0) {
        join_in_shared(inbox, shared, (size_t)count);
        /* The CRLF after a large value may come by itself, and is no sign of a small request. */
        inbox->habits.expects_small |= count > (ssize_t)sizeof "\r\n";
    }
    return count;
}

static bool is_worth_compacting(const struct inbox *inbox) {
    return inbox->consumed > inbox->kept.len / 4;
}

size_t inbox_growth(const struct inbox *inbox) {
    bool full = inbox->kept.len == inbox->kept.cap && !is_worth_compacting(inbox);
    return full ? MAX(inbox->kept.len / 4, GROWTH_MIN) : 0;
}

ssize_t inbox_append(struct inbox *inbox, struct stream *stream) {
    struct buf *kept = &inbox->kept;
    size_t growth = inbox_growth(inbox);
    if (growth > 0 && !buf_resize(kept, kept->cap + growth))
        return STREAM_FAILED;
    if (is_worth_compacting(inbox)) {
        buf_consume(kept, inbox->consumed);
        inbox->consumed = 0;
    }
    ssize_t count =
        stream_read(stream, &(struct iovec){kept->data + kept->len, kept->cap - kept->len}, 1);
    kept->len += (size_t)MAX(count, 0);
    return count;
}

/* Uploads */

bool inbox_favours_cache(const struct inbox *inbox, const struct stream *stream, size_t length,
                         size_t missing) {
    return length >= LARGE_BYTES && missing >= length / 2 &&
           (inbox->habits.sender != SENDER_UNKNOWN || stream_unread(stream) >= missing);
}

/* How many bytes the socket should gather before it wakes us. A quarter of what is missing saves
 * most wake-ups, and we still copy while the client sends. That is safe only for a client that has
 * just sent over a segment at once: one with a smaller window sends no more until we read. */
static size_t bytes_worth_waking_for(const struct inbox *inbox, const struct stream *stream,
                                     const struct upload *upload, size_t just_read) {
    size_t quarter = upload_missing(upload) / 4;
    bool streaming = upload->state == UPLOAD_IN_CACHE && inbox->habits.sender == SENDER_STEADY &&
                     !stream->tls && MIN(just_read, quarter) > TCP_SEGMENT_MAX;
    return streaming ? quarter : 0;
}

ssize_t inbox_read_upload(struct inbox *inbox, struct stream *stream, struct upload *upload,
                          char shared[INBOX_SHARED_BYTES], size_t most) {
    struct iovec segments[SEGMENTS_PER_READ + 1];
    size_t segment_count = upload_segments(upload, segments, SEGMENTS_PER_READ);
    size_t missing = upload_missing(upload);
    size_t listed = 0;
    for (size_t i = 0; i < segment_count; i++)
        listed += segments[i].iov_len;
    inbox->habits.expects_small = upload->length < LARGE_BYTES;
    if (listed == missing)
        segments[segment_count++] = shared_room(inbox, shared, most);

    ssize_t count = stream_read(stream, segments, segment_count);
    size_t bytes = (size_t)MAX(count, 0);
    upload_advance(upload, MIN(bytes, missing));
    if (bytes > missing)
        join_in_shared(inbox, shared, bytes - missing);
    if (bytes >= missing && !inbox->habits.expects_small && inbox->habits.sender != SENDER_SLOW)
        inbox->habits.sender = SENDER_STEADY;
    stream_wake_at(stream, bytes_worth_waking_for(inbox, stream, upload, bytes));
    return count;
}

bool inbox_expects_more(const struct stream *stream, size_t just_read) {
    return just_read > TCP_SEGMENT_MAX && stream->wake_at == 0;
}

bool inbox_upload_has_stalled(struct inbox *inbox, struct stream *stream) {
    bool stalled = stream_unread(stream) == 0;
    inbox->habits.sender = stalled ? SENDER_UNKNOWN : SENDER_SLOW;
    stream_wake_at(stream, 0);
    return stalled;
}

#include "reply.h"

static struct iovec run_of_new_bytes(struct reply *reply) {
    struct iovec run = {NULL, reply->bytes.len - reply->bytes_in_runs};
    reply->bytes_in_runs = reply->bytes.len;
    return run;
}

static bool pin_value(struct reply *reply, const struct cache_item *item) {
    /* One run is for the bytes before the value, and one is kept for those after it. */
    if (reply->pin_count == REPLY_PINS_MAX || reply->run_count + 2 >= REPLY_RUNS_MAX)
        return false;
    struct iovec *runs = &reply->runs[reply->run_count];
    size_t count = cache_value_pin(item, runs + 1, REPLY_RUNS_MAX - reply->run_count - 2);
    if (count == 0)
        return false;
    runs[0] = run_of_new_bytes(reply);
    reply->run_count += 1 + count;
    reply->pins[reply->pin_count++] = item->stored;
    reply->pinned_bytes += item->length;
    return true;
}

OUT_OF_LINE static void put_large_value(struct reply *reply, const struct cache_item *item) {
    if (item->length >= CACHE_PIN_MIN && pin_value(reply, item))
        return;
    char *room = buf_reserve(&reply->bytes, item->length);
    if (room) {
        cache_value_copy(item, room);
        reply->bytes.len += item->length;
    }
}

void reply_value(struct reply *reply, const struct cache_item *item) {
    if (likely(item->start.len == item->length))
        buf_put(&reply->bytes, item->start);
    else
        put_large_value(reply, item);
}

size_t reply_gather(struct reply *reply) {
    reply->runs[reply->run_count++] = run_of_new_bytes(reply);
    char *next = reply->bytes.data;
    for (struct iovec *run = reply->runs; run < reply->runs + reply->run_count; run++) {
        if (!run->iov_base && next) {
            run->iov_base = next;
            next += run->iov_len;
        }
    }
    return reply->run_count;
}

void reply_copy(const struct reply *reply, size_t skip, struct buf *out) {
    if (!buf_reserve(out, reply_size(reply) - skip))
        return;
    for (const struct iovec *run = reply->runs; run < reply->runs + reply->run_count; run++) {
        if (run->iov_len > skip)
            buf_put(out, str_skip((struct str){run->iov_base, run->iov_len}, skip));
        skip -= MIN(skip, run->iov_len);
    }
}

void reply_clear(struct reply *reply, struct cache_ctx *ctx) {
    while (reply->pin_count > 0)
        cache_unpin(ctx, reply->pins[--reply->pin_count]);
    if (unlikely(reply->bytes.failed || reply->bytes.cap > 4 * REPLY_BYTES_MAX))
        buf_free(&reply->bytes);
    reply->bytes.len = reply->pinned_bytes = reply->bytes_in_runs = reply->run_count = 0;
}

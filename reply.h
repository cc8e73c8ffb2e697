/* reply.h: the replies of one turn, in order: bytes in a buffer, with large values between them
 * left where they lie in the cache. A worker has one, which it empties before it serves anyone
 * else. */
#pragma once

#include "base/buf.h"
#include "cache.h"

/* A turn stops taking requests once it has this much to send. */
#define REPLY_BYTES_MAX (256 * KB)
#define REPLY_RUNS_MAX 1024 /* as many as one sendmsg() takes */
#define REPLY_PINS_MAX 32

struct reply {
    struct buf bytes;
    size_t pinned_bytes;
    size_t bytes_in_runs; /* how much of `bytes` the runs cover so far */
    size_t run_count, pin_count;
    const struct item *pins[REPLY_PINS_MAX];
    struct iovec runs[REPLY_RUNS_MAX]; /* a null base stands for the next part of `bytes` */
};

static inline size_t reply_size(const struct reply *reply) {
    return reply->bytes.len + reply->pinned_bytes;
}

static inline bool reply_is_full(const struct reply *reply) {
    return reply_size(reply) >= REPLY_BYTES_MAX || reply->bytes.failed;
}

/* Appends the item's value. From a cache callback. */
void reply_value(struct reply *reply, const struct cache_item *item);

/* Completes `runs`, which then hold everything, and returns their number. Nothing may be added
 * afterwards until reply_clear(). */
size_t reply_gather(struct reply *reply);

/* Copies all but the first `skip` bytes of a gathered reply. */
void reply_copy(const struct reply *reply, size_t skip, struct buf *out);

void reply_clear(struct reply *reply, struct cache_ctx *ctx);

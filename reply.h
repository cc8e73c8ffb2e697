/* reply.h: replies that have yet to be sent, in order: bytes in a buffer, with large values between
 * them left pinned where they lie in the cache.
 *
 * A worker has one reply, which every turn fills and empties. What a socket does not take moves to
 * a second one, which belongs to the connection. A reply is ready for use when zeroed. */
#pragma once

#include <sys/uio.h>

#include "base/buf.h"
#include "cache.h"

/* A turn stops taking requests once it has this much to send. */
#define REPLY_BYTES_MAX (256 * KB)

struct reply {
    struct buf bytes; /* its `failed` stands for the whole reply */
    struct buf pins;
    size_t bytes_sent, pins_sent;
    size_t pinned_unsent; /* bytes */
};

/* The bytes that are yet to be sent. */
static inline size_t reply_size(const struct reply *reply) {
    return reply->bytes.len - reply->bytes_sent + reply->pinned_unsent;
}

static inline bool reply_has_pins(const struct reply *reply) {
    return reply->pinned_unsent > 0;
}

/* The memory that it has allocated. */
static inline size_t reply_footprint(const struct reply *reply) {
    return reply->bytes.cap + reply->pins.cap;
}

/* Appends the value of a hit, and takes over its pin. */
void reply_value(struct reply *reply, struct cache_ctx *ctx, const struct cache_hit *hit);

/* Lists the first of the unsent bytes in up to `room` segments, and returns how many it used. */
size_t reply_segments(const struct reply *reply, struct iovec *segments, size_t room);

/* Drops the first `count` unsent bytes, and unpins the values among them. */
void reply_drop(struct reply *reply, struct cache_ctx *ctx, size_t count);

/* Moves all unsent bytes to the empty reply `to`, which may outlast the turn. Values stay pinned if
 * the cache allows that, and are copied if not. */
void reply_move(struct reply *reply, struct cache_ctx *ctx, struct reply *to);

/* Moves all unsent bytes to the end of `out`. */
void reply_flatten(struct reply *reply, struct cache_ctx *ctx, struct buf *out);

/* Both empty it. The first keeps a buffer of ordinary size for the next turn. */
void reply_clear(struct reply *reply, struct cache_ctx *ctx);
void reply_free(struct reply *reply, struct cache_ctx *ctx);

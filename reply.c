#include "reply.h"

/* More than a socket takes at once, so listing more would be wasted work. */
#define LISTED_BYTES_MAX (4 * MB)

/* A pinned value, or what is left of it. */
struct pin {
    size_t offset; /* it stands before this one of the reply's `bytes` */
    size_t unsent;
    struct cache_value value;
    bool stays; /* for reply_move() */
};

static struct pin *pin_at(const struct reply *reply, size_t index) {
    return (struct pin *)reply->pins.data + index;
}

static size_t pin_count(const struct reply *reply) {
    return reply->pins.len / sizeof(struct pin);
}

/* The bytes from `offset` up to the pin of that index, or to the end if there is no such pin. */
static struct str bytes_before(const struct reply *reply, size_t offset, size_t index) {
    size_t end = index < pin_count(reply) ? pin_at(reply, index)->offset : reply->bytes.len;
    return (struct str){buf_str(&reply->bytes).at + offset, end - offset};
}

OUT_OF_LINE static void add_pin(struct reply *reply, struct cache_ctx *ctx,
                                struct cache_value value, size_t length) {
    struct pin pin = {reply->bytes.len, length, value, false};
    if (!buf_reserve(&reply->pins, sizeof pin)) {
        cache_unpin(ctx, &value);
        reply->bytes.failed = true;
        return;
    }
    buf_put(&reply->pins, (struct str){(const char *)&pin, sizeof pin});
    reply->pinned_unsent += length;
}

void reply_value(struct reply *reply, struct cache_ctx *ctx, const struct cache_hit *hit) {
    if (likely(!hit->value.pinned))
        buf_put(&reply->bytes, hit->value.segment);
    else
        add_pin(reply, ctx, hit->value, hit->item.length);
}

struct listing {
    struct iovec *segments;
    size_t count, room, bytes;
};

/* Returns whether there is room for more. */
static bool list_segment(struct listing *listing, struct str bytes) {
    if (bytes.len > 0)
        listing->segments[listing->count++] = (struct iovec){(void *)bytes.at, bytes.len};
    listing->bytes += bytes.len;
    return listing->count < listing->room && listing->bytes < LISTED_BYTES_MAX;
}

size_t reply_segments(const struct reply *reply, struct iovec *segments, size_t room) {
    struct listing listing = {.segments = segments, .room = room};
    size_t offset = reply->bytes_sent;
    for (size_t index = reply->pins_sent;; index++) {
        if (!list_segment(&listing, bytes_before(reply, offset, index)) ||
            index == pin_count(reply))
            return listing.count;
        struct cache_value value = pin_at(reply, index)->value;
        for (; value.segment.at; cache_value_next(&value)) {
            if (!list_segment(&listing, value.segment))
                return listing.count;
        }
        offset = pin_at(reply, index)->offset;
    }
}

/* Drops up to `count` bytes of the first unsent pin, and returns how many. */
static size_t drop_from_pin(struct reply *reply, struct cache_ctx *ctx, size_t count) {
    struct pin *pin = pin_at(reply, reply->pins_sent);
    count = MIN(count, pin->unsent);
    pin->unsent -= count;
    reply->pinned_unsent -= count;
    if (pin->unsent == 0) {
        cache_unpin(ctx, &pin->value);
        reply->pins_sent++;
        return count;
    }
    size_t left = count;
    for (; left >= pin->value.segment.len; cache_value_next(&pin->value))
        left -= pin->value.segment.len;
    pin->value.segment = str_skip(pin->value.segment, left);
    return count;
}

void reply_drop(struct reply *reply, struct cache_ctx *ctx, size_t count) {
    while (count > 0) {
        size_t plain = MIN(count, bytes_before(reply, reply->bytes_sent, reply->pins_sent).len);
        reply->bytes_sent += plain;
        count -= plain;
        if (count > 0)
            count -= drop_from_pin(reply, ctx, count);
    }
}

/* Moves the bytes before the first unsent pin to `out`, and returns that pin; or NULL at the end.
 */
static struct pin *take_up_to_pin(struct reply *reply, struct buf *out) {
    struct str plain = bytes_before(reply, reply->bytes_sent, reply->pins_sent);
    buf_put(out, plain);
    reply->bytes_sent += plain.len;
    return reply->pins_sent < pin_count(reply) ? pin_at(reply, reply->pins_sent) : NULL;
}

static void copy_pin(struct reply *reply, struct cache_ctx *ctx, const struct pin *pin,
                     struct buf *out) {
    char *room = buf_reserve(out, pin->unsent);
    if (room) {
        cache_value_copy(&pin->value, room);
        out->len += pin->unsent;
    }
    drop_from_pin(reply, ctx, pin->unsent);
}

void reply_move(struct reply *reply, struct cache_ctx *ctx, struct reply *to) {
    /* The buffer is allocated once and exactly, because it counts against --buffer-memory. */
    size_t copied = reply->bytes.len - reply->bytes_sent;
    for (size_t index = reply->pins_sent; index < pin_count(reply); index++) {
        struct pin *pin = pin_at(reply, index);
        pin->stays = cache_keep_pin(ctx, &pin->value);
        copied += pin->stays ? 0 : pin->unsent;
    }
    if (copied > 0)
        buf_resize(&to->bytes, copied);

    for (const struct pin *pin; (pin = take_up_to_pin(reply, &to->bytes));) {
        if (!pin->stays) {
            copy_pin(reply, ctx, pin, &to->bytes);
        } else {
            add_pin(to, ctx, pin->value, pin->unsent);
            reply->pinned_unsent -= pin->unsent;
            reply->pins_sent++;
        }
    }
}

void reply_flatten(struct reply *reply, struct cache_ctx *ctx, struct buf *out) {
    for (const struct pin *pin; (pin = take_up_to_pin(reply, out));)
        copy_pin(reply, ctx, pin, out);
}

static void unpin_all(struct reply *reply, struct cache_ctx *ctx) {
    while (reply->pins_sent < pin_count(reply))
        cache_unpin(ctx, &pin_at(reply, reply->pins_sent++)->value);
}

void reply_clear(struct reply *reply, struct cache_ctx *ctx) {
    if (unlikely(reply->bytes.failed || reply->bytes.cap > 4 * REPLY_BYTES_MAX)) {
        reply_free(reply, ctx);
        return;
    }
    unpin_all(reply, ctx);
    reply->bytes.len = reply->pins.len = 0;
    reply->bytes_sent = reply->pins_sent = reply->pinned_unsent = 0;
}

void reply_free(struct reply *reply, struct cache_ctx *ctx) {
    unpin_all(reply, ctx);
    buf_free(&reply->bytes);
    buf_free(&reply->pins);
    *reply = (struct reply){0};
}

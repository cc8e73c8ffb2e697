/* describe.h: what an item means to a client: whether it is still alive, its CAS, and the fields
 * that cache.h shows. The caller holds the item's stripe. */
#pragma once

#include "base/settings.h"
#include "engine/expiry.h"

ALWAYS_INLINE enum cache_lookup meta_fate(const struct cache_ctx *ctx, const struct stripe *stripe,
                                          const struct item_meta *meta) {
    if (unlikely(stripe_has_flushed(stripe, meta->serial)))
        return LOOKUP_FLUSHED;
    return unlikely(has_expired(meta->expires, ctx->now)) ? LOOKUP_EXPIRED : LOOKUP_FOUND;
}

ALWAYS_INLINE enum cache_lookup item_fate(const struct cache_ctx *ctx, const struct stripe *stripe,
                                          const struct item *item) {
    struct item_meta meta = item_meta(item);
    return meta_fate(ctx, stripe, &meta);
}

ALWAYS_INLINE uint64_t meta_cas(const struct item_meta *meta) {
    if (unlikely(!load_relaxed(&settings.cas_enabled)))
        return 0;
    return meta->own_cas ? meta->own_cas : meta->serial;
}

/* `length` and `size` are the plain ones. */
ALWAYS_INLINE struct cache_item describe(const struct cache_ctx *ctx, struct str key,
                                         const struct item_meta *meta, uint32_t length,
                                         size_t size) {
    return (struct cache_item){
        .key = key,
        .cas = meta_cas(meta),
        .expires = meta->expires,
        .flags = meta->flags,
        .length = length,
        .idle = seconds_since(ctx, meta->accessed),
        .size = (uint32_t)size,
        .group = item_group(size),
        .fetched = meta->marks & MARK_FETCHED,
        .stale = meta->marks & MARK_STALE,
        .token_sent = meta->marks & MARK_TOKEN_SENT,
        .binary_key = meta->marks & MARK_BINARY_KEY,
    };
}

ALWAYS_INLINE void describe_item(const struct cache_ctx *ctx, const struct item *item,
                                 struct cache_item *out) {
    struct item_meta meta = item_meta(item);
    *out = describe(ctx, item_key(item), &meta, item_plain_length(item), item_plain_size(item));
}

/* describe.h: what an item means to a client: whether it is still alive, its CAS, and the fields
 * that cache.h shows. The caller holds the item's stripe. */
#pragma once

#include "base/settings.h"
#include "engine/expiry.h"

ALWAYS_INLINE enum cache_lookup item_fate(const struct cache_ctx *ctx, const struct stripe *stripe,
                                          const struct item *item) {
    if (unlikely(stripe_has_flushed(stripe, item)))
        return LOOKUP_FLUSHED;
    return unlikely(has_expired(item_expires(item), ctx->now)) ? LOOKUP_EXPIRED : LOOKUP_FOUND;
}

ALWAYS_INLINE uint64_t meta_cas(const struct item_meta *meta) {
    if (unlikely(!load_relaxed(&settings.cas_enabled)))
        return 0;
    return meta->own_cas ? meta->own_cas : meta->serial;
}

ALWAYS_INLINE void describe_item(const struct cache_ctx *ctx, const struct item *item,
                                 struct cache_item *out) {
    struct item_meta meta = item_meta(item);
    size_t size = item_plain_size(item);
    uint32_t length = item_plain_length(item);
    *out = (struct cache_item){
        .key = item_key(item),
        .cas = meta_cas(&meta),
        .expires = meta.expires,
        .flags = meta.flags,
        .length = length,
        .idle = seconds_since(ctx, meta.accessed),
        .size = (uint32_t)size,
        .group = item_group(size),
        .fetched = meta.marks & MARK_FETCHED,
        .stale = meta.marks & MARK_STALE,
        .token_sent = meta.marks & MARK_TOKEN_SENT,
        .binary_key = meta.marks & MARK_BINARY_KEY,
    };
}

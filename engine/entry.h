/* entry.h: one key, under its stripe's lock. Everything that links, changes or unlinks an item does
 * it through an entry, which keeps table, memory, counters and expiry hints in step.
 *
 * Making room means locking other stripes, so a write that finds none fails without a change. The
 * operation then calls entry_retry() and decides afresh:
 *
 *     entry_open(&entry, ctx, key);
 *     do status = decide_and_write(&entry);
 *     while (entry_retry(&entry));
 *     entry_close(&entry);
 */
#pragma once

#include "base/check.h"
#include "base/settings.h"
#include "engine/expiry.h"

enum shortage { SHORT_OF_NOTHING, SHORT_OF_CHUNKS, SHORT_OF_SLOTS };

struct entry {
    struct cache_ctx *ctx;
    struct cache_key key;
    struct stripe *stripe;
    struct item *item; /* NULL if the key has none */
    struct slot slot;  /* the item's */
    enum cache_lookup lookup;
    bool added; /* the table has a new key */

    /* For a second try at writing. */
    enum shortage shortage;
    bool gave_up;
    bool draft_filled;
    struct item *draft;
    struct item_spec wanted;
    struct item_shape wanted_shape;
};

/* Locks the key and finds its live item. A dead one is freed. */
void entry_open(struct entry *entry, struct cache_ctx *ctx, const struct cache_key *key);
void entry_close(struct entry *entry);

/* An entry for what a slot of a locked stripe holds, dead or alive. It needs no closing, and serves
 * only for removing the item. */
void entry_at(struct entry *entry, struct cache_ctx *ctx, struct stripe *stripe, struct slot slot,
              uint64_t hash);

/* For an item that changes. */
uint64_t entry_new_serial(struct entry *entry);

/* Makes `spec` the key's item. False if there is no room. The spec's `kept` is the entry's item, or
 * else a draft with the whole value, which becomes the entry's item if it has the right shape. */
bool entry_write(struct entry *entry, const struct item_spec *spec);

/* The same for the item's fields alone, keeping its value. */
bool entry_update(struct entry *entry, const struct item_meta *meta);

/* If the last write found no room, unlocks, makes some, opens the key again and returns true. When
 * none can be made, that happens once, and then the failure stands. */
bool entry_retry(struct entry *entry);

/* Counts a hit on the item for the eviction policy, or a miss against the key's ghost. */
void entry_note_demand(struct entry *entry);

void entry_delete(struct entry *entry);
void entry_evict(struct entry *entry);

/* Frees the item if it has expired or was flushed, and returns whether it did. */
bool entry_reclaim(struct entry *entry, bool by_crawler);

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
    size_t size = item_size(item);
    *out = (struct cache_item){
        .key = item_key(item),
        .start = item_value(item).run,
        .cas = meta_cas(&meta),
        .expires = meta.expires,
        .flags = meta.flags,
        .length = item_value_length(item),
        .idle = seconds_since(ctx, meta.accessed),
        .size = (uint32_t)size,
        .group = item_group(size),
        .fetched = meta.marks & MARK_FETCHED,
        .stale = meta.marks & MARK_STALE,
        .token_sent = meta.marks & MARK_TOKEN_SENT,
        .binary_key = meta.marks & MARK_BINARY_KEY,
        .stored = item,
    };
}

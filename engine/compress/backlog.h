/* backlog.h: new items that are yet to be compressed.
 *
 * A store writes its value plain, so that its reply does not wait for zstd. While memory is short,
 * the thread also notes the item here, and compresses it once the reply is sent. If many stores
 * come in a row, the backlog fills up, and each further store first compresses the oldest items,
 * until there is a place. An overloaded thread (overload.h) lets few new keys in.
 *
 * The backlog is only a list of slots. Whatever plain item is in a slot by its turn is compressed.
 * That is safe even if the table has shrunk, as its old buckets stay readable and are empty. An
 * item that has left its slot is found later by the hand of shrink.h.
 *
 * Threads: each has its own. */
#pragma once

#include "engine/entry.h"

bool backlog_consider(const struct entry *entry, bool was_plain);

/* For a locked entry whose item has just been stored. `was_plain` says that it has replaced a plain
 * one. Returns whether the item is now in the backlog. */
ALWAYS_INLINE bool backlog_offer(const struct entry *entry, bool was_plain) {
    return unlikely(entry->ctx->compress.pressure > 0) && backlog_consider(entry, was_plain);
}

ALWAYS_INLINE bool backlog_is_empty(const struct cache_ctx *ctx) {
    return likely(ctx->compress.backlog.bytes == 0);
}

/* Call these two with no lock held. */

/* Compresses the oldest item of a backlog that is not empty. */
void backlog_step(struct cache_ctx *ctx);

/* For before a store: works the backlog off until it can take one more. */
void backlog_make_way(struct cache_ctx *ctx);

/* repack.h: changing the form in which an item's value is held, with nothing that a client can see.
 *
 * Compressing, expanding and finding memory are too slow to do under the item's lock. So the caller
 * notes the item's version, unlocks, and does the work. The result takes the item's place only if
 * that has not changed meanwhile. */
#pragma once

#include "engine/compress/compress.h"
#include "engine/entry.h"

enum repack_status { REPACK_DONE, REPACK_CHANGED, REPACK_NO_MEMORY };

/* For a locked item. */
struct item_version repack_version(const struct entry *entry);

/* If the item is still that version, locks its stripe, fills in `entry` and returns true. */
bool repack_lock(struct cache_ctx *ctx, const struct item_version *version, struct entry *entry);

/* Gives the item this form of its value, in chunks from `source`, which is called with `ctx`. No
 * lock may be held. */
enum repack_status repack(struct cache_ctx *ctx, const struct item_version *version,
                          struct packed_value value, chunk_source *source);

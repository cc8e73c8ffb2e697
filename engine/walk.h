/* walk.h: goes through the table in slices, holding a stripe only briefly.
 *
 * A slice is a range of hash positions within a stripe, not a range of buckets. A key's position is
 * fixed, so it falls in exactly one slice, wherever a rebuild has put it between two steps. */
#pragma once

#include "engine/entry.h"

/* Calls `visit` under the lock for each item of the next slice, dead or alive; it may remove the
 * item. Returns about how much work that was, in slots. */
size_t walk_slice(struct cache_ctx *ctx, struct cache_cursor *cursor,
                  void (*visit)(void *context, struct entry *entry), void *context);

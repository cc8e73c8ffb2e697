/* recall.h: bringing a flashed item back to RAM, because it is in demand or is about to change. */
#pragma once

#include "engine/context.h"

/* Recalls the item whose whole record the thread's operation has just read, making room as needed.
 * Does nothing if the key has changed since. False if there is no room. With no lock held. */
bool flash_recall(struct cache_ctx *ctx, const struct cache_key *key);

/* Whether the hit that the thread has just served has earned its item a recall. */
bool flash_wants_recall(const struct cache_ctx *ctx);

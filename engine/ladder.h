/* ladder.h: what becomes of a victim, an item that eviction has chosen.
 *
 * A value is held plain, compressed or on flash. Think of these as the rungs of a ladder, where
 * each takes less memory than the one above. A victim moves down to the next rung that will have
 * it, and leaves the cache only when none will. An overloaded thread may pass over compression.
 *
 * The choice is made under the victim's lock. Work that is too slow for that is left for
 * ladder_finish(). */
#pragma once

#include "engine/entry.h"

/* Frees some memory without taking a victim, by compressing an item. Returns whether it did. Call
 * it with no lock held. */
bool ladder_make_room(struct cache_ctx *ctx);

/* Whether a live item may leave the cache. Under -M it can only move to flash. */
bool ladder_may_evict(const struct cache_ctx *ctx);

/* Takes a victim, dead or alive, whose stripe is locked. Returns false if it stays as it is: flash
 * cannot take it just now, or another victim could go there in its place. */
bool ladder_demote(struct entry *victim);

/* Call it after each ladder_demote(), once the stripe is unlocked. */
void ladder_finish(struct cache_ctx *ctx);

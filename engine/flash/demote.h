/* demote.h: moving a victim of eviction from RAM to flash; see engine/ladder.h.
 *
 * The thread that needs the room copies the victim into a write buffer, and its memory is free at
 * once. When every buffer is waiting for the disk, the victim stays, and the store that wanted its
 * room waits. A burst of writes is thus slowed to the pace of the disk instead of losing items. */
#pragma once

#include "engine/entry.h"

enum demotion {
    DEMOTION_DONE,    /* or it will be, by flash_finish_demotion() */
    DEMOTION_PUT_OFF, /* the item stays in RAM */
    DEMOTION_REFUSED, /* flash will not have it */
};

/* No item whose key and plain value together are shorter than this goes to flash. */
size_t flash_smallest_item(void);

/* Tries to move a live item, whose stripe is locked, to flash. */
enum demotion flash_demote(struct entry *victim);

/* Call it after each flash_demote(), once the stripe is unlocked. */
void flash_finish_demotion(struct cache_ctx *ctx);

/* Whether a victim that flash has refused should stay in RAM. It should while flash has room and
 * RAM has larger items, which can move there without being lost. */
bool flash_spares(struct cache_ctx *ctx);

/* Counts a victim that flash has refused and that -M keeps in RAM. After many of these,
 * flash_halts_eviction() is true. */
void flash_note_kept(struct cache_ctx *ctx);

/* The next three may be called without a flash tier. */

/* Whether the thread's last victim was put off for want of a write buffer. Its client should then
 * flash_await_buffer(). */
bool flash_is_busy(const struct cache_ctx *ctx);
/* Whether to look for no more victims: flash is busy, or under -M it has refused very many. */
bool flash_halts_eviction(const struct cache_ctx *ctx);
/* Makes those two false again, before a new attempt to make room. */
void flash_clear_busy(struct cache_ctx *ctx);

/* Background work, such as loading a saved cache, has no client that could wait for a write buffer.
 * For such work this sleeps for a moment and returns true. For a client it returns false, and so it
 * does for a worker's chores, which can be left undone. */
bool flash_nap(struct cache_ctx *ctx);

/* Has the thread's client woken when the disk has made progress. */
void flash_await_buffer(struct cache_ctx *ctx);

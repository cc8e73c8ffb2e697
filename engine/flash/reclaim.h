/* reclaim.h: the thread that keeps some flash pages free, and the index tidy.
 *
 * A page without live items is simply freed. When free pages run short, reclaim picks victims:
 *
 *   1. The emptiest page, if it is less full than ext_max_frag. It is compacted: its items are
 *      copied to another page. Copying spends a credit that only new writes earn, so the
 *      drive is never written more than twice as much as clients store.
 *   2. Otherwise the oldest page. It is evicted: only items that have been hit are copied.
 *
 * Pages have no list of their items. One sweep of the index finds those of several victims at once,
 * so a page is read only for the items that are copied off it, which is called rescuing them.
 *
 * The same thread sweeps out entries that have expired or were flushed, and lets old hits fade. */
#pragma once

#include "engine/context.h"

/* `ctx` is the context that the thread will use. */
void reclaim_init(struct cache_ctx *ctx);

/* These answer as disk_thread.h describes. The thread may be started again after a stop. */
bool reclaim_start(void);
bool reclaim_stop(void);

/* Has the thread look for work now. From any thread, under any lock. */
void reclaim_wake(void);

/* Whether the flash is full, so that new items push old ones out. */
bool reclaim_is_evicting(void);

/* Counts bytes that flash has served. Whenever they add up to the RAM that items have, every
 * entry's `heat` is set back to 0. */
void reclaim_note_hits(size_t bytes);

/* Returns once the thread has done all that there is to do. */
void reclaim_settle(void);

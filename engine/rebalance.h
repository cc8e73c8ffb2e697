/* rebalance.h: turns a class's scattered free chunks into a free page, by moving one page's items
 * into them. Nothing is evicted, and a moved item keeps its CAS and its history. */
#pragma once

#include "engine/context.h"

/* Returns whether a page went to the pool. `desperate` is as for slabs_drain_begin(). Call with no
 * lock held. */
bool rebalance_page(struct cache_ctx *ctx, bool desperate);

/* The same in steps of a few microseconds, which any thread may take. Returns false if there is no
 * page to be had, or another thread is at it. A page that has been begun stays out of use until
 * later steps, or rebalance_page(), complete it. */
bool rebalance_step(struct cache_ctx *ctx);

/* Such a step, but only if a page has been begun. */
bool rebalance_resume(struct cache_ctx *ctx);

void rebalance_init(void);

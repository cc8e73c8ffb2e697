/* rebalance.h: turns a class's scattered free chunks into a free page, by moving one page's items
 * into them. Nothing is evicted, and a moved item keeps its CAS and its history. */
#pragma once

#include "engine/context.h"

/* Returns whether a page went to the pool. `desperate` is as for slabs_drain_begin(). Call with no
 * lock held. */
bool rebalance_page(struct cache_ctx *ctx, bool desperate);

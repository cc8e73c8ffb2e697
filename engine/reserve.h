/* reserve.h: memory that is kept for the keys with one prefix (--reserve PREFIX=SIZE).
 *
 * A reserve sets no memory apart. Its items lie among all others and are only counted, and eviction
 * passes over them while they take no more than the reserve's size. So what a reserve does not use
 * is free for all, and its keys may also grow beyond it and compete like any others.
 *
 * Threads: any. Each counts in tallies of its own. */
#pragma once

#include "engine/context.h"

/* One more than the highest number of any reserve. While it is 0, nothing else here needs to be
 * called. */
extern _Atomic unsigned reserve_count;

/* Reads settings.reserves. False if cache_check_reserves() would refuse them. */
bool reserve_init(void);

/* Counts some of the items that were stored before a reload added their reserve. False if there are
 * none left. Call it with no lock held. */
bool reserve_step(struct cache_ctx *ctx);

/* The number of the key's reserve, or -1. Call it with any stripe locked. */
int reserve_of(struct str key);

/* These take an item whose stripe is locked, and do nothing if it has no reserve. */
void reserve_account(struct cache_ctx *ctx, const struct item *item, bool in);
void reserve_count_eviction(struct cache_ctx *ctx, const struct item *item);
/* Whether eviction must pass over this victim. */
bool reserve_spares(struct cache_ctx *ctx, const struct item *item, uint16_t history);

/* The memory that eviction cannot have just now. */
size_t reserve_held_bytes(void);

void reserve_reset_stats(void);

/* reserve.h: memory that is kept for the keys with one prefix (--reserve PREFIX=SIZE).
 *
 * A reserve sets no memory apart. Its items lie among all others and are only counted, and eviction
 * passes over them while they take no more than the reserve's size. So what a reserve does not use
 * is free for all, and its keys may also grow beyond it and compete like any others.
 *
 * Threads: any. The reserves are fixed while the cache is open, and each thread counts in tallies
 *          of its own. */
#pragma once

#include "engine/context.h"

/* How many there are. While this is 0, nothing else here needs to be called. */
extern unsigned reserve_count;

/* Reads settings.reserves. False if cache_check_reserves() would refuse them. */
bool reserve_init(void);

/* The number of the key's reserve, or -1. */
int reserve_of(struct str key);

/* These take an item whose stripe is locked, and do nothing if it has no reserve. */
void reserve_account(struct cache_ctx *ctx, const struct item *item, bool in);
void reserve_count_eviction(struct cache_ctx *ctx, const struct item *item);
/* Whether eviction must pass over this victim. */
bool reserve_spares(struct cache_ctx *ctx, const struct item *item, uint16_t history);

/* The memory that eviction cannot have just now. */
size_t reserve_held_bytes(void);

/* The lowest memory limit that has room for all reserves, when `other` bytes must remain. */
size_t reserve_limit_min(size_t other);

void reserve_reset_stats(void);

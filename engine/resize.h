/* resize.h: divides the memory limit between the table and the pages, and keeps to it.
 *
 * The right size of the table follows from the number of items, so it changes with their size. To
 * grow, the table first takes memory from the pages' budget and waits until eviction has freed it.
 * To shrink, it is rebuilt first and gives the memory to the pages afterwards. Either way it is
 * rebuilt one stripe at a time, in short steps, so no request waits for the whole.
 *
 * Locks: call with none held. */
#pragma once

#include "engine/context.h"

void resize_init(void);

/* One short step of resizing the table or of giving pages back. False if there is nothing to do. */
bool resize_step(struct cache_ctx *ctx);

/* The step that a thread takes when its `until_resize` runs out, or is about to. The table
 * then keeps up with a flood of new keys whether or not the background thread does. */
void resize_keep_up(struct cache_ctx *ctx);

/* Frees a slot for `hash`, whose stripe is full. False if it cannot. */
bool resize_relieve(struct cache_ctx *ctx, uint64_t hash);

bool resize_in_progress(void);

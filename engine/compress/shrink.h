/* shrink.h: making room by compressing items that are in the cache already.
 * A thread shrinks one item at a time. */
#pragma once

#include "engine/entry.h"

/* Looks for a plain item that is worth compressing, and shrinks it. Returns whether that freed any
 * memory. Call it with no lock held, when memory is short. */
bool shrink_step(struct cache_ctx *ctx);

/* Copies the value of a locked item, or returns false if the item is not worth compressing or
 * the thread has no time for it (overload.h). */
bool shrink_begin(struct entry *entry);

/* Does the rest, with no lock held. If the item could not be shrunk after all, and nobody has used
 * it since, passes it to `otherwise` under its lock. Does nothing unless shrink_begin() has
 * returned true. */
void shrink_finish(struct cache_ctx *ctx, void (*otherwise)(struct entry *entry));

/* A chunk_source for a value that is about to take less memory. It does not evict. It takes a page
 * from a class that has one to spare, or else borrows one beyond the budget. */
void *shrink_find_chunk(void *context, unsigned cls);

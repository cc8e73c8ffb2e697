/* rescue.h: copying live records off a page that is to be freed.
 *
 * The copy is made without a lock, so its item may be changed or deleted meanwhile. The index is
 * therefore pointed at the copy only if it still points at the original. A record that cannot be
 * read or written is dropped.
 *
 * Threads: reclaim's. It blocks on the disk. */
#pragma once

#include "engine/context.h"
#include "engine/flash/appender.h"
#include "engine/flash/index.h"

struct rescue {
    uint64_t hash; /* from flash_entry_hash() */
    uint64_t address;
    uint32_t size;
    /* It is kept only because it was hit. Its `wanted` mark is cleared, so it needs another hit to
     * be kept again. */
    bool second_chance;
};

/* Gives the page at `address` a hold on the dictionary of a compressed value, which lasts until the
 * page is freed. The item or page that the value comes from must still have its own hold. From any
 * thread. */
void page_hold_dictionary(struct cache_ctx *ctx, uint64_t address, uint32_t packing);

/* Deals with as many of the first rescues as one read covers, and returns how many that were. They
 * are sorted by address. Adds the bytes that it wrote to `*copied`. */
size_t rescue_some(const struct rescue *rescues, size_t count, struct cache_ctx *ctx,
                   uint64_t *copied);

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
    bool second_chance; /* it is spared for having been hit, and must earn that anew */
};

/* Has the page at `address` keep the dictionary of a compressed value for as long as it is in use.
 * Whatever the value comes from must still hold that dictionary. From any thread. */
void page_hold_dictionary(struct cache_ctx *ctx, uint64_t address, uint32_t packing);

/* Deals with as many of the first rescues as one read covers, and returns how many that were. They
 * are sorted by address. Adds the bytes that it wrote to `*copied`. */
size_t rescue_some(const struct rescue *rescues, size_t count, struct cache_ctx *ctx,
                   uint64_t *copied);

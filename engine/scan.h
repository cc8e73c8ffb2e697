/* scan.h: finds and locks the items that lie on a slab page.
 *
 * Locks belong to keys, not to pages, so a page's chunks may change while they are read. What a
 * chunk seems to hold is therefore only a suspect. Its key is hashed, that stripe is locked, and
 * the table is asked whether it refers to this very chunk. If it does, the suspect is confirmed: it
 * is a linked item, and it is locked. */
#pragma once

#include "engine/entry.h"

#define SUSPECTS_MAX 16

struct suspect {
    const void *chunk;
    const struct item *item; /* the chunk, or the owner of the piece in it */
    uint64_t hash;
};

/* Suspects wait in a batch while their buckets are prefetched. */
struct scan {
    struct cache_ctx *ctx;
    /* Called under the stripe's lock, with an entry for the item. */
    void (*confirmed)(struct scan *scan, struct entry *entry, const void *chunk);
    unsigned count;
    struct suspect suspects[SUSPECTS_MAX];
};

/* `item` may point anywhere in the arena's pages. */
void scan_suspect(struct scan *scan, const void *chunk, const struct item *item);
void scan_finish(struct scan *scan);

/* Suspects every item and piece in the page's chunks `from` to `to` - 1, and finishes. */
void scan_chunks(struct scan *scan, const struct page_view *page, uint32_t from, uint32_t to);

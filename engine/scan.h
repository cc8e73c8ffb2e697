/* scan.h: from a page to the items on it.
 *
 * A page has no lock, and its chunks change while they are read. So what a chunk seems to hold is
 * only a suspect: its key is hashed, and the table is asked under that stripe's lock whether it
 * holds this very chunk. If so it is a linked item, and locked. */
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

/* Suspects every item and piece on the page, and finishes. */
void scan_page(struct scan *scan, const struct page_view *page);

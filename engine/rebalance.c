#include "engine/rebalance.h"

#include "engine/crawler.h"
#include "engine/scan.h"

struct drain {
    struct scan scan; /* first, so that the callback can get from it to the page */
    struct page_view page;
};

static void move_chunk(struct scan *scan, struct entry *entry, const void *chunk) {
    const struct page_view *page = &((struct drain *)scan)->page;
    struct item *item = entry->item;
    const struct chain *chain = item_chain(item);
    bool is_piece = chunk != item;
    if ((chain && chain->pins > 0) || (is_piece && !item_has_piece(item, chunk)))
        return;
    void *to = slabs_alloc(&scan->ctx->chunks, page->cls);
    if (!to)
        return;
    if (is_piece) {
        item_move_piece(item, chunk, to);
        stat_inc(&scan->ctx->stats, slab_reassign_chunk_rescues);
    } else {
        item_move(item, to);
        assoc_replace(entry->slot, to);
        crawler_note_expiry(to, item_expires(to));
        stat_inc(&scan->ctx->stats, slab_reassign_rescues);
    }
    slabs_drain_chunk(page, (void *)chunk);
}

UNLOCKED_HINT static void suspect_all(struct drain *drain) {
    for (size_t i = 0; i < drain->page.chunk_count; i++) {
        const void *chunk = drain->page.start + i * slabs.chunk_size[drain->page.cls];
        const struct piece *piece = chunk;
        if (piece->kind == CHUNK_LINKED) {
            scan_suspect(&drain->scan, chunk, chunk);
        } else if (piece->kind == CHUNK_PIECE) {
            /* Read once: the chunk may be freed and filled with a client's bytes meanwhile. */
            const struct item *owner = ((const volatile struct piece *)piece)->owner;
            if (slabs_holds(owner))
                scan_suspect(&drain->scan, chunk, owner);
        }
    }
}

bool rebalance_page(struct cache_ctx *ctx, bool desperate) {
    struct drain drain;
    if (!slabs_drain_begin(desperate, &drain.page))
        return false;
    drain.scan = (struct scan){.ctx = ctx, .confirmed = move_chunk};
    suspect_all(&drain);
    scan_finish(&drain.scan);
    bool emptied = slabs_drain_end(&drain.page);
    stat_add(&ctx->stats, slabs_moved, emptied);
    stat_add(&ctx->stats, slab_reassign_busy_items, !emptied);
    return emptied;
}

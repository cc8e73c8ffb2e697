#include "engine/rebalance.h"

#include "engine/page_expiry.h"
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
        page_expiry_note(to, item_expires(to));
        stat_inc(&scan->ctx->stats, slab_reassign_rescues);
    }
    slabs_drain_chunk(page, (void *)chunk);
}

bool rebalance_page(struct cache_ctx *ctx, bool desperate) {
    struct drain drain;
    if (!slabs_drain_begin(desperate, &drain.page))
        return false;
    drain.scan = (struct scan){.ctx = ctx, .confirmed = move_chunk};
    scan_page(&drain.scan, &drain.page);
    bool emptied = slabs_drain_end(&drain.page);
    stat_add(&ctx->stats, slabs_moved, emptied);
    stat_add(&ctx->stats, slab_reassign_busy_items, !emptied);
    return emptied;
}

#include "engine/rebalance.h"

#include "engine/page_expiry.h"
#include "engine/scan.h"

#define CHUNKS_PER_STEP SUSPECTS_MAX

/* The page that rebalance_step() is emptying. Lock order: this, then a stripe. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
    _Atomic bool begun;
    struct page_view page;
    uint32_t next_chunk;
} gradual;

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

static void move_chunks(struct cache_ctx *ctx, const struct page_view *page, uint32_t from,
                        uint32_t to) {
    struct drain drain;
    drain.scan = (struct scan){.ctx = ctx, .confirmed = move_chunk};
    drain.page = *page;
    scan_chunks(&drain.scan, page, from, to);
}

static bool end_drain(struct cache_ctx *ctx, const struct page_view *page) {
    bool emptied = slabs_drain_end(page);
    stat_add(&ctx->stats, slabs_moved, emptied);
    stat_add(&ctx->stats, slab_reassign_busy_items, !emptied);
    return emptied;
}

/* Under the lock. Moves up to `count` more chunks, and returns false if that was the end of a page
 * that could not be emptied. */
static bool drain_more(struct cache_ctx *ctx, uint32_t count) {
    uint32_t from = gradual.next_chunk;
    gradual.next_chunk += MIN(count, gradual.page.chunk_count - from);
    move_chunks(ctx, &gradual.page, from, gradual.next_chunk);
    gradual.begun = gradual.next_chunk < gradual.page.chunk_count;
    return gradual.begun || end_drain(ctx, &gradual.page);
}

bool rebalance_step(struct cache_ctx *ctx) {
    if (!load_relaxed(&gradual.begun) && !slabs_have_spare())
        return false;
    if (pthread_mutex_trylock(&lock) != 0)
        return false;
    if (!gradual.begun) {
        gradual.begun = slabs_drain_begin(false, &gradual.page);
        gradual.next_chunk = 0;
    }
    bool progress = gradual.begun && drain_more(ctx, CHUNKS_PER_STEP);
    pthread_mutex_unlock(&lock);
    return progress;
}

bool rebalance_resume(struct cache_ctx *ctx) {
    return load_relaxed(&gradual.begun) && rebalance_step(ctx);
}

/* Completes the page that rebalance_step() has begun, and returns whether that emptied it. It waits
 * for another thread that is at it only if `desperate`. */
static bool finish_gradual(struct cache_ctx *ctx, bool desperate) {
    if (likely(!load_relaxed(&gradual.begun)) ||
        (desperate ? pthread_mutex_lock(&lock) : pthread_mutex_trylock(&lock)) != 0)
        return false;
    bool emptied = gradual.begun && drain_more(ctx, UINT32_MAX);
    pthread_mutex_unlock(&lock);
    return emptied;
}

bool rebalance_page(struct cache_ctx *ctx, bool desperate) {
    struct page_view page;
    if (finish_gradual(ctx, desperate))
        return true;
    if (!slabs_drain_begin(desperate, &page))
        return false;
    move_chunks(ctx, &page, 0, page.chunk_count);
    return end_drain(ctx, &page);
}

void rebalance_init(void) {
    gradual.begun = false;
}

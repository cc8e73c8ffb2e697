/* Opening and closing the engine, and reporting on its memory. */
#include <sys/mman.h>

#include "base/settings.h"
#include "engine/compress/compress.h"
#include "engine/compress/learn.h"
#include "engine/context.h"
#include "engine/crawler.h"
#include "engine/events.h"
#include "engine/flash/tier.h"
#include "engine/flash/upkeep.h"
#include "engine/flush.h"
#include "engine/loans.h"
#include "engine/page_expiry.h"
#include "engine/rebalance.h"
#include "engine/reserve.h"
#include "engine/resize.h"
#include "engine/sizing.h"

static void init_context(unsigned number) {
    struct cache_ctx *ctx = &contexts.all[number];
    ctx->no_client = (struct cache_client){.id = -1, .room = SIZE_MAX};
    ctx->next_serial = number + 1;
    ctx->serial_step = contexts.count;
    ctx->random = hash_key((struct str){(const char *)&number, sizeof number}) | 1;
    stats_register(&ctx->stats);
    policy_add_tally(&ctx->tally);
    slabs_add_cache(&ctx->chunks);
    cache_begin(ctx, NULL);
}

bool cache_open(unsigned threads) {
    size_t limit = (size_t)settings.maxbytes;
    threads += settings.ext_path != NULL; /* for the thread that reclaims flash pages */
    hash_init();
    /* Mapped, so that they are aligned and zeroed, and an idle thread's takes no memory. */
    void *mapping = mmap(NULL, threads * sizeof *contexts.all, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED)
        return false;
    contexts = (struct contexts){.all = mapping, .count = threads};
    if (!slabs_init(limit, threads) || !stripes_init(limit) || !assoc_init() || !reserve_init() ||
        !sizing_init() || !page_expiry_init()) {
        cache_close();
        return false;
    }
    crawler_init();
    flush_init();
    loans_init();
    policy_init();
    rebalance_init();
    resize_init();
    for (unsigned i = 0; i < threads; i++)
        init_context(i);
    return true;
}

bool cache_open_flash(void) {
    return !settings.ext_path || flash_open();
}

void cache_client_end(struct cache_ctx *ctx, struct cache_client *client) {
    if (ctx->flash)
        flash_forget_client(ctx, client);
    if (ctx->client == client)
        ctx->client = &ctx->no_client;
}

void cache_close(void) {
    if (!flash_close())
        return;
    stats_forget_all();
    for (unsigned i = 0; i < contexts.count; i++) {
        buf_free(&contexts.all[i].noted_events);
        compress_free_state(&contexts.all[i].compress);
    }
    learn_destroy();
    page_expiry_destroy();
    sizing_destroy();
    assoc_destroy();
    stripes_destroy();
    slabs_destroy();
    munmap(contexts.all, contexts.count * sizeof *contexts.all);
    contexts = (struct contexts){0};
}

bool cache_upkeep(struct cache_ctx *ctx) {
    cache_begin(ctx, NULL);
    bool crawled = settings.lru_crawler && crawler_step(ctx, CRAWL_AT_LEISURE);
    bool resized = resize_step(ctx);
    bool moved = rebalance_resume(ctx);
    bool counted = reserve_step(ctx);
    bool learned = learn_step(ctx);
    bool demoted = ctx->flash && flash_upkeep(ctx);
    events_deliver(ctx);
    return demoted || resized || moved || counted || crawled || learned;
}

static uint32_t idle_of_last_eviction(unsigned group) {
    uint64_t latest = 0;
    for (unsigned i = 0; i < contexts.count; i++)
        latest = MAX(latest, load_relaxed(&contexts.all[i].last_evictions[group]));
    return (uint32_t)latest;
}

void cache_usage(struct cache_usage *usage) {
    *usage = (struct cache_usage){
        .used_bytes = pool_aside_bytes(),
        .page_size = arena.page_size,
        .resident_bytes = arena_resident_bytes(),
        .pooled_pages = pool_page_count(),
        .table_bytes = assoc_bytes(assoc_rows()),
        .table_slots = (uint64_t)assoc_rows() * stripes.count * BUCKET_SLOTS,
        .table_resizing = resize_in_progress(),
        .crawling = crawler_running(),
    };
    for (unsigned group = 1; group < STAT_GROUPS; group++)
        usage->groups[group].evicted_idle = idle_of_last_eviction(group);
    for (unsigned cls = 0; cls < slabs.class_count; cls++) {
        struct class_usage used = slabs_usage(cls);
        unsigned group = slabs.group[cls];
        usage->used_bytes += (used.chunks - used.free_chunks) * slabs.chunk_size[cls];
        usage->groups[group].chunk_size = slabs.chunk_size[cls];
        usage->groups[group].pages += used.pages;
        usage->groups[group].chunks += used.chunks;
        usage->groups[group].free_chunks += used.free_chunks;
    }
}

void cache_reset_stats(void) {
    reserve_reset_stats();
    sizing_reset();
}

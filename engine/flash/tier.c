#include "engine/flash/tier.h"

#include <stdlib.h>
#include <sys/eventfd.h>

#include "base/log.h"
#include "engine/flash/lookup.h"
#include "engine/flash/reclaim.h"
#include "engine/flash/state.h"
#include "engine/flash/upkeep.h"

/* Reads in flight, for all threads together. By default Linux allows 65,536 for all processes. */
#define READS_IN_ALL 4096
#define READS_PER_THREAD_MIN 4

bool cache_check_flash(const struct settings *next, struct buf *why) {
    if (next->ext_path && next->udpport != 0) {
        buf_put(why, STR("-U: a request over UDP cannot wait for the disk, so it cannot be used "
                         "with ext_path"));
        return false;
    }
    return !next->ext_path || device_check(next->ext_path, why);
}

/* Clients */

static void wake_reader(struct fetch_set *reads) {
    struct cache_client *client = CONTAINER_OF(reads, struct cache_client, flash.reads);
    if (client->waker)
        wake(client->waker);
}

static void signal_waiting_threads(void) {
    for (unsigned i = 0; i < contexts.count; i++) {
        struct flash_thread *thread = &flash_tier.threads[i];
        if (atomic_exchange(&thread->wants_buffer, false))
            eventfd_write(thread->fetcher.queue.signal, 1);
    }
}

static void stop_waiting_to_write(struct flash_thread *thread, struct flash_client *client) {
    if (client->waits_to_write)
        list_remove(&thread->writers, &client->link);
    client->waits_to_write = false;
}

int cache_disk_attach(struct cache_ctx *ctx, void (*schedule)(void *context), void *context) {
    if (!ctx->flash)
        return -1;
    ctx->flash->fetcher.hooks = (struct fetcher_hooks){wake_reader, schedule, context};
    return ctx->flash->fetcher.queue.signal;
}

size_t cache_disk_submit(struct cache_ctx *ctx) {
    fetcher_submit(&ctx->flash->fetcher);
    return load_relaxed(&ctx->flash->fetcher.held);
}

void cache_disk_collect(struct cache_ctx *ctx) {
    struct flash_thread *thread = ctx->flash;
    fetcher_collect(&thread->fetcher);
    if (thread->wants_buffer)
        return;
    LIST_EACH (struct cache_client, client, &thread->writers, flash.link) {
        stop_waiting_to_write(thread, &client->flash);
        wake(client->waker);
    }
}

void cache_read_ahead(struct cache_ctx *ctx, const struct cache_key *const *keys, size_t count) {
    struct fetch_set *reads = &ctx->client->flash.reads;
    bool room = reads->awaited != NULL;
    for (size_t i = 0; i < count && room; i++)
        index_prefetch(keys[i]->hash);
    for (size_t i = 0; i < count && room; i++) {
        struct stripe *stripe = stripe_for(keys[i]->hash);
        stripe_lock(stripe);
        const struct flash_entry *flashed = index_find(stripe, keys[i]->hash);
        if (flashed && !flash_entry_has_expired(flashed, ctx->now))
            room = fetcher_ask_ahead(&ctx->flash->fetcher, reads,
                                     flash_request(flashed, reads->awaited->wants_value));
        stripe_unlock(stripe);
    }
}

void cache_client_pause(struct cache_ctx *ctx, struct cache_client *client) {
    if (client->wait.reason == WAIT_INPUT)
        fetcher_forget(&ctx->flash->fetcher, &client->flash.reads);
    else
        fetcher_resume(&ctx->flash->fetcher, &client->flash.reads);
}

void flash_forget_client(struct cache_ctx *ctx, struct cache_client *client) {
    stat_add(&ctx->stats, get_aborted_extstore, client->flash.reads.awaited != NULL);
    fetcher_forget(&ctx->flash->fetcher, &client->flash.reads);
    stop_waiting_to_write(ctx->flash, &client->flash);
}

/* Reports */

struct cache_flash_usage cache_flash_usage(void) {
    struct cache_flash_usage usage = {0};
    if (!flash_tier.threads)
        return usage;
    struct appender_totals totals = appender_totals();
    usage.page_size = device.page_size;
    usage.pages = device.page_count;
    usage.index_bytes = index_bytes();
    usage.index_percent = index_percent_of_limit();
    usage.queued = totals.buffers_queued;
    usage.page_allocs = totals.pages_opened;
    usage.io_errors = device_failures();
    for (unsigned i = 0; i < contexts.count; i++)
        usage.queued += load_relaxed(&flash_tier.threads[i].fetcher.active);
    for (const struct flash_page *page = flash_pages; page < flash_pages + usage.pages; page++) {
        uint64_t live = page->live_bytes;
        usage.items += page->live_items;
        usage.bytes += live;
        usage.free_pages += page->state == PAGE_FREE;
        if (page->state == PAGE_FULL)
            usage.fragmented_bytes += device.page_size - MIN(live, device.page_size);
    }
    return usage;
}

bool cache_flash_page(uint32_t number, struct cache_flash_page *page) {
    if (number >= device.page_count)
        return false;
    *page = (struct cache_flash_page){flash_pages[number].sequence, flash_pages[number].live_bytes};
    return true;
}

const char *flash_verify(void) {
    if (!flash_tier.threads)
        return NULL;
    if (!reclaim_stop())
        return "reclaim does not stop";
    const char *fault = index_verify();
    return reclaim_start() ? fault : "reclaim does not start again";
}

/* Opening and closing */

static void set_aside(size_t index_size) {
    flash_tier.memory = index_size + appender_memory();
    pool_set_aside(ASIDE_FLASH, flash_tier.memory);
}

static bool open_threads(void) {
    size_t size = contexts.count * sizeof *flash_tier.threads;
    flash_tier.threads = aligned_alloc(_Alignof(struct flash_thread), size);
    if (!flash_tier.threads)
        return log_failure("out of memory");
    memset(flash_tier.threads, 0, size);
    unsigned depth = CLAMP(READS_IN_ALL / contexts.count, READS_PER_THREAD_MIN, AIO_DEPTH_MAX);
    for (unsigned i = 0; i < contexts.count; i++) {
        struct cache_ctx *ctx = &contexts.all[i];
        ctx->flash = &flash_tier.threads[i];
        if (!fetcher_open(&ctx->flash->fetcher, depth, &ctx->stats))
            return log_failure("cannot set up asynchronous reads for the flash tier: %m "
                               "(see the limit fs.aio-max-nr)");
    }
    return true;
}

bool flash_open(void) {
    flash_tier.tick_zero_ms = expiry_to_wall_ms(0);
    reclaim_init(&contexts.all[contexts.count - 1]);
    if (!open_threads() || !device_open(settings.ext_path))
        return false;
    if (!aio_start_helper() ||
        !appender_start((struct appender_hooks){reclaim_wake, signal_waiting_threads}))
        return false;
    if (!pages_init() || !index_init(set_aside))
        return log_failure("cannot set up the flash tier: %m");
    flash_upkeep_init();
    return reclaim_start();
}

bool flash_close(void) {
    if (!flash_tier.threads)
        return true;
    if (!reclaim_stop() || !appender_stop() || !aio_stop_helper())
        return false;
    for (unsigned i = 0; i < contexts.count && contexts.all[i].flash; i++)
        fetcher_close(&contexts.all[i].flash->fetcher);
    index_destroy();
    pages_destroy();
    device_close();
    free(flash_tier.threads);
    memset(&flash_tier, 0, sizeof flash_tier);
    return true;
}

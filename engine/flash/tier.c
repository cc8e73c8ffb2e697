#include "engine/flash/tier.h"

#include <stdlib.h>
#include <sys/eventfd.h>

#include "base/log.h"
#include "engine/events.h"
#include "engine/flash/demote.h"
#include "engine/flash/lookup.h"
#include "engine/flash/reclaim.h"
#include "engine/flash/state.h"
#include "engine/walk.h"

/* The system allows 65,536 reads in flight by default, for all processes together. */
#define READS_IN_ALL 4096
#define READS_PER_THREAD_MIN 4
/* Small items are passed over while those that could go to flash fill this fraction of the RAM. */
#define LARGE_SHARE 4

#define REVIEW_MS 100
/* Searches for idle items look at no more than this many a millisecond, on average. */
#define ITEMS_PER_MS 2000
#define SEARCHES_PER_AGE 8
#define AGE_NEVER UINT32_MAX

/* For the thread that does the upkeep. */
static struct {
    uint64_t review_at_ms;
    struct cache_cursor cursor; /* of the search for idle items */
    bool searching;
    uint64_t began_ms, items_seen; /* of that search, or of the last */
} upkeep;

bool cache_check_flash(const struct settings *next, struct buf *why) {
    if (next->ext_path && next->udpport != 0) {
        buf_put(why, STR("-U: a request over UDP cannot wait for the disk, so it cannot be used "
                         "with ext_path"));
        return false;
    }
    return !next->ext_path || device_check(next->ext_path, why);
}

/* Memory */

static void set_aside(size_t index_size) {
    flash_tier.memory = index_size + appender_memory();
    slabs_set_aside(ASIDE_FLASH, flash_tier.memory);
}

/* The index may take three quarters of -m, if that leaves room for the reserves and for the largest
 * item. cache_limit_min() allows for two such items, but here one and a quarter are enough. */
static void limit_index(void) {
    size_t limit = (size_t)settings.maxbytes;
    size_t others = appender_memory() + cache_limit_min() - (size_t)settings.item_size_max / 4 * 3;
    index_set_limit(MIN(limit / 4 * 3, limit - MIN(limit, others)));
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

/* Upkeep */

/* Decides whether eviction should pass over small items, for large ones that flash will take. It
 * also should while RAM is mostly empty, since large ones may fill it before the next review. */
static void review_ram(void) {
    struct stat_totals totals;
    stats_sum(&totals);
    uint64_t all = totals.groups[0][GROUP_COUNTER_bytes], large = 0;
    for (unsigned group = item_group((size_t)settings.ext_item_size); group < STAT_GROUPS; group++)
        large += totals.groups[group][GROUP_COUNTER_bytes];
    bool flash_has_room = !reclaim_is_evicting() && index_percent_of_limit() < 100;
    flash_tier.prefers_large =
        flash_has_room && (large >= all / LARGE_SHARE || all < policy.memory / LARGE_SHARE);
}

static void demote_if_idle(void *context, struct entry *entry) {
    struct cache_ctx *ctx = entry->ctx;
    upkeep.items_seen++;
    if (!flash_is_busy(ctx) && item_fate(ctx, entry->stripe, entry->item) == LOOKUP_FOUND &&
        seconds_since(ctx, item_meta(entry->item).accessed) >= settings.ext_item_age)
        *(bool *)context |= flash_demote(entry) == DEMOTION_PUT_OFF;
}

static bool search_is_due(const struct cache_ctx *ctx) {
    uint64_t age_ms = (uint64_t)settings.ext_item_age * 1000;
    uint64_t period_ms = MAX(upkeep.items_seen / ITEMS_PER_MS, age_ms / SEARCHES_PER_AGE);
    return ctx->now_ms >= upkeep.began_ms + period_ms;
}

/* For ext_item_age. A slice is repeated until none of its items has been put off. */
static bool demote_idle_items(struct cache_ctx *ctx) {
    if (settings.ext_item_age == AGE_NEVER || !(upkeep.searching || search_is_due(ctx)))
        return false;
    if (!upkeep.searching) {
        upkeep.searching = true;
        upkeep.began_ms = ctx->now_ms;
        upkeep.items_seen = 0;
    }
    struct cache_cursor cursor = upkeep.cursor;
    bool put_off = false;
    flash_clear_busy(ctx);
    walk_slice(ctx, &cursor, demote_if_idle, &put_off);
    flash_finish_demotion(ctx);
    if (flash_is_busy(ctx))
        flash_nap(ctx);
    if (!put_off)
        upkeep.cursor = cursor;
    if (upkeep.cursor.stripe < stripes.count)
        return true;
    upkeep.cursor = (struct cache_cursor){0};
    upkeep.searching = false;
    return false;
}

bool flash_upkeep(struct cache_ctx *ctx) {
    if (ctx->now_ms >= upkeep.review_at_ms) {
        upkeep.review_at_ms = ctx->now_ms + REVIEW_MS;
        appender_tick();
        limit_index();
        review_ram();
    }
    return demote_idle_items(ctx);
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
    reclaim_stop();
    const char *fault = index_verify();
    return reclaim_start() ? fault : "reclaim does not start again";
}

/* Opening and closing */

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
    memset(&upkeep, 0, sizeof upkeep);
    flash_tier.tick_zero_ms = expiry_to_wall_ms(0);
    reclaim_init(&contexts.all[contexts.count - 1]);
    if (!open_threads() || !device_open(settings.ext_path))
        return false;
    if (!pages_init() || !aio_start_helper() ||
        !appender_start((struct appender_hooks){reclaim_wake, signal_waiting_threads}) ||
        !index_init(set_aside))
        return log_failure("cannot set up the flash tier: %m");
    limit_index();
    review_ram();
    return reclaim_start();
}

void flash_close(void) {
    if (!flash_tier.threads)
        return;
    reclaim_stop();
    appender_stop();
    aio_stop_helper();
    for (unsigned i = 0; i < contexts.count && contexts.all[i].flash; i++)
        fetcher_close(&contexts.all[i].flash->fetcher);
    index_destroy();
    pages_destroy();
    device_close();
    free(flash_tier.threads);
    memset(&flash_tier, 0, sizeof flash_tier);
}

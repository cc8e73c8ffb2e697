#include "engine/flash/upkeep.h"

#include "base/settings.h"
#include "engine/flash/demote.h"
#include "engine/flash/reclaim.h"
#include "engine/flash/state.h"
#include "engine/walk.h"

/* Small items are passed over while those that could go to flash fill 1/LARGE_SHARE of the RAM. */
#define LARGE_SHARE 4

#define REVIEW_MS 100
/* Searches for idle items look at no more than this many a millisecond, on average. */
#define ITEMS_PER_MS 2000
/* An item moves at most 1/SEARCHES_PER_AGE of ext_item_age late, if that pace allows. */
#define SEARCHES_PER_AGE 8
#define AGE_NEVER UINT32_MAX

static struct {
    uint64_t review_at_ms;
    struct cache_cursor cursor; /* of the search for idle items */
    bool searching;
    uint64_t began_ms, items_seen; /* of that search, or of the last */
} upkeep;

/* The index may take three quarters of -m, if that leaves room for the reserves and for the largest
 * item. cache_limit_min() allows for two such items, but here one and a quarter are enough. */
static void limit_index(void) {
    size_t limit = (size_t)settings.maxbytes;
    size_t others = appender_memory() + cache_limit_min() - (size_t)settings.item_size_max / 4 * 3;
    index_set_limit(MIN(limit / 4 * 3, limit - MIN(limit, others)));
}

/* The bytes of the items in RAM that are in this size group or a higher one. */
static uint64_t bytes_from_group(const struct stat_totals *totals, unsigned first) {
    uint64_t bytes = 0;
    for (unsigned group = first; group < STAT_GROUPS; group++)
        bytes += totals->groups[group][GROUP_COUNTER_bytes];
    return bytes;
}

/* Decides whether eviction should pass over small items, for large ones that flash will take. It
 * also should while RAM is mostly empty, since large ones may fill it before the next review. */
static void review_ram(void) {
    struct stat_totals totals;
    stats_sum(&totals);
    uint64_t all = totals.groups[0][GROUP_COUNTER_bytes];
    uint64_t large = bytes_from_group(&totals, item_group((size_t)settings.ext_item_size));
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

/* A search competes with the workers for a core, so none begins if every item in RAM is too small
 * for flash. */
static bool ram_may_have_candidates(void) {
    struct stat_totals totals;
    stats_sum(&totals);
    return bytes_from_group(&totals, item_group(flash_smallest_item())) > 0;
}

static bool search_is_due(const struct cache_ctx *ctx) {
    uint64_t age_ms = (uint64_t)settings.ext_item_age * 1000;
    uint64_t period_ms = MAX(upkeep.items_seen / ITEMS_PER_MS, age_ms / SEARCHES_PER_AGE);
    return ctx->now_ms >= upkeep.began_ms + period_ms && ram_may_have_candidates();
}

/* One step of the search for idle items. If flash was too busy to take an item, the next step goes
 * over the same slice of the table again. */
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

void flash_upkeep_init(void) {
    memset(&upkeep, 0, sizeof upkeep);
    limit_index();
    review_ram();
}

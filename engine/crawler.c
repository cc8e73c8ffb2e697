#include "engine/crawler.h"

#include "engine/page_expiry.h"
#include "engine/scan.h"
#include "engine/walk.h"

/* The allowance (see crawler.h) is counted in cache lines that the crawler may read. */
#define ALLOWANCE_PER_TICK (1000000 / TICKS_PER_SECOND)
#define ALLOWANCE_PER_FREED_LINE 64
#define ALLOWANCE_MAX 4000000
#define NOTES_PER_STEP 4096
#define PREFETCH_AHEAD 8

#define NO_WORK UINT32_MAX

/* The lock guards the claiming of work, not the work. No other lock is taken under it. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
    int64_t allowance;
    uint64_t paid_until;   /* the tick up to which the allowance has been refilled */
    uint64_t pass_horizon; /* the last pass took what had expired by this tick */
    uint32_t next_page;
    uint32_t next_stripe;
    uint64_t flushed_at;
    _Atomic uint64_t idle_through; /* there is no work for CRAWL_FOR_ROOM until after this tick */
} crawl;

void crawler_init(void) {
    memset(&crawl, 0, sizeof crawl);
    crawl.allowance = ALLOWANCE_MAX;
    crawl.next_page = crawl.next_stripe = NO_WORK;
}

void crawler_note_flush(uint64_t now) {
    pthread_mutex_lock(&lock);
    if (crawl.next_stripe == NO_WORK)
        crawl.flushed_at = now;
    crawl.next_stripe = 0;
    crawl.idle_through = 0;
    pthread_mutex_unlock(&lock);
}

void cache_crawl(void) {
    pthread_mutex_lock(&lock);
    crawl.allowance = ALLOWANCE_MAX;
    crawl.next_page = 0;
    crawl.pass_horizon = UINT64_MAX;
    crawl.idle_through = 0;
    pthread_mutex_unlock(&lock);
}

bool crawler_running(void) {
    pthread_mutex_lock(&lock);
    bool running = crawl.next_page != NO_WORK || crawl.next_stripe != NO_WORK;
    pthread_mutex_unlock(&lock);
    return running;
}

/* Doing the work */

struct clearing {
    struct scan scan; /* first, so that the callback can get from it to the count */
    int64_t freed;
};

static void reclaim_expired(struct scan *scan, struct entry *entry, const void *chunk) {
    uint64_t expires = item_expires(entry->item);
    if (entry_reclaim(entry, true))
        ((struct clearing *)scan)->freed++;
    else
        page_expiry_note(chunk, expires);
}

/* Frees the page's items that have expired by the tick `horizon`. Returns the change to the
 * allowance, which is negative if it read much and freed little. */
UNLOCKED_HINT static int64_t clear_page(struct cache_ctx *ctx, uint32_t number, uint64_t horizon) {
    page_expiry_clear(number);
    struct page_view page = slabs_view(number);
    if (page.chunk_count == 0 || page.cls >= slabs.first_piece_class)
        return 0;
    struct clearing clearing = {.scan = {.ctx = ctx, .confirmed = reclaim_expired}};
    size_t size = slabs.chunk_size[page.cls];
    uint64_t earliest = UINT64_MAX;
    for (size_t i = 0; i < page.chunk_count; i++) {
        const struct item *item = (const struct item *)(page.start + i * size);
        __builtin_prefetch((const char *)item + PREFETCH_AHEAD * MAX(size, CACHE_LINE));
        uint64_t expires = item->kind == CHUNK_LINKED ? item_expires(item) : NEVER;
        if (has_expired(expires, horizon))
            scan_suspect(&clearing.scan, item, item);
        else if (expires != NEVER)
            earliest = MIN(earliest, expires);
    }
    scan_finish(&clearing.scan);
    page_expiry_note(page.start, earliest == UINT64_MAX ? NEVER : earliest);
    stat_add(&ctx->stats, crawler_items_checked, page.chunk_count);
    return (clearing.freed * ALLOWANCE_PER_FREED_LINE - page.chunk_count) *
           (int64_t)MIN(size, CACHE_LINE) / CACHE_LINE;
}

static void reclaim_flushed(void *context, struct entry *entry) {
    (void)context;
    stat_inc(&entry->ctx->stats, crawler_items_checked);
    entry_reclaim(entry, true);
}

static void clear_stripe(struct cache_ctx *ctx, uint32_t stripe) {
    struct cache_cursor cursor = {.stripe = stripe};
    while (cursor.stripe == stripe)
        walk_slice(ctx, &cursor, reclaim_flushed, NULL);
}

/* Claiming it, under the lock */

static uint32_t claim_stripe(uint64_t horizon) {
    uint32_t stripe = crawl.next_stripe;
    if (stripe == NO_WORK || crawl.flushed_at > horizon)
        return NO_WORK;
    crawl.next_stripe = stripe + 1 < stripes.count ? stripe + 1 : NO_WORK;
    return stripe;
}

/* Whether a pass over the pages is under way, or may begin. */
static bool pass_goes_on(struct cache_ctx *ctx, uint64_t horizon, enum crawl_urgency urgency) {
    if (ctx->now > crawl.paid_until) {
        uint64_t ticks = MIN(ctx->now - crawl.paid_until, ALLOWANCE_MAX / ALLOWANCE_PER_TICK);
        crawl.allowance += (int64_t)ticks * ALLOWANCE_PER_TICK;
        crawl.paid_until = ctx->now;
    }
    crawl.allowance = MIN(crawl.allowance, ALLOWANCE_MAX);
    if (crawl.allowance <= 0 && urgency != CRAWL_AT_ANY_COST)
        return false;
    if (crawl.next_page == NO_WORK && horizon > crawl.pass_horizon) {
        crawl.next_page = 0;
        crawl.pass_horizon = horizon;
        stat_inc(&ctx->stats, lru_crawler_starts);
    }
    /* A pass that cache_crawl() asked for takes everything that is dead by now. */
    crawl.pass_horizon = MIN(crawl.pass_horizon, MAX(ctx->now, crawl.paid_until));
    return crawl.next_page != NO_WORK;
}

static uint32_t claim_page(void) {
    uint32_t count = arena_page_count();
    uint32_t end = MIN(count, crawl.next_page + NOTES_PER_STEP);
    uint32_t page = crawl.next_page;
    while (page < end && !has_expired(page_expiry_of(page), crawl.pass_horizon))
        page++;
    crawl.allowance -= (page - crawl.next_page) / (CACHE_LINE / sizeof(uint64_t));
    crawl.next_page = page + (page < end);
    if (crawl.next_page >= count)
        crawl.next_page = NO_WORK;
    return page < end ? page : NO_WORK;
}

bool crawler_step(struct cache_ctx *ctx, enum crawl_urgency urgency) {
    if (urgency == CRAWL_FOR_ROOM && ctx->now <= load_relaxed(&crawl.idle_through))
        return false;
    uint64_t horizon = ctx->now - (urgency == CRAWL_AT_LEISURE ? TICKS_PER_SECOND : 0);

    pthread_mutex_lock(&lock);
    uint32_t stripe = claim_stripe(horizon);
    bool in_pass = stripe == NO_WORK && pass_goes_on(ctx, horizon, urgency);
    uint32_t page = in_pass ? claim_page() : NO_WORK;
    horizon = MAX(horizon, crawl.pass_horizon);
    if (stripe == NO_WORK && !in_pass && urgency == CRAWL_FOR_ROOM)
        crawl.idle_through = ctx->now;
    pthread_mutex_unlock(&lock);

    if (stripe != NO_WORK)
        clear_stripe(ctx, stripe);
    if (page != NO_WORK) {
        int64_t earned = clear_page(ctx, page, horizon);
        pthread_mutex_lock(&lock);
        crawl.allowance += earned;
        pthread_mutex_unlock(&lock);
    }
    return stripe != NO_WORK || in_pass;
}

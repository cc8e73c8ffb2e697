#include "engine/flash/reclaim.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/real_time.h"
#include "base/settings.h"
#include "engine/compress/dictionary.h"
#include "engine/events.h"
#include "engine/flash/disk_thread.h"
#include "engine/flash/rescue.h"

/* A sweep reads the whole index. It empties 1/SWEEPS_PER_TURNOVER of the pages at once, so that its
 * cost for each item is the same with any size of flash. */
#define SWEEPS_PER_TURNOVER 128
#define VICTIMS_MAX 512

/* Bytes that may be rescued for each 100 that are new. It is under 100 because a record is a little
 * larger than what the client stored. */
#define CREDIT_PERCENT 94
/* Unspent credit is capped at 1/CREDIT_SHARE of the flash. */
#define CREDIT_SHARE 8

#define TICK_NS 250000000
/* Sweeps for expired entries take at most one part in this many of the time. */
#define TIDY_REST_FACTOR 50

/* Guards `wanted` and `working`. No other lock is taken under it. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static struct {
    struct disk_thread thread;
    pthread_cond_t woken, rested;
    bool wanted, working;
    _Atomic bool cooling;  /* the next sweep is to set every entry's `heat` back to 0 */
    _Atomic bool evicting; /* the last victim was evicted, not compacted */
    _Atomic size_t bytes_hit;

    /* For the thread alone. */
    struct cache_ctx *ctx;
    int64_t credit;          /* bytes that it may still copy */
    uint64_t credited_bytes; /* new bytes that have been turned into credit */
    uint64_t tidy_again_ms;
    uint32_t flush_epoch;
} reclaim;

/* Choosing victims */

enum fate {
    FATE_NONE,
    FATE_COMPACT, /* rescue its items */
    FATE_EVICT,   /* rescue those that have been hit, as far as `allowance` goes */
};

struct verdict {
    enum fate fate;
    uint64_t allowance; /* how many more bytes may be rescued from it */
    uint64_t sequence;  /* the page's, when it was chosen */
};

struct plan {
    struct verdict *victims; /* one for each page */
    struct buf rescues;      /* an array of struct rescue */
};

static uint32_t pages_per_sweep(void) {
    return CLAMP(device.page_count / SWEEPS_PER_TURNOVER, 1, VICTIMS_MAX);
}

static void earn_credit(void) {
    uint64_t written = appender_totals().new_bytes;
    int64_t most = (int64_t)(howmany(device.page_count, CREDIT_SHARE) * device.page_size);
    reclaim.credit += (int64_t)((written - reclaim.credited_bytes) * CREDIT_PERCENT / 100);
    reclaim.credit = MIN(reclaim.credit, most);
    reclaim.credited_bytes = written;
}

/* The unusable end of a page counts as taken. Compacting would not win it back, because the copies
 * would leave the same gap at the end of their new page. */
static uint64_t bytes_taken(const struct flash_page *page) {
    return page->live_bytes + page->unusable;
}

struct candidates {
    uint32_t emptiest, oldest;
};

/* Finds the emptiest and the oldest page that are not victims yet. It passes over pages that the
 * disk had no room for (see pages_rest_from()), since those could not be written again. */
static struct candidates find_candidates(const struct plan *plan) {
    uint64_t now = clock_ms();
    struct candidates best = {NO_PAGE, NO_PAGE};
    for (uint32_t number = 0; number < device.page_count; number++) {
        const struct flash_page *page = &flash_pages[number];
        if (plan->victims[number].fate != FATE_NONE || !page_is_settled(page) ||
            page->rests_until_ms > now)
            continue;
        if (best.emptiest == NO_PAGE ||
            bytes_taken(page) < bytes_taken(&flash_pages[best.emptiest]))
            best.emptiest = number;
        if (best.oldest == NO_PAGE || page->sequence < flash_pages[best.oldest].sequence)
            best.oldest = number;
    }
    return best;
}

static bool is_worth_compacting(const struct flash_page *page, int64_t credit) {
    /* A page that is all but full would free no room, whatever the setting says. */
    uint64_t percent = MIN((uint64_t)settings.ext_max_frag, 95);
    return appender_spare_pages() > 0 && bytes_taken(page) * 100 < device.page_size * percent &&
           ((int64_t)page->live_bytes <= credit || !settings.evictions);
}

static bool choose_victims(struct plan *plan, bool may_evict) {
    int64_t credit = reclaim.credit;
    uint32_t count = 0;
    for (; count < pages_per_sweep(); count++) {
        struct candidates best = find_candidates(plan);
        if (best.emptiest == NO_PAGE)
            break;
        uint32_t number = best.emptiest;
        struct verdict victim = {.fate = FATE_COMPACT, .allowance = flash_pages[number].live_bytes};
        if (!is_worth_compacting(&flash_pages[number], credit)) {
            if (!may_evict)
                break;
            number = best.oldest;
            victim = (struct verdict){.fate = FATE_EVICT,
                                      .allowance = MIN((uint64_t)credit, device.page_size / 2)};
            stat_inc(&reclaim.ctx->stats, extstore_page_evictions);
        }
        credit -= (int64_t)victim.allowance;
        victim.sequence = flash_pages[number].sequence;
        plan->victims[number] = victim;
        reclaim.evicting = victim.fate == FATE_EVICT;
    }
    return count > 0;
}

/* Emptying them */

static void count_eviction(size_t size) {
    stat_inc(&reclaim.ctx->stats, extstore_objects_evicted);
    stat_add(&reclaim.ctx->stats, extstore_bytes_evicted, size);
}

/* An index_filter. An entry on a victim page is either listed for rescue, or dropped. */
static bool list_or_drop(void *context, const struct stripe *stripe, struct flash_entry *entry) {
    struct plan *plan = context;
    struct verdict *victim = &plan->victims[device_page_of(flash_entry_address(entry))];
    if (victim->fate == FATE_NONE)
        return true;
    size_t size = flash_entry_size(entry);
    bool deserves = entry->wanted || (victim->fate == FATE_COMPACT && !settings.ext_drop_unread);
    if (deserves && size <= victim->allowance &&
        buf_reserve(&plan->rescues, sizeof(struct rescue))) {
        struct rescue rescue = {.hash = flash_entry_hash(stripe, entry),
                                .address = flash_entry_address(entry),
                                .size = (uint32_t)size,
                                .second_chance = victim->fate == FATE_EVICT};
        buf_put(&plan->rescues, (struct str){(const char *)&rescue, sizeof rescue});
        victim->allowance -= size;
        return true;
    }
    stat_add(&reclaim.ctx->stats, extstore_compact_skipped, victim->fate == FATE_COMPACT);
    count_eviction(size);
    return false;
}

/* Sweeps every stripe, or with no filter only those that may have something dead. */
static void sweep(index_filter *keep, void *context) {
    uint64_t now = clock_ms() / TICK_MS;
    for (struct stripe *stripe = stripes.all; stripe < stripes.all + stripes.count; stripe++) {
        stripe_lock(stripe);
        if (keep || index_may_have_expired(stripe, now))
            index_sweep(stripe, now, keep, context);
        stripe_unlock(stripe);
    }
}

static void free_if_dead(struct flash_page *page) {
    if (!page_is_settled(page) || page->live_items > 0)
        return;
    for (uint64_t held = atomic_exchange(&page->dictionaries, 0); held != 0; held &= held - 1)
        dictionary_release(reclaim.ctx, (unsigned)__builtin_ctzll(held));
    page_free(page);
    stat_inc(&reclaim.ctx->stats, extstore_page_reclaims);
    appender_page_freed();
}

static void free_dead_pages(void) {
    for (uint32_t number = 0; number < device.page_count; number++)
        free_if_dead(&flash_pages[number]);
}

static int compare_addresses(const void *a, const void *b) {
    uint64_t left = ((const struct rescue *)a)->address,
             right = ((const struct rescue *)b)->address;
    return (left > right) - (left < right);
}

/* Each page is freed as soon as it is empty, so one spare page is room enough for all of them.
 * That can happen before its last rescue, if clients remove the rest of its items. New records may
 * then lie at the same addresses, so its remaining rescues must be skipped. */
static void rescue_all(const struct plan *plan) {
    struct rescue *rescues = (struct rescue *)plan->rescues.data;
    size_t count = plan->rescues.len / sizeof *rescues;
    qsort(rescues, count, sizeof *rescues, compare_addresses);
    for (size_t done = 0; done < count && !reclaim.thread.stopping;) {
        struct flash_page *page = page_at(rescues[done].address);
        if (page->sequence != plan->victims[page - flash_pages].sequence) {
            done++;
            continue;
        }
        uint64_t copied = 0;
        done += rescue_some(rescues + done, count - done, reclaim.ctx, &copied);
        reclaim.credit -= MIN((int64_t)copied, reclaim.credit);
        free_if_dead(page);
    }
}

static void announce(const struct plan *plan, enum cache_event_kind kind) {
    for (uint32_t number = 0; events_wanted(kind) && number < device.page_count; number++) {
        if (plan->victims[number].fate == FATE_COMPACT)
            events_note(reclaim.ctx, NULL,
                        (struct cache_event){.kind = kind, .key = STR(""), .flash_page = number});
    }
    events_deliver(reclaim.ctx);
}

static void empty_victims(struct plan *plan) {
    announce(plan, EVENT_COMPACT_START);
    sweep(list_or_drop, plan);
    free_dead_pages();
    if (plan->rescues.len > 0)
        rescue_all(plan);
    announce(plan, EVENT_COMPACT_END);
}

/* Returns whether it found anything to do. */
static bool reclaim_pages(void) {
    free_dead_pages();
    uint32_t available = pages_available();
    bool short_of_pages = available < appender_spare_pages() + pages_per_sweep();
    if (available > appender_spare_pages() + 2 * pages_per_sweep())
        reclaim.evicting = false;
    if (!short_of_pages && available >= settings.ext_compact_under)
        return false;
    earn_credit();
    struct plan plan = {.victims = calloc(device.page_count, sizeof *plan.victims)};
    bool found = plan.victims && choose_victims(&plan, short_of_pages && settings.evictions);
    if (found)
        empty_victims(&plan);
    buf_free(&plan.rescues);
    free(plan.victims);
    return found;
}

/* Tidying the index */

static bool cool(void *context, const struct stripe *stripe, struct flash_entry *entry) {
    (void)context;
    (void)stripe;
    entry->heat = 0;
    return true;
}

static void tidy_index(void) {
    uint64_t began = clock_ms();
    uint32_t flush_epoch = stripes.flush_epoch;
    if (began < reclaim.tidy_again_ms && flush_epoch == reclaim.flush_epoch && !reclaim.cooling &&
        !index_is_over_limit())
        return;
    reclaim.flush_epoch = flush_epoch;
    sweep(atomic_exchange(&reclaim.cooling, false) ? cool : NULL, NULL);
    index_trim(count_eviction);
    reclaim.tidy_again_ms = began + MAX((clock_ms() - began) * TIDY_REST_FACTOR, 1000);
}

/* The thread */

static void await_work(void) {
    struct timespec deadline = timespec_of(real_time_ns() + TICK_NS);
    pthread_mutex_lock(&lock);
    reclaim.working = false;
    pthread_cond_broadcast(&reclaim.rested);
    if (!reclaim.wanted && !reclaim.thread.stopping)
        pthread_cond_timedwait(&reclaim.woken, &lock, &deadline);
    reclaim.wanted = false;
    reclaim.working = true;
    pthread_mutex_unlock(&lock);
}

static void *run_reclaim(void *unused) {
    while (!reclaim.thread.stopping) {
        tidy_index();
        if (!reclaim_pages())
            await_work();
    }
    return unused;
}

void reclaim_wake(void) {
    pthread_mutex_lock(&lock);
    reclaim.wanted = true;
    pthread_cond_signal(&reclaim.woken);
    pthread_mutex_unlock(&lock);
}

void reclaim_note_hits(size_t bytes) {
    if (atomic_fetch_add(&reclaim.bytes_hit, bytes) < load_relaxed(&policy.memory))
        return;
    reclaim.bytes_hit = 0;
    reclaim.cooling = true;
    reclaim_wake();
}

void reclaim_settle(void) {
    reclaim_wake();
    pthread_mutex_lock(&lock);
    while (reclaim.wanted || reclaim.working)
        pthread_cond_wait(&reclaim.rested, &lock);
    pthread_mutex_unlock(&lock);
}

bool reclaim_is_evicting(void) {
    return reclaim.evicting;
}

void reclaim_init(struct cache_ctx *ctx) {
    pthread_condattr_t monotonic;
    memset(&reclaim, 0, sizeof reclaim);
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&reclaim.woken, &monotonic);
    pthread_cond_init(&reclaim.rested, NULL);
    reclaim.ctx = ctx;
}

bool reclaim_start(void) {
    return disk_thread_start(&reclaim.thread, "mc-flash-tidy", run_reclaim);
}

bool reclaim_stop(void) {
    return disk_thread_stop(&reclaim.thread, &lock, &reclaim.woken);
}

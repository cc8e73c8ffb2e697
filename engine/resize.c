#include "engine/resize.h"

#include <math.h>

#include "base/settings.h"
#include "engine/evict.h"
#include "engine/flash/state.h"
#include "engine/loans.h"
#include "engine/reserve.h"
#include "engine/sizing.h"

/* Beyond a slot for each item, the table gets GHOST_SHARE of the memory for spare slots. These hold
 * ghosts, and keep keys from overflowing. But items always fill between LOAD_MIN and LOAD_MAX of
 * the slots. */
#define LOAD_MIN 0.4
#define LOAD_MAX 0.85
#define GHOST_SHARE 0.0125
/* The table is left alone while it is within this factor of the size that it should have. */
#define TOLERANCE 1.04
#define GROWTH_MIN 1.125
/* A table that is only a little too large shrinks once it has not grown for this long. The number
 * of items often swings, and a table that followed it would be rebuilt all the time. */
#define SETTLE_TICKS (30 * TICKS_PER_SECOND)
/* Each shrink rebuilds the whole table, so the next small one waits this many times as long as the
 * last one took. Otherwise, while items grow larger, one would follow another. */
#define SHRINK_PAUSE_FACTOR 8
#define SHRINK_RETRY_TICKS (60 * TICKS_PER_SECOND)

#define BUCKETS_PER_STEP 128
#define PAGES_PER_STEP 4
#define GENTLE_STEPS_PER_STEP 16
#define KEYS_PER_STEP 64

/* Lock order: this, then a stripe. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
    uint32_t awaited_rows; /* a size for which the pages have yet to make room, or 0 */
    uint32_t target_rows;
    uint32_t next_stripe; /* the stripes before it have target_rows */
    /* After the limit has been lowered: the size to which the table will shrink once eviction has
     * thinned it out, or 0. Only this size is taken from the pages' budget meanwhile. Taking the
     * present size would evict items that will fit in the end. */
    uint32_t promised_rows;
    uint64_t began_at;   /* the resize that is under way */
    uint64_t settled_at; /* no small shrink begins before this */
    /* A shrink stops short if one stripe is too full. Trying again at once would end the same way,
     * so the next waits for this time, or until the cache has fewer than so many items. */
    uint64_t shrink_again_at;
    double shrink_again_below; /* items */
    size_t grace;              /* bytes beyond the limit, for loans that began under a higher one */
    _Atomic bool busy;
    _Atomic uint32_t keys_per_plan; /* new keys after which a thread checks the table's size */
} resize;

/* The memory that a table of so many rows takes, with all that there is for each stripe. */
static size_t overhead(uint32_t rows) {
    return assoc_bytes(rows) +
           stripes.count * (sizeof(struct stripe) + sizeof *table.rows + SIZING_BYTES_PER_STRIPE);
}

static void set_aside(void) {
    uint32_t rows = resize.promised_rows ? resize.promised_rows : assoc_rows();
    pool_set_aside(ASIDE_TABLE, overhead(MAX(resize.awaited_rows, rows)));
}

/* Eviction cannot free memory that connections hold (engine/loans.h). If they hold more than their
 * share of a lowered limit, that much is allowed on top, or the cache would empty itself in
 * vain. */
static void apply_limit(void) {
    resize.grace = loans_excess();
    pool_set_limit((size_t)settings.maxbytes + resize.grace);
}

/* The limit, less what the flash tier takes of it. */
static size_t memory_for_items(void) {
    size_t limit = (size_t)settings.maxbytes;
    return limit - MIN(flash_tier.memory, limit - limit / 16);
}

/* Tells the policy how much memory it governs. It protects a share of that, and must find victims
 * in the rest. So when reserves hold more than a third of the limit, it is told that there is
 * less. */
static void tell_policy(void) {
    size_t limit = memory_for_items();
    size_t memory = MIN(limit, (limit - MIN(reserve_held_bytes(), limit - limit / 16)) * 3 / 2);
    if (memory != policy.memory)
        policy_set_memory(memory);
}

void resize_init(void) {
    memset(&resize, 0, sizeof resize);
    resize.target_rows = assoc_rows();
    resize.next_stripe = stripes.count;
    set_aside();
}

bool resize_in_progress(void) {
    return resize.busy;
}

/* Planning */

/* Keys spread unevenly, so the fullest stripe must fit too: four standard deviations above. */
static double slots_for(double items) {
    double ghosts = GHOST_SHARE * (double)memory_for_items() * BUCKET_SLOTS / sizeof(struct bucket);
    double per_stripe = items / stripes.count;
    double fullest_stripe = per_stripe + 4 * sqrt(per_stripe);
    return MAX(CLAMP(items + ghosts, items / LOAD_MAX, items / LOAD_MIN),
               fullest_stripe * stripes.count);
}

static uint32_t rows_for(double items) {
    return (uint32_t)MAX(ceil(slots_for(items) / stripes.count / BUCKET_SLOTS), 1);
}

/* How many items like the present ones the limit has room for. That depends on the table's size,
 * and the size on it, so it is found by iteration. */
static double capacity_in_items(double items) {
    size_t used =
        arena_resident_bytes() - MIN(arena_resident_bytes(), pool_page_count() * arena.page_size);
    double capacity = items;
    for (int round = 0; round < 3 && items > 0; round++)
        capacity = (double)memory_for_items() /
                   ((double)used / items + (double)overhead(rows_for(capacity)) / capacity);
    return capacity;
}

static uint32_t more_rows_than(uint32_t rows) {
    return (uint32_t)(rows * GROWTH_MIN) + 1;
}

static void resize_to(uint32_t rows) {
    resize.target_rows = rows;
    resize.next_stripe = 0;
}

static void await_rows(const struct cache_ctx *ctx, uint32_t rows) {
    resize.awaited_rows = MAX(resize.awaited_rows, rows);
    resize.settled_at = ctx->now + SETTLE_TICKS;
    set_aside();
}

static double item_count(void) {
    return (double)stats_level(GROUP_COUNTER_curr_items);
}

/* The table is too large if even a full cache of the present items would not need it, or if it is
 * nearly empty. */
static void plan_shrink(const struct cache_ctx *ctx, double items, double capacity) {
    uint32_t rows = assoc_rows();
    uint32_t when_full = rows_for(MAX(capacity, items));
    uint32_t roomy = rows_for(2 * items);
    bool settled = ctx->now >= resize.settled_at || rows > 2 * when_full;
    bool too_large = (settled && rows > (when_full + 1) * TOLERANCE) || rows > 4 * roomy;
    if (too_large && (items < resize.shrink_again_below || ctx->now >= resize.shrink_again_at))
        resize_to(MIN(when_full, roomy));
}

/* Growth is by doubling, which keeps the rebuilding cheap. The last step lands on the size for a
 * full cache. */
static void plan(const struct cache_ctx *ctx) {
    double items = item_count();
    double capacity = capacity_in_items(items);
    resize.began_at = ctx->now;
    resize.keys_per_plan = (uint32_t)MIN(items / KEYS_PER_STEP / contexts.count, UINT32_MAX);
    if (resize.promised_rows) {
        if (!pool_over_budget())
            resize_to(MIN(rows_for(items), assoc_rows()));
    } else if (rows_for(items) > assoc_rows() * TOLERANCE) {
        await_rows(ctx,
                   rows_for(capacity > 3 * items ? 2 * items : MAX(capacity, items * GROWTH_MIN)));
    } else {
        plan_shrink(ctx, items, capacity);
    }
}

/* Resizing, under the lock */

static void grow_if_there_is_room(void) {
    if (resize.awaited_rows == 0 || pool_over_budget())
        return;
    if (assoc_set_rows(MAX(resize.awaited_rows, assoc_rows())))
        resize_to(assoc_rows());
    resize.awaited_rows = 0;
    set_aside();
}

static bool rebuild(struct stripe *stripe) {
    stripe_lock(stripe);
    bool done =
        assoc_rows_of(stripe) == resize.target_rows || assoc_rebuild(stripe, resize.target_rows);
    stripe_unlock(stripe);
    return done;
}

/* For when a stripe is too full for the size that the table was shrinking to. */
static void shrink_less(const struct cache_ctx *ctx) {
    resize_to(MIN(more_rows_than(resize.target_rows), assoc_rows()));
    resize.shrink_again_at = ctx->now + SHRINK_RETRY_TICKS;
    resize.shrink_again_below = item_count() / GROWTH_MIN;
}

static void rebuild_some(const struct cache_ctx *ctx) {
    for (size_t work = 0; work < BUCKETS_PER_STEP && resize.next_stripe < stripes.count;) {
        if (rebuild(&stripes.all[resize.next_stripe]))
            resize.next_stripe++;
        else if (resize.target_rows < assoc_rows())
            shrink_less(ctx);
        work += assoc_rows() + 1;
    }
    if (resize.next_stripe < stripes.count)
        return;
    if (resize.target_rows < assoc_rows()) {
        assoc_set_rows(resize.target_rows);
        uint64_t took = ctx->now - MIN(resize.began_at, ctx->now);
        resize.settled_at = ctx->now + SHRINK_PAUSE_FACTOR * took;
    }
    if (!pool_over_budget())
        resize.promised_rows = 0;
    set_aside();
}

static bool table_step(struct cache_ctx *ctx) {
    if (resize.grace > 0)
        apply_limit();
    tell_policy();
    if (resize.next_stripe == stripes.count && resize.awaited_rows == 0)
        plan(ctx);
    grow_if_there_is_room();
    bool rebuilding = resize.next_stripe < stripes.count;
    if (rebuilding && !assoc_warm_step())
        rebuild_some(ctx);
    resize.busy = rebuilding || resize.awaited_rows != 0 || resize.promised_rows != 0;
    return rebuilding;
}

/* Keeping to the limit */

/* Returns whether any page went back. */
static bool give_back_pages(struct cache_ctx *ctx) {
    int given = 0;
    while (given < PAGES_PER_STEP && pool_over_budget()) {
        if (pool_release_page()) {
            given++;
        } else if (!evict_step(ctx)) {
            /* Nothing more can be evicted, so the table gives up its plans. */
            pthread_mutex_lock(&lock);
            resize.awaited_rows = resize.promised_rows = 0;
            set_aside();
            pthread_mutex_unlock(&lock);
            break;
        }
    }
    return given > 0;
}

/* The same in a step that holds up no request. Returns whether it got any nearer to the budget. */
static bool give_back_gently(struct cache_ctx *ctx) {
    if (!pool_over_budget())
        return false;
    for (int steps = 0; steps < GENTLE_STEPS_PER_STEP && !pool_release_page(); steps++) {
        if (!evict_gently(ctx))
            return give_back_pages(ctx);
    }
    return true;
}

bool resize_step(struct cache_ctx *ctx) {
    bool resized = false;
    if (pthread_mutex_trylock(&lock) == 0) {
        resized = table_step(ctx);
        pthread_mutex_unlock(&lock);
    }
    return give_back_gently(ctx) || resized;
}

/* The interval is chosen so that a resize ends before new keys have taken a 16th of the slots. */
RARELY_RUN void resize_keep_up(struct cache_ctx *ctx) {
    resize_step(ctx);
    ctx->until_resize = MAX(KEYS_PER_STEP, resize.busy ? assoc_rows() / 2 : resize.keys_per_plan);
}

static bool has_room(uint64_t hash) {
    struct stripe *stripe = stripe_for(hash);
    stripe_lock(stripe);
    bool room = assoc_find_room(stripe, hash).bucket != NULL;
    stripe_unlock(stripe);
    return room;
}

static bool grow_stripe(struct cache_ctx *ctx, uint64_t hash) {
    pthread_mutex_lock(&lock);
    if (resize.target_rows < assoc_rows())
        resize_to(assoc_rows());
    if (rebuild(stripe_for(hash)) && !has_room(hash)) {
        await_rows(ctx, more_rows_than(assoc_rows()));
        grow_if_there_is_room();
        rebuild(stripe_for(hash));
    }
    resize.busy = true;
    pthread_mutex_unlock(&lock);
    return has_room(hash);
}

RARELY_RUN bool resize_relieve(struct cache_ctx *ctx, uint64_t hash) {
    return grow_stripe(ctx, hash) || (give_back_pages(ctx) && grow_stripe(ctx, hash)) ||
           evict_neighbour(ctx, hash);
}

size_t cache_limit_min(void) {
    return overhead(1) + (size_t)settings.item_size_max * 2;
}

size_t cache_limit_max(void) {
    return arena.capacity;
}

void cache_set_limit(size_t bytes) {
    pthread_mutex_lock(&lock);
    settings.maxbytes = (int64_t)bytes;
    apply_limit();
    uint32_t rows = rows_for(capacity_in_items(item_count()));
    resize.promised_rows = rows < assoc_rows() ? rows : 0;
    resize.awaited_rows = 0;
    set_aside();
    pthread_mutex_unlock(&lock);
    tell_policy();
    sizing_reset();
}

#include "engine/reserve.h"

#include "base/encode.h"
#include "base/options.h"
#include "engine/expiry.h"

/* The reserves together may take this much of the limit. */
#define RESERVED_PERCENT_MAX 90
/* A thread that has found a reserve within its size spares this many victims before it adds up all
 * threads' counts again. */
#define SPARED_PER_LOOK 16
/* A reserve that is less than 1/NEARLY_FITS over its size gives up only its stalest items: those
 * that have been idle for as long as any in the last VICTIMS_COMPARED. */
#define NEARLY_FITS 8
#define VICTIMS_COMPARED 32

struct reserve {
    struct str prefix; /* points into the setting */
    uint64_t size;
};

/* The reserves in force. A reserve's index here is also that of its tallies in each thread's
 * context. Threads read a prefix without this file's lock, so a place is reused only once none can
 * still be reading it; see free_places(). */
static struct place {
    size_t prefix_length;
    _Atomic uint64_t size;
    /* A reload may add a reserve whose keys are stored already, and reserve_step() then counts them
     * stripe by stripe. The tallies cover the stripes below this number. It moves past a stripe
     * while that stripe is locked. */
    _Atomic uint32_t stripes_counted;
    _Atomic bool taken;
    char prefix[CACHE_KEY_MAX];
    uint64_t evictions_at_reset;
} places[CACHE_RESERVES_MAX];

_Atomic unsigned reserve_count;

/* Held to change the places, to count a stripe, and for reports. Lock order: this, then a stripe.
 */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

#define FOR_EACH_PLACE(place)                                                                      \
    for (struct place * (place) = places; (place) < places + reserve_count; (place)++)             \
        if ((place)->taken)

static struct str prefix_of(const struct place *place) {
    return (struct str){place->prefix, place->prefix_length};
}

/* Reading the option */

/* Returns NULL, or what is wrong with the text. A prefix may itself contain an equals sign. */
static const char *parse_reserve(struct str text, struct reserve *reserve) {
    const char *equals = memrchr(text.at, '=', text.len);
    if (!equals)
        return "expected PREFIX=SIZE, such as session:=200m";
    size_t prefix_length = (size_t)(equals - text.at);
    struct str prefix = str_trim((struct str){text.at, prefix_length});
    int64_t size;
    if (prefix.len == 0 || prefix.len > CACHE_KEY_MAX)
        return "the prefix must have 1 to 250 bytes";
    if (prefix.at[prefix.len - 1] == '*')
        return "a prefix is not a pattern: leave out the *";
    if (!option_parse_size(str_trim(str_skip(text, prefix_length + 1)), MB, &size) || size <= 0 ||
        size > (int64_t)(1024 * GB))
        return "the size must be from 1k to 1024g: megabytes, or with k, m or g";
    *reserve = (struct reserve){prefix, (uint64_t)size};
    return NULL;
}

/* The lowest limit that leaves room beside the reserves, for two of the largest items at least. */
static size_t limit_for(size_t total, const struct settings *from) {
    return MAX(total + 2 * (size_t)from->item_size_max, howmany(total * 100, RESERVED_PERCENT_MAX));
}

static const struct reserve *overlapping(const struct reserve *list, unsigned count,
                                         struct str prefix) {
    for (const struct reserve *other = list; other < list + count; other++) {
        if (str_starts_with(prefix, other->prefix) || str_starts_with(other->prefix, prefix))
            return other;
    }
    return NULL;
}

/* Appends a reserve to the list, or the cause of its refusal to `why`. */
static bool add_reserve(const struct settings *from, struct str text, struct reserve *list,
                        unsigned *count, struct buf *why) {
    if (*count == CACHE_RESERVES_MAX) {
        buf_printf(why, "there can be at most %d reserves", CACHE_RESERVES_MAX);
        return false;
    }
    const char *fault = parse_reserve(text, &list[*count]);
    if (fault) {
        buf_put(why, str_of(fault));
        return false;
    }
    const struct reserve *other = overlapping(list, *count, list[*count].prefix);
    if (other) {
        buf_put(why, STR("it overlaps the reserve for "));
        percent_escape(why, other->prefix);
        return false;
    }
    size_t total = list[(*count)++].size;
    for (unsigned i = 0; i + 1 < *count; i++)
        total += list[i].size;
    size_t needed = limit_for(total, from);
    if (needed > (size_t)from->maxbytes) {
        buf_printf(why, "the reserves leave no room for other keys; they need -m %zu or more",
                   howmany(needed, MB));
        return false;
    }
    return true;
}

static bool read_reserves(const struct settings *from, struct reserve *list, unsigned *count,
                          struct buf *why) {
    *count = 0;
    for (struct str rest = str_of(from->reserves ? from->reserves : ""); rest.len > 0;) {
        struct str text = str_cut(&rest, '\n');
        size_t start = why->len;
        buf_printf(why, "--reserve %.*s: ", (int)text.len, text.at);
        if (!add_reserve(from, text, list, count, why))
            return false;
        why->len = start;
    }
    return true;
}

bool cache_check_reserves(const struct settings *next, struct buf *why) {
    struct reserve list[CACHE_RESERVES_MAX];
    return read_reserves(next, list, &(unsigned){0}, why);
}

size_t cache_limit_for_reserves(void) {
    size_t total = 0;
    FOR_EACH_PLACE (place)
        total += place->size;
    return limit_for(total, &settings);
}

/* Applying the option */

static struct place *place_with(struct str prefix) {
    FOR_EACH_PLACE (place) {
        if (str_eq(prefix_of(place), prefix))
            return place;
    }
    return NULL;
}

/* Frees the places of the reserves that are not in the list. */
static void free_places(const struct reserve *list, unsigned count) {
    bool freed = false;
    FOR_EACH_PLACE (place) {
        const struct reserve *related = overlapping(list, count, prefix_of(place));
        if (!related || !str_eq(related->prefix, prefix_of(place))) {
            place->taken = false;
            freed = true;
        }
    }
    /* A thread reads a place's prefix only while it holds a stripe. So once every stripe has been
     * locked, no thread still reads a freed place. */
    for (uint32_t i = 0; freed && i < stripes.count; i++) {
        stripe_lock(&stripes.all[i]);
        stripe_unlock(&stripes.all[i]);
    }
    while (reserve_count > 0 && !places[reserve_count - 1].taken)
        reserve_count--;
}

static void take_place(const struct reserve *reserve, uint32_t stripes_counted) {
    unsigned number = 0;
    while (places[number].taken)
        number++;
    for (unsigned i = 0; i < contexts.count; i++) {
        struct reserve_tally *tally = &contexts.all[i].reserves[number];
        tally->bytes = tally->items = tally->evictions = 0;
    }
    struct place *place = &places[number];
    memcpy(place->prefix, reserve->prefix.at, reserve->prefix.len);
    place->prefix_length = reserve->prefix.len;
    place->size = reserve->size;
    place->stripes_counted = stripes_counted;
    place->evictions_at_reset = 0;
    place->taken = true;
    reserve_count = MAX(reserve_count, number + 1);
}

static bool apply(const struct settings *from, uint32_t stripes_counted) {
    struct reserve list[CACHE_RESERVES_MAX];
    unsigned count;
    struct buf why = {0};
    bool valid = read_reserves(from, list, &count, &why);
    buf_free(&why);
    if (!valid)
        return false;
    pthread_mutex_lock(&lock);
    free_places(list, count);
    for (const struct reserve *reserve = list; reserve < list + count; reserve++) {
        struct place *place = place_with(reserve->prefix);
        if (place)
            place->size = reserve->size;
        else
            take_place(reserve, stripes_counted);
    }
    pthread_mutex_unlock(&lock);
    return true;
}

void cache_apply_reserves(void) {
    apply(&settings, 0);
}

bool reserve_init(void) {
    memset(places, 0, sizeof places);
    reserve_count = 0;
    return apply(&settings, stripes.count);
}

/* Counting */

int reserve_of(struct str key) {
    FOR_EACH_PLACE (place) {
        if (str_starts_with(key, prefix_of(place)))
            return (int)(place - places);
    }
    return -1;
}

/* The item's chunk, the rest of a large value, and its slot in the index. */
static uint64_t memory_of(const struct item *item) {
    return slabs.chunk_size[item_class(item)] + (item_value_length(item) - item->inline_length) +
           INDEX_BYTES_PER_ITEM;
}

static void tally_item(struct reserve_tally *tally, const struct item *item, bool in) {
    add_relaxed(&tally->items, in ? 1 : -(uint64_t)1);
    add_relaxed(&tally->bytes, in ? memory_of(item) : -memory_of(item));
}

OUT_OF_LINE void reserve_account(struct cache_ctx *ctx, const struct item *item, bool in) {
    int number = reserve_of(item_key(item));
    if (number < 0)
        return;
    uint32_t counted = places[number].stripes_counted;
    if (likely(counted == stripes.count) ||
        stripe_for(hash_key(item_key(item))) < stripes.all + counted)
        tally_item(&ctx->reserves[number], item, in);
}

static void count_stripe(struct cache_ctx *ctx, uint32_t stripe_number) {
    struct stripe *stripe = &stripes.all[stripe_number];
    stripe_lock(stripe);
    for (uint32_t row = 0; row < assoc_rows_of(stripe); row++) {
        const struct bucket *bucket = assoc_bucket(stripe, row);
        FOR_EACH_SLOT (index, bucket_items(bucket)) {
            const struct item *item = bucket_item(bucket, index);
            int number = reserve_of(item_key(item));
            if (number >= 0 && places[number].stripes_counted == stripe_number)
                tally_item(&ctx->reserves[number], item, true);
        }
    }
    FOR_EACH_PLACE (place)
        place->stripes_counted += place->stripes_counted == stripe_number;
    stripe_unlock(stripe);
}

bool reserve_step(struct cache_ctx *ctx) {
    if (reserve_count == 0)
        return false;
    pthread_mutex_lock(&lock);
    uint32_t next = stripes.count;
    FOR_EACH_PLACE (place)
        next = MIN(next, place->stripes_counted);
    if (next < stripes.count)
        count_stripe(ctx, next);
    pthread_mutex_unlock(&lock);
    return next < stripes.count;
}

OUT_OF_LINE void reserve_count_eviction(struct cache_ctx *ctx, const struct item *item) {
    int number = reserve_of(item_key(item));
    if (number >= 0)
        add_relaxed(&ctx->reserves[number].evictions, 1);
}

static struct cache_reserve add_up(unsigned number) {
    struct cache_reserve sum = {.size = places[number].size};
    for (unsigned i = 0; i < contexts.count; i++) {
        const struct reserve_tally *tally = &contexts.all[i].reserves[number];
        sum.bytes += load_relaxed(&tally->bytes);
        sum.items += load_relaxed(&tally->items);
        sum.evictions += load_relaxed(&tally->evictions);
    }
    /* One thread's removal may be seen before another's store of the same item. */
    sum.bytes = (uint64_t)MAX((int64_t)sum.bytes, 0);
    sum.items = (uint64_t)MAX((int64_t)sum.items, 0);
    return sum;
}

size_t reserve_held_bytes(void) {
    size_t held = 0;
    FOR_EACH_PLACE (place) {
        struct cache_reserve sum = add_up((unsigned)(place - places));
        held += MIN(sum.bytes, sum.size);
    }
    return held;
}

bool cache_reserve(unsigned number, struct cache_reserve *out) {
    bool found = false;
    pthread_mutex_lock(&lock);
    FOR_EACH_PLACE (place) {
        if (number-- == 0) {
            *out = add_up((unsigned)(place - places));
            out->evictions -= place->evictions_at_reset;
            out->prefix_length = place->prefix_length;
            memcpy(out->prefix, place->prefix, place->prefix_length);
            found = true;
        }
    }
    pthread_mutex_unlock(&lock);
    return found;
}

void reserve_reset_stats(void) {
    pthread_mutex_lock(&lock);
    FOR_EACH_PLACE (place)
        place->evictions_at_reset = add_up((unsigned)(place - places)).evictions;
    pthread_mutex_unlock(&lock);
}

/* Eviction */

/* During a flood of other keys, all of a reserve's items rank low enough to go. Taking the first in
 * sight would log out active users as often as idle ones, so this approximates LRU by sampling. */
static bool is_among_stalest(struct reserve_tally *tally, uint64_t staleness) {
    tally->stalest = MAX(tally->stalest, staleness);
    if (tally->compared++ % VICTIMS_COMPARED == 0) {
        tally->stale_enough = tally->stalest;
        tally->stalest = 0;
    }
    return staleness >= tally->stale_enough;
}

OUT_OF_LINE bool reserve_spares(struct cache_ctx *ctx, const struct item *item, uint16_t history) {
    int number = reserve_of(item_key(item));
    if (number < 0)
        return false;
    struct reserve_tally *tally = &ctx->reserves[number];
    /* Generations tell apart the items that were last used in the same second. */
    uint64_t idle = seconds_since(ctx, item_meta(item).accessed);
    if (tally->spare_unseen > 0) {
        tally->spare_unseen--;
        return true;
    }
    struct cache_reserve sum = add_up((unsigned)number);
    bool stalest =
        is_among_stalest(tally, idle * POLICY_STAMPS + history_age(history, policy.generation));
    if (sum.bytes <= sum.size) {
        tally->spare_unseen = SPARED_PER_LOOK;
        return true;
    }
    return !stalest && sum.bytes - sum.size < sum.size / NEARLY_FITS;
}

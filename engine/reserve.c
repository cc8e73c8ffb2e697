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

unsigned reserve_count;
static struct reserve reserves[CACHE_RESERVES_MAX];
static _Atomic uint64_t evictions_at_reset[CACHE_RESERVES_MAX];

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

static size_t limit_for(const struct reserve *list, unsigned count, size_t other) {
    size_t total = 0;
    for (unsigned i = 0; i < count; i++)
        total += list[i].size;
    return MAX(total + other, howmany(total * 100, RESERVED_PERCENT_MAX));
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
    size_t needed = limit_for(list, ++*count, 2 * (size_t)from->item_size_max);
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

bool reserve_init(void) {
    struct buf why = {0};
    bool valid = read_reserves(&settings, reserves, &reserve_count, &why);
    buf_free(&why);
    for (unsigned i = 0; i < reserve_count; i++)
        evictions_at_reset[i] = 0;
    return valid;
}

size_t reserve_limit_min(size_t other) {
    return limit_for(reserves, reserve_count, other);
}

/* Counting */

int reserve_of(struct str key) {
    for (unsigned i = 0; i < reserve_count; i++) {
        if (str_starts_with(key, reserves[i].prefix))
            return (int)i;
    }
    return -1;
}

/* The item's chunk, the rest of a large value, and its slot in the index. */
static uint64_t memory_of(const struct item *item) {
    return slabs.chunk_size[item_class(item)] + (item_value_length(item) - item->inline_length) +
           INDEX_BYTES_PER_ITEM;
}

OUT_OF_LINE void reserve_account(struct cache_ctx *ctx, const struct item *item, bool in) {
    int number = reserve_of(item_key(item));
    if (number < 0)
        return;
    add_relaxed(&ctx->reserves[number].items, in ? 1 : -(uint64_t)1);
    add_relaxed(&ctx->reserves[number].bytes, in ? memory_of(item) : -memory_of(item));
}

OUT_OF_LINE void reserve_count_eviction(struct cache_ctx *ctx, const struct item *item) {
    int number = reserve_of(item_key(item));
    if (number >= 0)
        add_relaxed(&ctx->reserves[number].evictions, 1);
}

static struct cache_reserve add_up(unsigned number) {
    struct cache_reserve sum = {.prefix = reserves[number].prefix, .size = reserves[number].size};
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
    for (unsigned number = 0; number < reserve_count; number++) {
        struct cache_reserve sum = add_up(number);
        held += MIN(sum.bytes, sum.size);
    }
    return held;
}

bool cache_reserve(unsigned number, struct cache_reserve *out) {
    if (number >= reserve_count)
        return false;
    uint64_t earlier = evictions_at_reset[number];
    *out = add_up(number);
    out->evictions -= earlier;
    return true;
}

void reserve_reset_stats(void) {
    for (unsigned number = 0; number < reserve_count; number++)
        evictions_at_reset[number] = add_up(number).evictions;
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
    if (tally->spare_unseen > 0 && tally->spare_unseen--)
        return true;
    struct cache_reserve sum = add_up((unsigned)number);
    bool stalest =
        is_among_stalest(tally, idle * POLICY_STAMPS + history_age(history, policy.generation));
    if (sum.bytes <= sum.size) {
        tally->spare_unseen = SPARED_PER_LOOK;
        return true;
    }
    return !stalest && sum.bytes - sum.size < sum.size / NEARLY_FITS;
}

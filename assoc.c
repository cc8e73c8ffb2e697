#include "assoc.h"

#include <stdlib.h>

#include "base/check.h"
#include "base/region.h"

/* An overflow count has four bits. Once it has reached this it is no longer exact, and so stays
 * until its stripe is rebuilt. */
#define OVERFLOW_STUCK 15
#define PREFETCH_AHEAD 16
#define WARM_BYTES_PER_STEP (16 * KB)

struct table table;

static struct region memory;
static _Atomic uint32_t row_count;
static size_t warm_bytes;

bool assoc_init(void) {
    table.pitch = stripes.count + 1;
    table.rows = malloc(stripes.count * sizeof *table.rows);
    if (!table.rows || !region_reserve(&memory, arena.capacity / 2))
        return false;
    for (uint32_t i = 0; i < stripes.count; i++)
        table.rows[i] = 1;
    table.buckets = (struct bucket *)memory.start;
    row_count = 0;
    warm_bytes = 0;
    return assoc_set_rows(1);
}

void assoc_destroy(void) {
    region_free(&memory);
    free(table.rows);
    table.rows = NULL;
}

struct stripe *assoc_stripe_of(const struct bucket *bucket) {
    return &stripes.all[(size_t)(bucket - table.buckets) % table.pitch];
}

/* These look for `wanted` if that is given, and for `key` if not. */

ALWAYS_INLINE struct slot search_bucket(struct bucket *bucket, uint64_t hash, struct str key,
                                        const struct item *wanted) {
    FOR_EACH_SLOT (index, bucket_match(bucket, assoc_tag(hash))) {
        const struct item *item = bucket_item(bucket, index);
        if (wanted ? item == wanted : str_eq(item_key(item), key))
            return (struct slot){bucket, index};
    }
    return (struct slot){0};
}

OUT_OF_LINE static struct slot search_overflow(const struct stripe *stripe, uint64_t hash,
                                               struct str key, const struct item *wanted) {
    struct bucket *bucket = assoc_home(stripe, hash);
    struct slot slot = {0};
    uint32_t rows = MIN(overflow_reach(bucket->overflows[hash_overflow_index(hash)]),
                        assoc_rows_of(stripe) - 1);
    while (rows-- > 0 && !slot.bucket) {
        bucket = assoc_below(stripe, bucket);
        slot = search_bucket(bucket, hash, key, wanted);
    }
    return slot;
}

ALWAYS_INLINE struct slot search(const struct stripe *stripe, uint64_t hash, struct str key,
                                 const struct item *wanted) {
    struct bucket *home = assoc_home(stripe, hash);
    struct slot slot = search_bucket(home, hash, key, wanted);
    if (slot.bucket || home->overflows[hash_overflow_index(hash)].count == 0)
        return slot;
    return search_overflow(stripe, hash, key, wanted);
}

struct item *assoc_find(const struct stripe *stripe, uint64_t hash, struct str key,
                        struct slot *slot) {
    struct slot found = search(stripe, hash, key, NULL);
    if (!found.bucket)
        return NULL;
    *slot = found;
    return bucket_item(found.bucket, found.index);
}

struct slot assoc_find_unlocked(const struct stripe *stripe, uint32_t version, uint64_t hash,
                                struct str key) {
    struct bucket *home = assoc_home(stripe, hash);
    struct bucket *bucket = home;
    for (uint32_t rows = 0;; rows++) {
        FOR_EACH_SLOT (index, bucket_match(bucket, assoc_tag(hash))) {
            if (likely(assoc_match_unlocked(stripe, version, (struct slot){bucket, index}, key)))
                return (struct slot){bucket, index};
        }
        struct overflow overflow = home->overflows[hash_overflow_index(hash)];
        if (overflow.count == 0 || rows >= MIN(overflow_reach(overflow), assoc_rows_of(stripe) - 1))
            return (struct slot){0};
        bucket = assoc_below(stripe, bucket);
    }
}

bool assoc_find_item(const struct stripe *stripe, uint64_t hash, const struct item *item,
                     struct slot *slot) {
    *slot = search(stripe, hash, STR(""), item);
    return slot->bucket != NULL;
}

struct slot assoc_find_ghost(const struct stripe *stripe, uint64_t hash) {
    struct bucket *home = assoc_home(stripe, hash);
    slot_set found =
        match_words(home->ref_low, hash_position(hash)) & bucket_match(home, TAG_GHOST);
    return found ? (struct slot){home, (unsigned)__builtin_ctz(found)} : (struct slot){0};
}

/* An empty slot, or else a ghost's. The ghost is picked at random, by the hash. If the oldest went
 * first, none would live long enough to show the policy a late hit. */
static struct slot room_in(struct bucket *bucket, uint64_t hash) {
    slot_set empty = bucket_match(bucket, TAG_EMPTY);
    slot_set free = empty | (bucket_match(bucket, TAG_GHOST) & -(slot_set)(empty == 0));
    if (free == 0)
        return (struct slot){0};
    unsigned start = hash_position(hash) % BUCKET_SLOTS;
    unsigned distance = (unsigned)__builtin_ctz((free | free << BUCKET_SLOTS) >> start);
    return (struct slot){bucket, (start + distance) % BUCKET_SLOTS};
}

struct slot assoc_find_room(const struct stripe *stripe, uint64_t hash) {
    struct bucket *home = assoc_home(stripe, hash);
    for (struct bucket *bucket = home;;) {
        struct slot room = room_in(bucket, hash);
        if (room.bucket || (bucket = assoc_below(stripe, bucket)) == home)
            return room;
    }
}

static void add_overflow(const struct stripe *stripe, uint64_t hash, const struct bucket *holder) {
    struct bucket *bucket = assoc_home(stripe, hash);
    struct overflow *overflow = &bucket->overflows[hash_overflow_index(hash)];
    overflow->count += overflow->count != OVERFLOW_STUCK;
    for (uint32_t distance = 0; bucket != holder; bucket = assoc_below(stripe, bucket))
        overflow->reach += overflow_reach(*overflow) < ++distance;
}

static void set_ref(struct slot slot, uint64_t ref) {
    unsigned shift = 4 * slot.index;
    uint32_t others = slot.bucket->ref_high & ~(15U << shift);
    slot.bucket->ref_low[slot.index] = (uint32_t)ref;
    slot.bucket->ref_high = others | (uint32_t)(ref >> 32) << shift;
}

void assoc_replace(struct slot slot, struct item *item) {
    set_ref(slot, slabs_ref(item));
}

void assoc_insert(struct stripe *stripe, uint64_t hash, struct slot room, struct item *item,
                  uint16_t history) {
    CHECK(room.bucket);
    if (room.bucket != assoc_home(stripe, hash))
        add_overflow(stripe, hash, room.bucket);
    room.bucket->tags[room.index] = assoc_tag(hash);
    *slot_history(room) = history;
    assoc_replace(room, item);
}

static void make_ghost(struct slot slot, uint64_t hash, uint16_t history, enum ghost ghost) {
    slot.bucket->tags[slot.index] = TAG_GHOST;
    *slot_history(slot) = history;
    set_ref(slot, (uint64_t)ghost << 32 | hash_position(hash));
}

/* Ghosts never overflow, so the search for one reads a single bucket. If that is full, there is
 * none. */
static void add_ghost(struct stripe *stripe, uint64_t hash, uint16_t history, enum ghost ghost) {
    struct slot room = room_in(assoc_home(stripe, hash), hash);
    if (room.bucket)
        make_ghost(room, hash, history, ghost);
}

void assoc_remove_ghost(struct slot slot) {
    slot.bucket->tags[slot.index] = TAG_EMPTY;
}

void assoc_remove(struct stripe *stripe, uint64_t hash, struct slot slot, enum ghost ghost) {
    struct bucket *home = assoc_home(stripe, hash);
    slot.bucket->tags[slot.index] = TAG_EMPTY;
    if (likely(slot.bucket == home)) {
        if (ghost != NO_GHOST)
            make_ghost(slot, hash, *slot_history(slot), ghost);
        return;
    }
    struct overflow *overflow = &home->overflows[hash_overflow_index(hash)];
    if (overflow->count != OVERFLOW_STUCK && --overflow->count == 0)
        overflow->reach = 0;
    if (ghost != NO_GHOST)
        add_ghost(stripe, hash, *slot_history(slot), ghost);
}

uint32_t assoc_rows(void) {
    return row_count;
}

size_t assoc_bucket_count(void) {
    return row_count * table.pitch;
}

size_t assoc_bytes(uint32_t rows) {
    return rows * table.pitch * sizeof(struct bucket);
}

bool assoc_set_rows(uint32_t rows) {
    size_t old_size = assoc_bytes(row_count);
    size_t size = assoc_bytes(rows);
    if (!region_extend(&memory, size))
        return false;
    row_count = rows;
    warm_bytes = MIN(warm_bytes, size);
    if (size < old_size)
        region_release(&memory, size, old_size - size);
    region_prefer_huge(&memory, 0, size);
    return true;
}

bool assoc_warm_step(void) {
    size_t count = MIN(assoc_bytes(row_count) - warm_bytes, WARM_BYTES_PER_STEP);
    region_populate(&memory, warm_bytes, count);
    warm_bytes += count;
    return count > 0;
}

/* What a slot held, while its stripe is rebuilt. */
struct occupant {
    struct item *item; /* NULL for a ghost */
    uint16_t history;
    uint8_t ghost;     /* only for a ghost: its enum ghost */
    uint32_t position; /* and its part of the hash */
};

/* Lists the items from the start of `occupants`, and the ghosts from its end. */
static void list_occupants(const struct stripe *stripe, struct occupant *occupants, size_t *items,
                           size_t *first_ghost) {
    for (uint32_t row = 0; row < assoc_rows_of(stripe); row++) {
        const struct bucket *bucket = assoc_bucket(stripe, row);
        prefetch_to_read(
            assoc_bucket(stripe, MIN(row + PREFETCH_AHEAD, assoc_rows_of(stripe) - 1)));
        FOR_EACH_SLOT (index, bucket_items(bucket))
            occupants[(*items)++] = (struct occupant){.item = bucket_item(bucket, index),
                                                      .history = bucket->history[index]};
        FOR_EACH_SLOT (index, bucket_match(bucket, TAG_GHOST))
            occupants[--*first_ghost] = (struct occupant){
                NULL, bucket->history[index], bucket_ghost(bucket, index), bucket->ref_low[index]};
    }
}

HOT_PATH bool assoc_rebuild(struct stripe *stripe, uint32_t rows) {
    size_t slots = (size_t)assoc_rows_of(stripe) * BUCKET_SLOTS;
    struct occupant *occupants = malloc(slots * sizeof *occupants);
    size_t items = 0;
    size_t first_ghost = slots;
    if (occupants)
        list_occupants(stripe, occupants, &items, &first_ghost);
    if (!occupants || items > (size_t)rows * BUCKET_SLOTS) {
        free(occupants);
        return false;
    }
    for (uint32_t row = 0; row < MAX(rows, assoc_rows_of(stripe)); row++)
        *assoc_bucket(stripe, row) = (struct bucket){0};
    table.rows[stripe - stripes.all] = rows;
    for (size_t i = 0; i < items; i++) {
        item_prefetch_key(occupants[MIN(i + PREFETCH_AHEAD, items - 1)].item);
        uint64_t hash = hash_key(item_key(occupants[i].item));
        assoc_insert(stripe, hash, assoc_find_room(stripe, hash), occupants[i].item,
                     occupants[i].history);
    }
    for (size_t i = first_ghost; i < slots; i++)
        add_ghost(stripe, (uint64_t)occupants[i].position << 32, occupants[i].history,
                  occupants[i].ghost);
    free(occupants);
    return true;
}

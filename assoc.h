/* assoc.h: the hash table, which leads from a key to its item.
 *
 * A bucket is one cache line with eight slots. A slot has a tag, which is one byte of the key's
 * hash; a reference to the item; and the key's history, for eviction. A lookup compares all eight
 * tags at once, and reads only the items whose tag matches.
 *
 * The buckets form a grid with a column for each stripe. A key's hash picks its column, and its
 * home row in that. If the home bucket is full, the key overflows to the next row down that has
 * room. A key never leaves its column, which has three benefits:
 *  - One stripe's lock covers all that a lookup reads.
 *  - The table is resized one column at a time, by any factor, while the others are in use.
 *  - It stays one dense array, which grows and shrinks at its end.
 *
 * A slot without an item may hold a ghost: 32 bits of the hash of a key that was evicted or has
 * expired, and its history. Ghosts cost no memory, for any new key may take their place.
 *
 * Locks: the caller holds the stripe, unless a function says otherwise. */
#pragma once

#include "items.h"

#define BUCKET_SLOTS 8
/* What an item takes of a well-filled table: its slot, and its share of the free ones. */
#define INDEX_BYTES_PER_ITEM 10

enum { TAG_EMPTY, TAG_GHOST, TAG_FIRST_ITEM };

/* Why a ghost's key was removed. A ghost has no item to refer to, so it keeps this in its slot's
 * four bits of ref_high. */
enum ghost { GHOST_EVICTED, GHOST_EXPIRED, NO_GHOST };

/* Counts keys that have this bucket as their home but found it full, and so lie further down. Each
 * bucket has four such counts, and a key's hash picks one. A lookup that sees a count of 0 stops.
 */
struct overflow {
    uint8_t count : 4;
    uint8_t reach : 4; /* how far down they lie, on the scale of overflow_reach() */
};

struct bucket {
    uint8_t tags[BUCKET_SLOTS];
    struct overflow overflows[HASH_OVERFLOWS];
    uint32_t ref_high;              /* the top four bits of each slot's reference */
    uint16_t history[BUCKET_SLOTS]; /* the eviction policy's; see engine/history.h */
    uint32_t ref_low[BUCKET_SLOTS]; /* the rest of each reference, or a ghost's 32 bits of hash */
};

_Static_assert(sizeof(struct bucket) == CACHE_LINE, "a lookup should cost one cache miss");

struct slot {
    struct bucket *bucket; /* NULL for none */
    unsigned index;
};

/* A set of a bucket's slots, as bits. */
typedef unsigned slot_set;

#define FOR_EACH_SLOT(index, set)                                                                  \
    for (slot_set rest_ = (set), (index);                                                          \
         rest_ != 0 && ((index) = (unsigned)__builtin_ctz(rest_), true); rest_ &= rest_ - 1)

ALWAYS_INLINE slot_set bucket_match(const struct bucket *bucket, uint8_t tag) {
    return (uint8_t)match_bytes(bucket, tag);
}

ALWAYS_INLINE slot_set bucket_items(const struct bucket *bucket) {
    return (uint8_t) ~(bucket_match(bucket, TAG_EMPTY) | bucket_match(bucket, TAG_GHOST));
}

ALWAYS_INLINE bool bucket_is_full(const struct bucket *bucket) {
    return bucket_items(bucket) == (1 << BUCKET_SLOTS) - 1;
}

ALWAYS_INLINE enum ghost bucket_ghost(const struct bucket *bucket, unsigned index) {
    return bucket->ref_high >> 4 * index & 15;
}

ALWAYS_INLINE struct item *bucket_item(const struct bucket *bucket, unsigned index) {
    uint64_t high = bucket->ref_high >> 4 * index & 15;
    return slabs_chunk(high << 32 | bucket->ref_low[index]);
}

/* The slot's item, or NULL if it is empty or holds a ghost. */
ALWAYS_INLINE struct item *slot_item(struct slot slot) {
    bool has_item = slot.bucket->tags[slot.index] >= TAG_FIRST_ITEM;
    return has_item ? bucket_item(slot.bucket, slot.index) : NULL;
}

/* A slot in one word, as a key's `hint` in cache.h holds it: the address of its tag. */
ALWAYS_INLINE uint8_t *slot_as_hint(struct slot slot) {
    return &slot.bucket->tags[slot.index];
}

ALWAYS_INLINE struct slot slot_of_hint(uint8_t *hint) {
    unsigned index = (uintptr_t)hint % BUCKET_SLOTS;
    return (struct slot){(struct bucket *)(hint - index), index};
}

/* No key that this count stands for lies more than this many rows below its home. */
ALWAYS_INLINE uint32_t overflow_reach(struct overflow overflow) {
    static const uint32_t rows[] = {0,  1,  2,  3,  4,  5,   6,    8,
                                    11, 16, 24, 40, 80, 256, 2048, UINT32_MAX};
    return rows[overflow.reach];
}

ALWAYS_INLINE uint16_t *slot_history(struct slot slot) {
    return &slot.bucket->history[slot.index];
}

extern struct table {
    struct bucket *buckets;
    /* The buckets in a row: one for each stripe, and one unused. Without that one the length of a
     * row would be a power of two, and all of a column would compete for one set of the processor's
     * cache. */
    size_t pitch;
    /* How many rows each stripe has. This is kept apart from the locks, so that prefetching reads
     * only lines which stay in every core's cache. */
    uint32_t *rows;
} table;

bool assoc_init(void);
void assoc_destroy(void);

ALWAYS_INLINE uint8_t assoc_tag(uint64_t hash) {
    return MAX(hash_tag(hash), TAG_FIRST_ITEM);
}

ALWAYS_INLINE uint32_t assoc_rows_of(const struct stripe *stripe) {
    return table.rows[stripe - stripes.all];
}

/* The home row for a position, which is 32 bits of a key's hash (hash_position()). A higher
 * position never has an earlier row, whatever the number of rows. That lets a walk go on after a
 * resize. */
ALWAYS_INLINE uint32_t assoc_row(const struct stripe *stripe, uint32_t position) {
    return (uint32_t)((uint64_t)position * assoc_rows_of(stripe) >> 32);
}

ALWAYS_INLINE struct bucket *assoc_bucket(const struct stripe *stripe, uint32_t row) {
    return &table.buckets[row * table.pitch + (size_t)(stripe - stripes.all)];
}

ALWAYS_INLINE struct bucket *assoc_home(const struct stripe *stripe, uint64_t hash) {
    return assoc_bucket(stripe, assoc_row(stripe, hash_position(hash)));
}

/* The same without the stripe at hand. It needs no lock, but is then only a hint. */
ALWAYS_INLINE struct bucket *assoc_home_of(uint64_t hash) {
    size_t column = stripe_number(hash);
    size_t row = (uint64_t)hash_position(hash) * table.rows[column] >> 32;
    return &table.buckets[row * table.pitch + column];
}

/* The next bucket of the stripe's column. The first row follows the last. */
ALWAYS_INLINE struct bucket *assoc_below(const struct stripe *stripe, struct bucket *bucket) {
    size_t height = assoc_rows_of(stripe) * table.pitch;
    bucket += table.pitch;
    return bucket < table.buckets + height ? bucket : bucket - height;
}

/* Needs no lock. */
struct stripe *assoc_stripe_of(const struct bucket *bucket);

struct item *assoc_find(const struct stripe *stripe, uint64_t hash, struct str key,
                        struct slot *slot);

/* The same without the lock, which was at `version`. The stripe may change at any moment, so
 * neither a hit nor a miss can be trusted until the caller has checked the version again. */
struct slot assoc_find_unlocked(const struct stripe *stripe, uint32_t version, uint64_t hash,
                                struct str key);

/* The slot's item if that has this key, and otherwise NULL; unlocked, like the above. The item is
 * safe to read. A slot that is changing may hold any number, so the version is checked before that
 * is used as an address. */
ALWAYS_INLINE struct item *assoc_match_unlocked(const struct stripe *stripe, uint32_t version,
                                                struct slot slot, struct str key) {
    if (unlikely(slot.bucket->tags[slot.index] < TAG_FIRST_ITEM))
        return NULL;
    struct item *item = bucket_item(slot.bucket, slot.index);
    return likely(lock_is_at(&stripe->lock, version) && str_eq(item_key(item), key)) ? item : NULL;
}

/* Whether the table refers to `item` under `hash`. The item may be stale, and is not read. */
bool assoc_find_item(const struct stripe *stripe, uint64_t hash, const struct item *item,
                     struct slot *slot);

struct slot assoc_find_ghost(const struct stripe *stripe, uint64_t hash);

/* Where a new key would go; none if the stripe is full. */
struct slot assoc_find_room(const struct stripe *stripe, uint64_t hash);
void assoc_insert(struct stripe *stripe, uint64_t hash, struct slot room, struct item *item,
                  uint16_t history);

void assoc_replace(struct slot slot, struct item *item);
void assoc_remove(struct stripe *stripe, uint64_t hash, struct slot slot, enum ghost ghost);
void assoc_remove_ghost(struct slot slot);

/* Resizing. One thread at a time changes the number of rows, and needs no stripe for that. */

/* The rows that have memory. Any thread may read their buckets, unlocked, for hints. */
uint32_t assoc_rows(void);
size_t assoc_bucket_count(void);
size_t assoc_bytes(uint32_t rows);

/* Rows may be taken away only when no stripe has them. */
bool assoc_set_rows(uint32_t rows);

/* Faults in a little of the new rows' memory, and returns false once all of it is there. A column
 * touches every row, so the first rebuild would otherwise wait for all those page faults at once.
 */
bool assoc_warm_step(void);

/* Spreads the stripe over `rows` rows. Changes nothing and returns false if they would not hold it
 * or there is no memory to work in. */
bool assoc_rebuild(struct stripe *stripe, uint32_t rows);

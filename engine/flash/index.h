/* index.h: where each flashed item is, in 16 bytes of RAM.
 *
 * Keys stay on flash. An entry knows its key only by a fingerprint: 48 bits of the hash, which with
 * the stripe's number make 53. A key is in the RAM table or in this one, never in both.
 *
 * Like the RAM table, the index is a grid with a column for each stripe, so the stripe's lock
 * covers a key in both. A column is an ordered hash table (Amble and Knuth, 1974): its entries are
 * sorted by fingerprint, and no empty slot lies between an entry and its home slot, which is
 * proportional to the fingerprint. A search therefore ends within a few slots even at 90% load, a
 * column changes size in place, and a walk can stop and go on at any position.
 *
 * The index keeps the pages' counts of live items in step with its entries.
 *
 * Locks: the caller holds the stripe, unless a function says otherwise. A pointer to an entry is
 * good until the column next changes. */
#pragma once

#include "engine/flash/pages.h"
#include "engine/flash/record.h"
#include "items.h"

#define FLASH_EXPIRY_BITS 30
/* The highest tick that an entry can hold. It stands for any later one too, and the record then has
 * the exact date. */
#define FLASH_EXPIRY_DISTANT ((1U << FLASH_EXPIRY_BITS) - 1)
#define FLASH_HEAT_MAX 3

struct flash_entry {
    uint64_t fingerprint : 48;
    uint64_t size_code : 11; /* see flash_size_code() */
    uint64_t fetched : 1;
    uint64_t token_sent : 1;
    uint64_t wanted : 1;                /* it has been hit since it was written */
    uint64_t heat : 2;                  /* its recent hits */
    uint64_t unit : FLASH_ADDRESS_BITS; /* its address >> device.unit_shift; 0 in an empty slot */
    uint64_t expires : FLASH_EXPIRY_BITS;
};

_Static_assert(sizeof(struct flash_entry) == 16, "every flashed item pays for every byte");

/* A record's size as a small floating-point number, rounded up by at most a 64th. */
unsigned flash_size_code(size_t size);
size_t flash_entry_size(const struct flash_entry *entry);

static inline uint64_t flash_entry_address(const struct flash_entry *entry) {
    return (uint64_t)entry->unit << device.unit_shift;
}

static inline struct record_place flash_entry_place(const struct flash_entry *entry) {
    uint64_t address = flash_entry_address(entry);
    return (struct record_place){address, page_at(address)->salt};
}

static inline bool flash_entry_is_at(const struct flash_entry *entry, struct record_place place) {
    return record_places_are_equal(flash_entry_place(entry), place);
}

static inline bool flash_entry_has_expired(const struct flash_entry *entry, uint64_t now) {
    return entry->expires != FLASH_EXPIRY_DISTANT && has_expired(entry->expires, now);
}

/* The same as hash_position() of its key's hash. */
static inline uint32_t flash_entry_position(const struct flash_entry *entry) {
    return (uint32_t)(entry->fingerprint >> 16);
}

/* As much of its key's hash as the index knows, which is all that it needs to find the entry again,
 * also with another number of stripes. */
uint64_t flash_entry_hash(const struct stripe *stripe, const struct flash_entry *entry);

/* While no other thread uses the index. `on_resize` is told its bytes whenever they change. */
bool index_init(void (*on_resize)(size_t bytes));
void index_destroy(void);

/* These need no lock. */
size_t index_bytes(void);
void index_set_limit(size_t bytes);
bool index_is_over_limit(void);
unsigned index_percent_of_limit(void);
void index_prefetch(uint64_t hash);

struct flash_entry *index_find(const struct stripe *stripe, uint64_t hash);

/* The entry with the lowest position from `position` on, and the one after an entry; or NULL. */
struct flash_entry *index_seek(const struct stripe *stripe, uint32_t position);
struct flash_entry *index_next(const struct stripe *stripe, const struct flash_entry *entry);

/* Whether the stripe can take an entry without losing another. */
bool index_has_room(const struct stripe *stripe);

/* Adds an entry, whose fingerprint it fills in. If the index is at its limit, an old entry nearby
 * makes way: returns the size of that one's record, or else 0. */
size_t index_insert(const struct stripe *stripe, uint64_t hash, struct flash_entry entry);
void index_remove(const struct stripe *stripe, struct flash_entry *entry);
void index_set_address(struct flash_entry *entry, uint64_t address);
void index_set_expiry(const struct stripe *stripe, struct flash_entry *entry, uint64_t expires);

/* Whether a sweep of the stripe may find entries that have expired. */
bool index_may_have_expired(const struct stripe *stripe, uint64_t now);

/* Removes the stripe's entries that have expired, and shows the others to `keep`, if given. That
 * may change an entry's marks, or return false to have it removed. */
typedef bool index_filter(void *context, const struct stripe *stripe, struct flash_entry *entry);
void index_sweep(const struct stripe *stripe, uint64_t now, index_filter *keep, void *context);

/* Grows the index for this many entries at once, as far as the limit allows, and returns for how
 * many there is room. A warm restart needs this: its entries arrive sorted, and would all crowd
 * into the first slots of a column that is still small. For one thread, with no stripe locked. */
uint64_t index_presize(uint64_t entries);

/* Gives memory back if the index is over its limit or mostly empty. For one thread, with no stripe
 * locked. `on_loss` is told the size of each record whose entry had to go. */
void index_trim(void (*on_loss)(size_t size));

/* Checks the index against itself and the pages, while nothing changes either. Returns NULL or the
 * first fault. */
const char *index_verify(void);

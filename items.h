/* items.h: how an item lies in memory, and the striped locks that guard items.
 *
 *   header (16 bytes) | key | the optional fields that it needs | value
 *
 * A value is held plain or compressed. So it has two lengths: item_value_length() is the memory's,
 * and item_plain_length() the client's.
 *
 * A large value goes on in a list of pieces. A linked item is written only under the lock
 * of its key's stripe. An item that is not yet linked belongs to the thread that allocated it. */
#pragma once

#include "base/check.h"
#include "base/lock.h"
#include "base/str.h"
#include "hash.h"
#include "slabs.h"

/* Expiry is kept in ticks: eighths of a second on clock_ms(). */
#define TICK_MS 125
#define TICKS_PER_SECOND (1000 / TICK_MS)
#define NEVER 0

#define ITEM_SERIAL_BITS 40
#define ITEM_ACCESSED_MASK ((1U << (64 - ITEM_SERIAL_BITS)) - 1)
/* The most seconds of idleness that an item is given: a day short of where `accessed` wraps. */
#define ITEM_IDLE_MAX (ITEM_ACCESSED_MASK - 24 * 60 * 60)

/* What a chunk holds. An item that is not linked, that is, not in the table, has CHUNK_UNUSED like
 * a free chunk. So a scan of its page passes it over. */
enum chunk_kind { CHUNK_UNUSED, CHUNK_LINKED, CHUNK_PIECE };

/* The optional fields, in the order in which they lie. */
enum item_extra {
    EXTRA_FLAGS = 1,        /* 4 bytes: client flags other than 0 */
    EXTRA_SERIAL_HIGH = 2,  /* 4 bytes: the serial's bits above the header's */
    EXTRA_EXPIRES_HIGH = 4, /* 4 bytes: the same for an expiry over 17 years after the start */
    EXTRA_OWN_CAS = 8,      /* 8 bytes: a CAS that the client chose */
    EXTRA_CHAIN = 16,       /* a struct chain */
    EXTRA_PACKING = 32,     /* 4 bytes: the value is compressed, as this packing says */
};

/* A packing holds, from its lowest bit up: the value's plain length, the number of its dictionary,
 * and its format (see engine/compress/kind.h). A packing of 0 stands for a plain value. */
#define PACKING_LENGTH_BITS 18
#define PACKING_DICTIONARY_BITS 6

static inline uint32_t packing_of(size_t length, unsigned dictionary, uint8_t format) {
    return ((uint32_t)format << PACKING_DICTIONARY_BITS | dictionary) << PACKING_LENGTH_BITS |
           (uint32_t)length;
}

static inline uint32_t packing_length(uint32_t packing) {
    return packing % (1U << PACKING_LENGTH_BITS);
}

static inline unsigned packing_dictionary(uint32_t packing) {
    return (packing >> PACKING_LENGTH_BITS) % (1U << PACKING_DICTIONARY_BITS);
}

static inline uint8_t packing_format(uint32_t packing) {
    return (uint8_t)(packing >> (PACKING_LENGTH_BITS + PACKING_DICTIONARY_BITS));
}

enum item_mark {
    MARK_FETCHED = 1,
    MARK_STALE = 2,
    MARK_TOKEN_SENT = 4, /* a client has won the right to refresh it */
    MARK_BINARY_KEY = 8,
};

/* Chunks are aligned to two bytes. */
#pragma pack(push, 2)

struct item {
    uint8_t kind : 2;
    uint8_t extras : 6;
    uint8_t key_length;
    uint16_t inline_length : 12; /* of the part of the value that is in this chunk */
    uint16_t marks : 4;
    uint32_t expires;
    /* The high bits are the serial; see struct item_meta. The low bits are the second of the last
     * access, which wraps after 194 days. */
    uint64_t stamp;
    char bytes[];
};

/* A chunk that holds a part of a large value. */
struct piece {
    uint8_t kind : 2;
    uint8_t cls;
    uint16_t length;
    struct item *owner;
    struct piece *next;
    /* Prefetch hints: where the three pieces after `next` lay when the value was written, as
     * offsets in the arena divided by item_chunk_max. It does no harm if they have moved since. */
    uint32_t later[3];
    char bytes[];
};

#pragma pack(pop)

/* The optional field of an item that has pieces. */
struct chain {
    struct piece *first; /* the smaller pieces come first */
    uint32_t length;     /* of the whole value */
    uint32_t pins : 31;  /* replies that are sending the value; it stays put until they are done */
    uint32_t lent : 1;   /* the pins count against their share of the memory; see engine/loans.h */
} __attribute__((packed));

_Static_assert(sizeof(struct item) == 16, "every byte of the header is paid for by every item");

/* An item's fields at their full width. */
struct item_meta {
    /* The version of the value. Each new one is higher than all before it in the same stripe.
     * Clients see it as the CAS, unless own_cas is set. */
    uint64_t serial;
    uint64_t own_cas; /* or 0 */
    uint64_t expires; /* the first tick at which it is dead, or NEVER */
    uint32_t flags;
    uint32_t accessed;
    unsigned marks;
};

/* An item to be written. Its value is `before`, then the value of the item `kept` if there is one,
 * then `after`. So a set gives only `before`, an append `kept` and `after`, and a prepend `before`
 * and `kept`. */
struct item_spec {
    struct item_meta meta;
    struct str key;
    struct str before;
    const struct item *kept;
    struct str after;
    uint32_t packing; /* of that value */
};

/* All that decides which chunks an item needs. */
struct item_shape {
    uint32_t value_length;
    uint8_t key_length;
    uint8_t extras;
};

/* Reads a value a segment at a time:
 * for (cursor = item_value(item); cursor.segment.at; item_next(&cursor)) */
struct value_cursor {
    struct str segment;
    const struct piece *next;
};

/* Reading */

ALWAYS_INLINE size_t extras_size(unsigned extras) {
    static const uint8_t sizes[] = {0,  4,  4,  8,  4,  8,  8,  12, 8,  12, 12, 16, 12, 16, 16, 20,
                                    16, 20, 20, 24, 20, 24, 24, 28, 24, 28, 28, 32, 28, 32, 32, 36,
                                    4,  8,  8,  12, 8,  12, 12, 16, 12, 16, 16, 20, 16, 20, 20, 24,
                                    20, 24, 24, 28, 24, 28, 28, 32, 28, 32, 32, 36, 32, 36, 36, 40};
    return sizes[extras];
}

/* An item's optional fields, and its value behind them. The unlocked get makes one of these with
 * the rarer fields ruled out, and the compiler then drops the code that would read them. */
struct extras {
    char *start;
    unsigned present;
};

ALWAYS_INLINE struct extras item_extras(const struct item *item) {
    return (struct extras){(char *)item->bytes + item->key_length, item->extras};
}

/* Where an optional field lies, if it is present. */
ALWAYS_INLINE char *extra_at(struct extras extras, enum item_extra extra) {
    return extras.start + extras_size(extras.present & (extra - 1));
}

/* 0 if it is absent. */
ALWAYS_INLINE uint32_t extra32(struct extras extras, enum item_extra extra) {
    uint32_t value = 0;
    if (unlikely(extras.present & extra))
        __builtin_memcpy(&value, extra_at(extras, extra), sizeof value);
    return value;
}

ALWAYS_INLINE char *item_extra(const struct item *item, enum item_extra extra) {
    return extra_at(item_extras(item), extra);
}

ALWAYS_INLINE struct chain *item_chain(const struct item *item) {
    return item->extras & EXTRA_CHAIN ? (struct chain *)item_extra(item, EXTRA_CHAIN) : NULL;
}

ALWAYS_INLINE struct str item_key(const struct item *item) {
    return (struct str){item->bytes, item->key_length};
}

/* Prefetches the header, and a key of the usual length. */
ALWAYS_INLINE void item_prefetch_key(const struct item *item) {
    prefetch_to_read(item);
    prefetch_to_read(item->bytes + CACHE_LINE / 2);
}

ALWAYS_INLINE struct item_meta item_meta_with(const struct item *item, struct extras extras) {
    struct item_meta meta = {
        .serial = item->stamp >> (64 - ITEM_SERIAL_BITS) |
                  (uint64_t)extra32(extras, EXTRA_SERIAL_HIGH) << ITEM_SERIAL_BITS,
        .expires = item->expires | (uint64_t)extra32(extras, EXTRA_EXPIRES_HIGH) << 32,
        .flags = extra32(extras, EXTRA_FLAGS),
        .accessed = item->stamp & ITEM_ACCESSED_MASK,
        .marks = item->marks,
    };
    if (unlikely(extras.present & EXTRA_OWN_CAS))
        __builtin_memcpy(&meta.own_cas, extra_at(extras, EXTRA_OWN_CAS), sizeof meta.own_cas);
    return meta;
}

ALWAYS_INLINE struct item_meta item_meta(const struct item *item) {
    return item_meta_with(item, item_extras(item));
}

ALWAYS_INLINE uint64_t item_serial(const struct item *item) {
    return item_meta(item).serial;
}

ALWAYS_INLINE uint64_t item_expires(const struct item *item) {
    return item_meta(item).expires;
}

ALWAYS_INLINE bool has_expired(uint64_t expires, uint64_t now) {
    return expires - 1 < now; /* NEVER wraps round to the latest time of all */
}

ALWAYS_INLINE uint32_t item_value_length(const struct item *item) {
    return unlikely(item->extras & EXTRA_CHAIN) ? item_chain(item)->length
                                                : (uint32_t)item->inline_length;
}

ALWAYS_INLINE uint32_t item_packing(const struct item *item) {
    return extra32(item_extras(item), EXTRA_PACKING);
}

ALWAYS_INLINE uint32_t item_plain_length(const struct item *item) {
    return unlikely(item->extras & EXTRA_PACKING) ? packing_length(item_packing(item))
                                                  : item_value_length(item);
}

/* The bytes before the value. */
ALWAYS_INLINE size_t item_overhead(const struct item *item) {
    return sizeof *item + item->key_length + extras_size(item->extras);
}

ALWAYS_INLINE size_t item_size(const struct item *item) {
    return item_overhead(item) + item_value_length(item);
}

size_t item_size_if_expanded(const struct item *item);

/* The size that clients are told, and that decides its size group. */
ALWAYS_INLINE size_t item_plain_size(const struct item *item) {
    return unlikely(item->extras & EXTRA_PACKING) ? item_size_if_expanded(item) : item_size(item);
}

ALWAYS_INLINE unsigned item_class(const struct item *item) {
    return slabs_class_for(item_overhead(item) + item->inline_length);
}

/* The size group of an item of `size` bytes. Statistics show a group as a slab class. */
ALWAYS_INLINE unsigned item_group(size_t size) {
    return slabs.group_by_half_size[(MIN(size, SLAB_ITEM_CHUNK_MAX + 1) + 1) / 2];
}

ALWAYS_INLINE struct value_cursor item_value(const struct item *item) {
    return (struct value_cursor){{(const char *)item + item_overhead(item), item->inline_length},
                                 item->extras & EXTRA_CHAIN ? item_chain(item)->first : NULL};
}

ALWAYS_INLINE struct piece *piece_next(const struct piece *piece) {
    for (size_t i = 0; i < COUNT_OF(piece->later); i++)
        prefetch_to_read(arena.start + piece->later[i] * slabs.item_chunk_max);
    return piece->next;
}

ALWAYS_INLINE void item_next(struct value_cursor *cursor) {
    const struct piece *piece = cursor->next;
    *cursor = piece ? (struct value_cursor){{piece->bytes, piece->length}, piece_next(piece)}
                    : (struct value_cursor){0};
}

/* Copies the first `length` bytes of the value, as it is held. */
void item_copy_value(const struct item *item, size_t length, char *out);

/* Writing */

ALWAYS_INLINE void item_set_stamp(struct item *item, uint64_t serial, uint32_t accessed) {
    item->stamp = serial << (64 - ITEM_SERIAL_BITS) | (accessed & ITEM_ACCESSED_MASK);
}

struct item_shape item_shape(const struct item_spec *spec);
/* The shape of the same item, when its value is held with this packing in `length` bytes. */
struct item_shape item_shape_repacked(struct item_shape shape, uint32_t packing, size_t length);
bool item_has_shape(const struct item *item, struct item_shape shape);

/* Whether an item of this shape can be written over this one. */
bool item_can_become(const struct item *item, struct item_shape shape);

/* Where item_alloc() gets its chunks. May return NULL. */
typedef void *chunk_source(void *context, unsigned cls);

/* Returns an unlinked item, or NULL having returned to `cache` what it took. */
struct item *item_alloc(struct item_shape shape, struct chunk_cache *cache, chunk_source *source,
                        void *context);
void item_free(struct item *item, struct chunk_cache *cache);
/* Frees an item that has left the table, or leaves that to the last reply that has it pinned. */
void item_discard(struct item *item, struct chunk_cache *cache);

/* Writes key and value into an unlinked item of that shape, or over an item that can become it,
 * which may be the spec's `kept`. Leaves the other fields to item_set_meta(). */
void item_fill(struct item *item, const struct item_spec *spec, struct item_shape shape);
/* The same for an unlinked item, with `kept` in place of the value of the spec's `kept`. */
void item_fill_from(struct item *item, const struct item_spec *spec, struct value_cursor kept);

/* Builds a stand-in for an item on flash, in the caller's memory. It has the key, the fields and
 * the value's length, but no value. */
void item_init_hollow(struct item *item, const struct item_spec *spec);

/* Whether the item has the optional fields that `meta` needs. */
bool item_holds_meta(const struct item *item, const struct item_meta *meta);
void item_set_meta(struct item *item, const struct item_meta *meta);
void item_set_packing(struct item *item, uint32_t packing);

/* Copy an unpinned item, or one of its pieces, to another chunk of the same class. */
void item_move(const struct item *item, struct item *to);
bool item_has_piece(const struct item *item, const struct piece *piece);
void item_move_piece(struct item *item, const struct piece *piece, struct piece *to);

/* Stripes */

/* The keys are divided among many stripes by their hash. A stripe's lock guards its keys' items,
 * their buckets, and these fields. A thread holds at most one stripe at a time, so stripes cannot
 * deadlock. */
struct stripe {
    struct lock lock;
    uint32_t flush_epoch;    /* the last flush that it has noticed */
    uint64_t last_serial;    /* the highest that any of its items has had */
    uint64_t flushed_serial; /* its items up to this serial are flushed */
    uint64_t ghost_tags;     /* for engine/sizing.h, in a cache line that is at hand anyway */
} __attribute__((aligned(CACHE_LINE / 2)));

extern struct stripes {
    struct stripe *all;
    uint32_t count; /* a power of two */
    _Atomic uint32_t flush_epoch;
} stripes;

bool stripes_init(size_t memory_limit);
void stripes_destroy(void);

ALWAYS_INLINE size_t stripe_number(uint64_t hash) {
    return hash & (stripes.count - 1);
}

ALWAYS_INLINE struct stripe *stripe_for(uint64_t hash) {
    return &stripes.all[stripe_number(hash)];
}

ALWAYS_INLINE void stripe_lock(struct stripe *stripe) {
    lock_take(&stripe->lock);
    uint32_t epoch = stripes.flush_epoch;
    if (unlikely(stripe->flush_epoch != epoch)) {
        stripe->flush_epoch = epoch;
        stripe->flushed_serial = stripe->last_serial;
    }
}

ALWAYS_INLINE void stripe_unlock(struct stripe *stripe) {
    lock_release(&stripe->lock);
}

/* For CHECK(). It cannot tell which thread has the lock. */
ALWAYS_INLINE bool stripe_is_locked(const struct stripe *stripe) {
    return lock_is_held(&stripe->lock);
}

/* Flushes every item that is stored by now, at once and without a lock: each stripe notes its last
 * serial the next time that it is locked. */
void stripes_flush(void);

ALWAYS_INLINE bool stripe_has_flushed(const struct stripe *stripe, uint64_t serial) {
    return serial <= stripe->flushed_serial;
}

/* entry.h: one key, under its stripe's lock. Everything that links, changes or unlinks an item does
 * it through an entry, which keeps table, memory, counters and expiry hints in step.
 *
 * Nothing here makes room: a write that finds none fails, and notes what it lacked. */
#pragma once

#include "base/check.h"
#include "engine/describe.h"

/* What an operation lacked. */
enum shortage {
    SHORT_OF_NOTHING,
    SHORT_OF_CHUNKS,
    SHORT_OF_SLOTS,
    SHORT_OF_COPY,      /* a large value has to be copied, which is too slow to do under the lock */
    SHORT_OF_BUFFER,    /* the client has no room for the value */
    SHORT_OF_EXPANSION, /* the item has to be made plain */
    SHORT_OF_RECORD,    /* the item has to be read from flash */
    SHORT_OF_RECALL,    /* and then brought back to RAM */
};

/* An item that was allocated, and perhaps filled, while the stripe was unlocked. The next try at
 * the write links it. */
struct prepared {
    struct item *item; /* or NULL */
    bool filled;
    uint64_t source; /* the serial of the key's item, if it was filled with that item's value */
};

struct entry {
    struct cache_ctx *ctx;
    struct cache_key key;
    struct stripe *stripe;
    struct item *item; /* NULL if the key has none */
    struct slot slot;  /* the item's */
    /* If the item is on flash, its index entry. `item` is then a stand-in, and there is no slot. */
    struct flash_entry *flashed;
    enum cache_lookup lookup;
    bool announced; /* observers have been told of the lookup */
    bool added;     /* the table has a new key */

    /* For a second try at writing. */
    enum shortage shortage;
    bool gave_up; /* no room could be made, so this try is the last */
    struct prepared prepared;
    struct item_spec wanted; /* what the last try failed to write */
    struct item_shape wanted_shape;
};

/* Locks the entry's stripe and finds its key's live item. A dead one is freed. */
void entry_lock(struct entry *entry);

/* Tells observers what the lookup found, unless that has been done. */
void entry_announce_lookup(struct entry *entry);

/* An entry for what a slot of a locked stripe holds, dead or alive. It needs no closing, and serves
 * only for removing the item or recording a hit. */
void entry_at(struct entry *entry, struct cache_ctx *ctx, struct stripe *stripe, struct slot slot,
              uint64_t hash);

/* The same for a key that the locked stripe does not have. It serves only for recording a miss. */
ALWAYS_INLINE void entry_absent(struct entry *entry, struct cache_ctx *ctx, struct stripe *stripe,
                                const struct cache_key *key) {
    entry->ctx = ctx;
    entry->stripe = stripe;
    entry->key = *key;
    entry->item = NULL;
    entry->lookup = LOOKUP_ABSENT;
}

/* Returns the serial for a new value of the key. */
uint64_t entry_new_serial(struct entry *entry);

/* Makes `spec` the key's item. False if there is no room. The spec's `kept` is the entry's item, or
 * else an upload with the whole value, which becomes the entry's item if it has the right shape. */
bool entry_write(struct entry *entry, const struct item_spec *spec);

/* Notes what the operation lacks, so that operation_retry() can get it. On the last try (`gave_up`)
 * it notes nothing, and the operation fails. Always returns false, for the caller to return. */
bool entry_fall_short(struct entry *entry, enum shortage shortage);

/* Puts an unlinked item, which holds the same value in another form, in the place of the entry's.
 * It gets that one's key, fields and history. */
void entry_repack(struct entry *entry, struct item *item);

/* If `spec` is built on the key's present value, as an append is, returns that value's serial, and
 * otherwise 0. It tells whether a copy made without the lock is still good. */
uint64_t entry_source(const struct entry *entry, const struct item_spec *spec);

/* Like entry_write(), for the item's fields alone. It keeps its value. */
bool entry_update(struct entry *entry, const struct item_meta *meta);

/* Tells the eviction policy that a client wanted the key. That is a hit on its item, or on its
 * ghost if it was evicted. */
void entry_note_demand(struct entry *entry);

/* Counts a get that found no item, and its cause as far as the key's ghost tells. */
void entry_count_miss(struct entry *entry);

/* Removes the ghosts of a key that a client deletes, so that a later miss is not blamed on
 * eviction. */
void entry_forget(struct entry *entry);

/* Sets those marks on the item, and with MARK_FETCHED its time of access too. The header is written
 * only if that changes it, so that a hot item stays shared between cores. */
ALWAYS_INLINE void item_note_access(const struct cache_ctx *ctx, struct item *item,
                                    unsigned marks) {
    if (marks & ~item->marks)
        item->marks |= marks;
    if (marks & MARK_FETCHED && seconds_since(ctx, item->stamp & ITEM_ACCESSED_MASK) > 0)
        item_set_stamp(item, item_serial(item), ctx->now_seconds);
}

void entry_delete(struct entry *entry);
void entry_evict(struct entry *entry);
/* Frees an item that now lives on flash. */
void entry_move_out(struct entry *entry);

/* Frees the item if it has expired or was flushed, and returns whether it did. */
bool entry_reclaim(struct entry *entry, bool by_crawler);

/* lookup.h: lets an operation treat a flashed item like one in RAM.
 *
 * When a key is not in RAM, the operation says how much of its item it needs. Once that has been
 * read, the entry is given a stand-in: an item with the right key, fields and length, but no value.
 * The operation's rules then run on it unchanged. Writing a new value replaces the flashed item,
 * and a new expiry or mark is copied to the index when the entry is closed. Any other change needs
 * the item back in RAM first.
 *
 * Locks: the entry's stripe is held, unless a function says otherwise. */
#pragma once

#include "engine/entry.h"
#include "engine/flash/fetcher.h"

enum flash_need {
    /* Reads nothing, and trusts the fingerprint. That is enough to overwrite or delete an item: if
     * it is another key's, the cache merely loses that one. */
    NEED_PRESENCE,
    NEED_FIELDS,
    NEED_VALUE,  /* for flash_value() */
    NEED_IN_RAM, /* the entry gets a real item */
};

/* Looks for the entry's key on flash. CACHE_OK if the operation may go on, with or without an item.
 * Otherwise the entry has a shortage, or it is CACHE_NO_MEMORY because RAM has no room for it. */
enum cache_status flash_reach(struct entry *entry, enum flash_need need);

/* Whether the entry's key seems to be on flash. If so, flash_reach() announces the lookup. */
bool flash_has(const struct entry *entry);

/* Whether a flashed item can be given this `exptime` where it is. */
bool flash_can_expire(const struct cache_ctx *ctx, int64_t exptime);

/* The stored bytes of the stand-in's value, until the thread's next operation has ended. */
struct str flash_value(const struct entry *entry);

/* Counts a hit on the stand-in, which may earn its item a place in RAM. */
void flash_note_hit(const struct entry *entry);

/* Copies the stand-in's expiry and marks to the index. */
void flash_write_back(struct entry *entry);

/* Frees the record that the operation has used. Call it with no lock held. */
void flash_end_operation(struct cache_ctx *ctx);

/* Leaves that record with the client, for when the operation is repeated. */
void flash_suspend_operation(struct cache_ctx *ctx);

/* Drops the item that the thread last found on flash, because its value does not expand. Does
 * nothing if the key has changed since. Call it with no lock held. */
void flash_lose_last_found(struct cache_ctx *ctx);

/* The parts of flash_reach(), for walks and recalls. */

struct fetch_request flash_request(const struct flash_entry *flashed, bool value);

/* The item that an index entry and its record describe. */
struct item_spec flash_spec(const struct cache_ctx *ctx, const struct flash_entry *flashed,
                            const struct record *record);

/* Gives the entry a stand-in for that item. */
void flash_stand_in(struct entry *entry, struct flash_entry *flashed, const struct item_spec *spec);

/* Removes an entry whose record could not be read. */
void flash_lose(struct cache_ctx *ctx, const struct stripe *stripe, struct flash_entry *flashed);

/* recent.h: the plain values that a thread has lately expanded.
 *
 * A value is often read again soon. Finding it here spares expanding it again. Its item stays
 * compressed, so nothing has to be undone when the copy is dropped.
 *
 * A copy is known by its key's hash and its item's serial, which changes with every new value that
 * could be compressed. So the copy of an old value need not be removed: nobody asks for it again.
 * The copies lie end to end in a ring, where new ones overwrite the oldest.
 *
 * Threads: each has its own. */
#pragma once

#include "cache.h"

struct value_id {
    uint64_t hash, serial;
};

/* Ready for use when zeroed. It takes its memory with the first copy. */
struct recent {
    struct recent_slot *slots; /* an index of the copies */
    char *ring;                /* in the same block */
    size_t size;
    uint64_t written; /* how many bytes the ring has ever given out */
};

/* Returns the copy, which stays until the next recent_reserve(); or NULL. */
const char *recent_find(const struct recent *recent, struct value_id id);

/* Returns room for a copy, or NULL if it is too long to keep or memory ran out. */
char *recent_reserve(struct recent *recent, size_t length);

/* Says whose copy, of that length, has been written to the latest room. */
void recent_add(struct recent *recent, struct value_id id, size_t length);

/* Starts to fetch what recent_find() will read for these keys. The ring must have its memory. */
void recent_prefetch(const struct recent *recent, struct cache_key *const *keys, size_t count);

void recent_free(struct recent *recent);

#include "tools/mcctl/guard.h"

#include <limits.h>
#include <stdlib.h>
#include <xxhash.h>

#include "tools/mcctl/console.h"

/* Wrong for one key in a thousand after two million claims. */
#define FILTER_BYTES (4 * MB)
#define FILTER_PROBES 5
#define ADD_SLOTS 65536

void guard_free(struct guard *guard) {
    free(guard->claimed);
    free(guard->added_at);
}

static size_t filter_bit(uint64_t hash, unsigned probe) {
    return (hash + probe * (hash >> 32 | 1)) % (FILTER_BYTES * CHAR_BIT);
}

void guard_claim(struct guard *guard, struct str key) {
    if (!guard->claimed)
        guard->claimed = allocated(calloc(FILTER_BYTES, 1));
    uint64_t hash = XXH3_64bits(key.at, key.len);
    for (unsigned probe = 0; probe < FILTER_PROBES; probe++)
        setbit(guard->claimed, filter_bit(hash, probe));
}

bool guard_is_claimed(const struct guard *guard, struct str key) {
    if (!guard->claimed)
        return false;
    uint64_t hash = XXH3_64bits(key.at, key.len);
    for (unsigned probe = 0; probe < FILTER_PROBES; probe++)
        if (isclr(guard->claimed, filter_bit(hash, probe)))
            return false;
    return true;
}

bool guard_has_claims(const struct guard *guard) {
    return guard->claimed != NULL;
}

bool guard_allows(const struct guard *guard, struct str key) {
    return !guard->is_closed && !guard_is_claimed(guard, key);
}

static size_t add_slot(struct str key) {
    return XXH3_64bits(key.at, key.len) % ADD_SLOTS;
}

void guard_note_add(struct guard *guard, struct str key, uint64_t barrier) {
    if (!guard->added_at)
        guard->added_at = allocated(calloc(ADD_SLOTS, sizeof(*guard->added_at)));
    guard->added_at[add_slot(key)] = (uint32_t)barrier;
}

bool guard_add_is_unconfirmed(const struct guard *guard, struct str key, uint64_t barriers_heard) {
    return guard->added_at && guard->added_at[add_slot(key)] > barriers_heard;
}

/* guard.h: the keys that clients have touched on a target, and that mcctl must not add there.
 *
 * CAS protects a client's value, but a delete leaves nothing to compare with. The guard remembers
 * such keys, as claims, in fixed memory. It forgets none, but may take another key for one. */
#pragma once

#include "base/str.h"

struct guard {
    uint8_t *claimed;   /* a Bloom filter */
    uint32_t *added_at; /* by key hash: the barrier that will confirm mcctl's latest add */
    bool is_closed;     /* clients may have deleted any key */
};

/* A guard is ready for use when zeroed. */
void guard_free(struct guard *guard);

void guard_claim(struct guard *guard, struct str key);
bool guard_is_claimed(const struct guard *guard, struct str key);
bool guard_has_claims(const struct guard *guard);

/* Whether the key may be added. */
bool guard_allows(const struct guard *guard, struct str key);

/* A client's delete may be on its way through the feed while mcctl adds the key. Until `barrier`
 * is heard, a change to the key may therefore be older than the add. */
void guard_note_add(struct guard *guard, struct str key, uint64_t barrier);
bool guard_add_is_unconfirmed(const struct guard *guard, struct str key, uint64_t barriers_heard);

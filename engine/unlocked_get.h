/* unlocked_get.h: the usual get, which takes no lock.
 *
 * cache_glimpse() and cache_confirm() are its two halves. Between them, what is needed is copied
 * from the item. The second then checks by the stripe's sequence
 * lock that nothing changed meanwhile; base/lock.h shows the pattern. The get takes effect at that
 * check, so it is linearizable like any other.
 *
 * Until the check, the item may be freed, its page given to another class, or the page's memory
 * returned to the system. All that is harmless: pages and buckets stay mapped for good, and no
 * address or length is used before it has passed a check itself.
 *
 * A hit is recorded in the key's history and the item's time of access. For a hot key both are up
 * to date, and then the get writes nothing that another thread reads. To record anything, a miss
 * too, it takes the lock at the version that it read, and so need not search again. */
#pragma once

#include "engine/context.h"

/* Serves a get that only reads, if it misses or if it hits a small, uncompressed item, and sets
 * `status`. In every other case it returns false having changed nothing, and the get must be made
 * under the lock. */
bool unlocked_get(struct cache_ctx *ctx, const struct get_req *req, struct cache_hit *hit,
                  enum cache_status *status);

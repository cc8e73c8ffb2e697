/* operation.h: the frame around each operation on a key: lock, decide, make room, unlock.
 *
 * Making room means locking other stripes, and a thread may hold only one. So a write that finds no
 * room fails without a change. The operation then unlocks, makes room, and decides afresh, because
 * another client may have changed the key meanwhile:
 *
 *     operation_open(&entry, ctx, key);
 *     do status = decide_and_write(&entry);
 *     while (operation_retry(&entry));
 *     operation_close(&entry);
 */
#pragma once

#include "engine/entry.h"

/* Locks the key and finds its live item. */
void operation_open(struct entry *entry, struct cache_ctx *ctx, const struct cache_key *key);

/* If the last write found no room, unlocks, makes some, locks the key again and returns true. When
 * none can be made, that happens once, and then the failure stands. */
bool operation_retry(struct entry *entry);

/* Unlocks the key, and then does this thread's share of the upkeep. */
void operation_close(struct entry *entry);

/* operation.h: the frame around each operation on a key: lock, decide, make room, unlock.
 *
 * Making room means locking other stripes, and a thread may hold only one. So a write that finds no
 * room fails without a change. The operation then unlocks, makes room, and decides afresh, because
 * another client may have changed the key meanwhile:
 *
 *     operation_open(&entry, ctx, key);
 *     do status = decide_and_write(&entry);
 *     while (operation_retry(&entry));
 *     if (operation_must_wait(&entry))
 *         return operation_suspend(&entry);
 *     operation_close(&entry);
 *
 * What the thread cannot get by itself, such as memory that other clients hold, the client has to
 * wait for. The operation then leaves no trace, and is repeated later.
 */
#pragma once

#include "engine/flash/lookup.h"

/* Locks the key and finds its live item. */
void operation_open(struct entry *entry, struct cache_ctx *ctx, const struct cache_key *key);

/* Each try begins with this. If the key is not in RAM, it looks on flash and gets as much of the
 * item as `need` says. Unless the result is CACHE_OK, the try must end at once and return it. This
 * is a macro so that `need` is worked out only when flash is asked. */
#define OPERATION_REACH(entry, need)                                                               \
    (unlikely((entry)->ctx->flash) && !(entry)->item ? flash_reach(entry, need) : CACHE_OK)

/* If the last try lacked something, unlocks, gets it, locks the key again and returns true. When it
 * cannot be had, either the client must wait, or there is one more try and its failure stands. */
bool operation_retry(struct entry *entry);

ALWAYS_INLINE bool operation_must_wait(const struct entry *entry) {
    return unlikely(entry->shortage != SHORT_OF_NOTHING);
}

/* Whether this is the repetition of an operation that had to wait. */
ALWAYS_INLINE bool operation_is_resumed(const struct entry *entry) {
    return unlikely(entry->ctx->client->wait.since_ms != 0);
}

/* Ends an operation that must wait, whose key is unlocked already. Returns CACHE_WAIT. */
enum cache_status operation_suspend(struct entry *entry);

/* Unlocks the key, and then does this thread's share of the upkeep. */
void operation_close(struct entry *entry);

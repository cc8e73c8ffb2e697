/* budget.h: shares --buffer-memory among all connections, by making some of them wait.
 *
 * While less than half of the budget is in use, a connection takes memory as it needs it. After
 * that it has to queue for a grant, which covers the whole of its request or reply. So whoever has
 * a grant can finish without asking again, and the waiting connections cannot deadlock.
 *
 * Grants go to both ends of the queue. Those for the oldest make sure that everyone is served.
 * Those for the newest protect newcomers from a queue full of stalled clients: each of these would
 * hold its grant for seconds before it is found out and closed.
 *
 * Threads: a claim belongs to its connection's worker. Holding nothing costs nothing, holding
 * memory costs an atomic addition, and only the queue and the grants need a lock. */
#pragma once

#include <stdbool.h>

#include "base/list.h"
#include "base/util.h"
#include "base/wait.h"

/* A connection never waits for a request or a value of this size, so small ones are always served.
 * It is also what a turn may read or reply when the budget is short. */
#define BUDGET_ALLOWANCE (16 * KB)

enum claim_state { CLAIM_FREE, CLAIM_QUEUED, CLAIM_GRANTED_AS_OLDEST, CLAIM_GRANTED_AS_NEWEST };

/* One connection's share. Ready for use when zeroed but for `waker`. */
struct claim {
    struct waker *waker; /* called when a queued claim is granted */
    _Atomic enum claim_state state;
    /* Unless it is free, these are under the budget's lock. */
    size_t held;     /* allocated now */
    size_t reserved; /* queued for or granted, `held` included */
    struct list_link link;
};

/* How many more bytes the claim may take without asking; at least BUDGET_ALLOWANCE. */
size_t budget_room(const struct claim *claim);

/* Asks for `step` more bytes now, of a job that needs `rest` more to finish. If the answer is no,
 * the claim is queued for all of `rest`: ask again when its waker has been called. */
bool budget_request(struct claim *claim, size_t step, size_t rest);

/* Whether `step` more bytes can be had without queueing. */
bool budget_is_ample(size_t step);

/* Records what the connection holds now. */
void budget_record(struct claim *claim, size_t held);

/* The same when its job is done: the unused part of a grant goes back, or it leaves the queue. */
void budget_settle(struct claim *claim, size_t held);

static inline bool claim_is_granted(const struct claim *claim) {
    return claim->state > CLAIM_QUEUED;
}

/* Whether the claim holds enough to keep others waiting. */
static inline bool claim_is_large(const struct claim *claim) {
    return claim->held > BUDGET_ALLOWANCE || claim_is_granted(claim);
}

bool budget_has_waiters(void);
size_t budget_used(void);

/* Returns freed buffers to the system after a crowd has left. For one thread, now and then. */
void budget_trim(void);

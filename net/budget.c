#include "net/budget.h"

#include <pthread.h>

#include "base/check.h"
#include "base/heap.h"
#include "base/settings.h"

/* How the budget is divided, in eighths. Connections take the first four without asking. Grants to
 * the oldest go up to five in all, so they may use what is free of those four. Grants to the newest
 * have two of their own. The last eighth covers the connections' allowances. */
#define UNASKED_SHARE 4
#define OLDEST_SHARE 5
#define NEWEST_SHARE 2

/* Less than this is part of what any connection costs, and is not counted. */
#define UNCOUNTED_BYTES 512
/* No ordinary read leaves more input than this. */
#define ORDINARY_INPUT_MAX (192 * KB)
#define TRIM_BYTES (4 * MB)

static _Atomic size_t used; /* held or granted */
static _Atomic size_t peak; /* since the last trim; roughly, as threads may race to raise it */
static _Atomic size_t waiter_count;

/* Wakers are called under this lock. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct list queue; /* the oldest first */
static size_t granted[CLAIM_GRANTED_AS_NEWEST + 1];

static size_t share(unsigned eighths) {
    return (size_t)load_relaxed(&settings.buffer_memory) / 8 * eighths;
}

static size_t charge_of(const struct claim *claim) {
    return claim_is_granted(claim) ? MAX(claim->held, claim->reserved) : claim->held;
}

static void change_used(size_t before, size_t after) {
    size_t now = atomic_fetch_add(&used, after - before) + after - before;
    if (after > before && now > load_relaxed(&peak))
        store_relaxed(&peak, now);
}

/* Changes a claim, and keeps the queue and the sums in step with it. Under the lock. */
static void change_claim(struct claim *claim, enum claim_state state, size_t held,
                         size_t reserved) {
    size_t before = charge_of(claim);
    if (claim_is_granted(claim))
        granted[claim->state] -= before;
    if (claim->state == CLAIM_QUEUED && state != CLAIM_QUEUED) {
        list_remove(&queue, &claim->link);
        waiter_count--;
    } else if (claim->state != CLAIM_QUEUED && state == CLAIM_QUEUED) {
        list_append(&queue, &claim->link);
        waiter_count++;
    }
    if (held != claim->held) /* Its owner reads these without the lock, and only it changes them. */
        claim->held = held;
    if (reserved != claim->reserved)
        claim->reserved = reserved;
    claim->state = state;
    if (state > CLAIM_QUEUED)
        granted[state] += charge_of(claim);
    change_used(before, charge_of(claim));
}

/* If no grant is out, the oldest gets one even if its share is used up. Waiting connections may be
 * holding all of that share, and would otherwise wait for each other for ever. */
static bool fits_as_oldest(const struct claim *claim) {
    size_t others = used - granted[CLAIM_GRANTED_AS_NEWEST] - claim->held;
    return granted[CLAIM_GRANTED_AS_OLDEST] == 0 || others + claim->reserved <= share(OLDEST_SHARE);
}

/* Half of this share is kept for a claim that has just arrived. One that is far larger than the
 * share, which only a very long line is, must wait until it is the oldest. */
static bool fits_as_newest(const struct claim *claim, bool just_arrived) {
    size_t others = granted[CLAIM_GRANTED_AS_NEWEST];
    return others == 0 ? claim->reserved <= share(NEWEST_SHARE + 1)
                       : others + claim->reserved <= share(NEWEST_SHARE - !just_arrived);
}

/* Grants what fits. `arrival` is the claim that has just been queued, or NULL. Under the lock. */
static void serve_queue(const struct claim *arrival) {
    while (queue.first) {
        struct claim *claim = LIST_MEMBER(queue.first, struct claim, link);
        enum claim_state state = CLAIM_GRANTED_AS_OLDEST;
        if (!fits_as_oldest(claim)) {
            claim = LIST_MEMBER(queue.last, struct claim, link);
            state = CLAIM_GRANTED_AS_NEWEST;
            if (!fits_as_newest(claim, claim == arrival))
                return;
        }
        change_claim(claim, state, claim->held, claim->reserved);
        if (claim != arrival)
            wake(claim->waker);
    }
}

static size_t unasked_room(void) {
    size_t limit = share(UNASKED_SHARE);
    return load_relaxed(&waiter_count) > 0 ? 0 : limit - MIN(limit, load_relaxed(&used));
}

static size_t granted_room(const struct claim *claim) {
    return claim_is_granted(claim) ? charge_of(claim) - claim->held : 0;
}

size_t budget_room(const struct claim *claim) {
    size_t unasked = unasked_room();
    return MAX(MAX(unasked, granted_room(claim)), BUDGET_ALLOWANCE);
}

bool budget_is_ample(size_t step) {
    return step <= unasked_room();
}

bool budget_request(struct claim *claim, size_t step, size_t rest) {
    if (step <= granted_room(claim) || (claim->state == CLAIM_FREE && budget_is_ample(step)))
        return true;
    pthread_mutex_lock(&lock);
    if (claim_is_granted(claim) && claim->held > ORDINARY_INPUT_MAX) {
        /* It holds a very long line. If it queued again, the next such line could get a grant too,
         * and so on without bound. So its grant is enlarged. */
        change_claim(claim, claim->state, claim->held, claim->held + rest);
    } else if (claim->state != CLAIM_QUEUED && step > granted_room(claim)) {
        change_claim(claim, CLAIM_QUEUED, claim->held, claim->held + rest);
        serve_queue(claim);
    }
    bool given = claim->state != CLAIM_QUEUED;
    pthread_mutex_unlock(&lock);
    return given;
}

OUT_OF_LINE static void update(struct claim *claim, size_t held, bool done) {
    if (claim->state == CLAIM_FREE) {
        bool fell = held < claim->held;
        change_used(claim->held, held);
        claim->held = held;
        if (!fell || waiter_count == 0)
            return;
    }
    pthread_mutex_lock(&lock);
    bool ends = done && (claim->state == CLAIM_QUEUED || held <= BUDGET_ALLOWANCE);
    change_claim(claim, ends ? CLAIM_FREE : claim->state, held, done ? 0 : claim->reserved);
    serve_queue(NULL);
    pthread_mutex_unlock(&lock);
}

static size_t counted(size_t held) {
    return held > UNCOUNTED_BYTES ? held : 0;
}

void budget_record(struct claim *claim, size_t held) {
    if (unlikely(counted(held) != claim->held))
        update(claim, counted(held), claim_is_granted(claim) && claim->reserved == 0);
}

void budget_settle(struct claim *claim, size_t held) {
    if (unlikely(counted(held) != claim->held || claim->state != CLAIM_FREE))
        update(claim, counted(held), true);
}

bool budget_has_waiters(void) {
    return waiter_count > 0;
}

size_t budget_used(void) {
    return used;
}

void budget_trim(void) {
    if (peak > used + TRIM_BYTES) {
        peak = used;
        heap_trim();
    }
}

/* lock.h: a lock for the few places that every request passes, which are held for nanoseconds and
 * rarely contended. It costs one atomic instruction where a pthread mutex costs two, because
 * waiters poll and so nobody has to wake them. Ready for use when zeroed. */
#pragma once

#include <stdbool.h>

#include "base/check.h"
#include "base/util.h"

struct lock {
    _Atomic bool held;
};

void lock_wait(struct lock *lock);

ALWAYS_INLINE bool lock_try(struct lock *lock) {
    return !atomic_exchange_explicit(&lock->held, true, memory_order_acquire);
}

ALWAYS_INLINE void lock_take(struct lock *lock) {
    if (unlikely(!lock_try(lock)))
        lock_wait(lock);
}

ALWAYS_INLINE bool lock_is_held(const struct lock *lock) {
    return load_relaxed(&lock->held);
}

ALWAYS_INLINE void lock_release(struct lock *lock) {
    atomic_store_explicit(&lock->held, false, memory_order_release);
}

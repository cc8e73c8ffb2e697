/* lock.h: a sequence lock, which guards each stripe of the table.
 *
 * It is a counter that is odd while the lock is held, so it also tells a reader whether anything
 * has changed. Such a reader takes no lock and writes nothing, and any number of cores can read one
 * hot key without moving a cache line between them:
 *
 *     uint32_t version = lock_version(lock);
 *     ... copy what the lock guards; it may be changing, so trust none of it yet ...
 *     if (lock_is_at(lock, version))
 *         ... the copy is what a holder of the lock would have seen ...
 *
 * It is held for nanoseconds, so a thread that wants it polls. Everything else uses a pthread
 * mutex. Ready for use when zeroed. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/check.h"
#include "base/util.h"

struct lock {
    _Atomic uint32_t version;
};

/* The thread sanitizer knows no fences, and is told to overlook a reader's accesses instead. */
#if defined(__SANITIZE_THREAD__)
void AnnotateIgnoreReadsBegin(const char *file, int line);
void AnnotateIgnoreReadsEnd(const char *file, int line);
#define UNLOCKED_READS_BEGIN() AnnotateIgnoreReadsBegin(__FILE__, __LINE__)
#define UNLOCKED_READS_END() AnnotateIgnoreReadsEnd(__FILE__, __LINE__)
#define LOCK_FENCE(order) atomic_signal_fence(order)
#else
#define UNLOCKED_READS_BEGIN() ((void)0)
#define UNLOCKED_READS_END() ((void)0)
#define LOCK_FENCE(order) atomic_thread_fence(order)
#endif

/* Writers */

ALWAYS_INLINE bool lock_is_held(const struct lock *lock) {
    return load_relaxed(&lock->version) & 1;
}

/* The fence keeps the holder's writes from being seen before the odd version is. */
ALWAYS_INLINE bool lock_try(struct lock *lock) {
    if (atomic_fetch_or_explicit(&lock->version, 1, memory_order_acquire) & 1)
        return false;
    LOCK_FENCE(memory_order_release);
    return true;
}

void lock_wait(struct lock *lock);

ALWAYS_INLINE void lock_take(struct lock *lock) {
    if (unlikely(!lock_try(lock)))
        lock_wait(lock);
}

ALWAYS_INLINE void lock_release(struct lock *lock) {
    atomic_store_explicit(&lock->version, load_relaxed(&lock->version) + 1, memory_order_release);
}

/* Readers */

/* Never waits. If the lock is held, this returns the version before, so lock_is_at() will fail. */
ALWAYS_INLINE uint32_t lock_version(const struct lock *lock) {
    return atomic_load_explicit(&lock->version, memory_order_acquire) & ~1U;
}

/* Whether the lock has been free all the time since lock_version(). */
ALWAYS_INLINE bool lock_is_at(const struct lock *lock, uint32_t version) {
    LOCK_FENCE(memory_order_acquire);
    return load_relaxed(&lock->version) == version;
}

/* Takes the lock only if it is still at `version`. For a reader that finds it has to write. */
ALWAYS_INLINE bool lock_take_at(struct lock *lock, uint32_t version) {
    LOCK_FENCE(memory_order_acquire);
    if (!atomic_compare_exchange_strong(&lock->version, &version, version + 1))
        return false;
    LOCK_FENCE(memory_order_release);
    return true;
}

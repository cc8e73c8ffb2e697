#include "base/lock.h"

#include <sched.h>
#include <unistd.h>

#define SPINS 200
#define YIELDS 16
#define NAP_US 20

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

/* A holder that takes longer than the spins is rebuilding a stripe, or has lost its core, perhaps
 * to us. So we give way, and at last sleep. */
RARELY_RUN void lock_wait(struct lock *lock) {
    for (unsigned tries = 0; lock_is_held(lock) || !lock_try(lock); tries++) {
        if (tries < SPINS)
            relax();
        else if (tries < SPINS + YIELDS)
            sched_yield();
        else
            usleep(NAP_US);
    }
}

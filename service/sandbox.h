/* sandbox.h: -o drop_privileges, which limits the system calls of a daemon that has started.
 *
 * If a client ever took the process over, it could not run a program, start a process, reach
 * another machine or look into other processes. Without -e it could not write a file either.
 * A call that is not allowed fails with EPERM. That is as safe as killing the process, and a
 * library that tries something optional does not cost us the cache. */
#pragma once

#include <stdbool.h>

#ifdef HAVE_SECCOMP

/* Confines every thread, for good. Does nothing without the option. Logs why it failed. */
bool sandbox_enter(void);

#else /* The option is refused. */

static inline bool sandbox_enter(void) {
    return true;
}

#endif

/* systemd.h: socket activation and readiness. Started by anything else, these do nothing.
 * For the main thread. */
#pragma once

#include <stdbool.h>

#ifdef HAVE_SYSTEMD

/* Makes listeners of the sockets that systemd passed, if any, or logs why it cannot. */
bool systemd_adopt_sockets(void);

bool systemd_ready(void);
void systemd_stopping(void);

#else

static inline bool systemd_adopt_sockets(void) {
    return true;
}

static inline bool systemd_ready(void) {
    return true;
}

static inline void systemd_stopping(void) {}

#endif

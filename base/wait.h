/* wait.h: why a client's request cannot go on, and how it learns that it can.
 *
 * No request blocks its worker. One that lacks something stores the reason and returns, having
 * changed nothing. The worker serves other clients, and later runs the same request again from its
 * start. It may do so too early, so the request must check again for what it lacked. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum wait_reason {
    WAIT_NONE,
    WAIT_INPUT,  /* for the client to send more */
    WAIT_OUTPUT, /* for the client to read what has been sent */
    WAIT_TURN,   /* for the worker's other clients to have their turn */
    WAIT_BUFFER, /* for a share of --buffer-memory */
    WAIT_MEMORY, /* for other clients to finish with the cache's memory */
    WAIT_DISK,   /* for flash to read an item, or to take those that must make room */
    WAIT_EVENTS, /* a watcher, for something to report */
    WAIT_LOGIN,  /* for another thread to check a password */
};

struct wait {
    enum wait_reason reason;
    size_t bytes;      /* WAIT_BUFFER: how many it needs */
    uint64_t since_ms; /* when the request first had to wait; 0 if it has not */
};

/* Ends a wait from any thread. Whoever keeps a pointer to a waker must call it under a lock, and
 * forget it under the same lock when the client leaves. */
struct waker {
    void (*wake)(struct waker *waker);
};

static inline void wake(struct waker *waker) {
    waker->wake(waker);
}

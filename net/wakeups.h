/* wakeups.h: a worker's list of connections that can go on, because their wait has ended.
 *
 * Threads: any may add to the list. The worker resumes them on the next round of its event loop,
 * after it has polled the sockets, so a connection that adds itself lets the others go first. */
#pragma once

#include <event2/event.h>
#include <pthread.h>
#include <stdbool.h>

#include "base/list.h"

/* A connection's place in the list. Ready for use when zeroed. */
struct wakeup {
    struct list_link link;
    bool listed;
};

struct wakeups {
    void (*resume)(struct wakeup *wakeup);
    pthread_t owner;    /* the worker sets this when it starts */
    struct event *bell; /* an eventfd, for other threads */
    struct event
        *timer; /* with no delay; the owner sets this instead, which needs no system call */
    pthread_mutex_t lock; /* guards what follows, and each wakeup. Nothing is taken under it */
    struct list list;
    size_t count;
};

/* For a zeroed struct. Whether or not it succeeds, wakeups_free() undoes it. */
bool wakeups_init(struct wakeups *wakeups, struct event_base *base,
                  void (*resume)(struct wakeup *wakeup));
void wakeups_free(struct wakeups *wakeups);

/* It is no error to add one that is listed, or to remove one that is not. */
void wakeups_add(struct wakeups *wakeups, struct wakeup *wakeup);
void wakeups_remove(struct wakeups *wakeups, struct wakeup *wakeup);

/* For the worker: resumes the listed connections without waiting for the next round. */
void wakeups_resume_now(struct wakeups *wakeups);

/* trigger.h: what makes libevent call a connection back: its socket becoming ready, or a timeout.
 *
 * It stays set after it has fired, and setting it to what it is already costs nothing. So a
 * connection that only ever waits for input makes no epoll_ctl() call after its first. */
#pragma once

#include <event2/event.h>
#include <event2/event_struct.h>
#include <stdbool.h>

#include "base/check.h"

#define NO_TIMEOUT (-1)

struct trigger {
    struct event event;
    short events;       /* EV_READ, EV_WRITE, both or neither */
    int64_t timeout_ms; /* counted afresh each time that it fires */
};

static inline void trigger_init(struct trigger *trigger, struct event_base *base, int fd,
                                event_callback_fn callback, void *context) {
    event_assign(&trigger->event, base, fd, EV_PERSIST, callback, context);
    trigger->events = 0;
    trigger->timeout_ms = NO_TIMEOUT;
}

bool trigger_change(struct trigger *trigger, short events, int64_t timeout_ms);

/* False if there is no memory for it. */
static inline bool trigger_set(struct trigger *trigger, short events, int64_t timeout_ms) {
    return likely(trigger->events == events && trigger->timeout_ms == timeout_ms) ||
           trigger_change(trigger, events, timeout_ms);
}

static inline void trigger_end(struct trigger *trigger) {
    event_del(&trigger->event);
}

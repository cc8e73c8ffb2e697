#include "net/trigger.h"

bool trigger_change(struct trigger *trigger, short events, int64_t timeout_ms) {
    struct event *event = &trigger->event;
    if (trigger->events == events) {
        event_remove_timer(event);
    } else {
        event_del(event);
        event_assign(event, event_get_base(event), event_get_fd(event),
                     (short)(events | EV_PERSIST), event_get_callback(event),
                     event_get_callback_arg(event));
    }
    trigger->events = events;
    trigger->timeout_ms = timeout_ms;
    struct timeval timeout = {timeout_ms / 1000, timeout_ms % 1000 * 1000};
    return event_add(event, timeout_ms == NO_TIMEOUT ? NULL : &timeout) == 0;
}

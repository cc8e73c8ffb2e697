/* long_task.h: runs long work, such as loading the cache, without making the main thread deaf. */
#pragma once

#include <event2/event.h>
#include <stdbool.h>

/* Runs `work` on a thread of its own, and the event loop until it is done. Returns its result.
 * A request to break the loop does not cut the work short, so its sender must keep a note of it. */
bool long_task_run(struct event_base *base, bool (*work)(void));

/* accept.h: the main thread's work: takes new connections, keeps to -c, and hands them
 * to workers. */
#pragma once

#include <event2/event.h>

#include "cache.h"

bool accept_start(struct event_base *base, struct cache_ctx *ctx);
void accept_stop(void);

/* False while new connections are left waiting. From any thread. */
bool accept_is_on(void);

/* http.h: /metrics and /healthz under --metrics, served by the main thread. */
#pragma once

#include <event2/event.h>

#include "cache.h"

/* Does nothing without --metrics. Logs why it failed. */
bool http_start(struct event_base *base, struct cache_ctx *ctx);
void http_stop(void);

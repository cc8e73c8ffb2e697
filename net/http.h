/* http.h: /metrics and /healthz under --metrics, served by the main thread. */
#pragma once

#include <event2/event.h>
#include <stdbool.h>

/* Does nothing without --metrics. Logs why it failed. */
bool http_start(struct event_base *base);
void http_stop(void);

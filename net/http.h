/* http.h: /metrics and /healthz under --metrics, served by the main thread. */
#pragma once

#include <event2/event.h>

#include "base/buf.h"
#include "base/settings.h"

/* Whether --metrics names an address. If not, says why. */
bool http_check(const struct settings *next, struct buf *why);

/* Does nothing without --metrics. Logs why it failed. */
bool http_start(struct event_base *base);
void http_stop(void);

/* Both pages answer "503 not ready" until this is set, and again once it is cleared. */
void http_set_ready(bool ready);

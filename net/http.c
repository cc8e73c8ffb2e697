#include "net/http.h"

#include "base/log.h"
#include "base/settings.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
bool http_start(struct event_base *base, struct cache_ctx *ctx) {
    return !settings.metrics || log_failure("--metrics is not built yet");
}
void http_stop(void) {}

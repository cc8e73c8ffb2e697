#include "admin/watch.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
bool watch_wants_connections(void) {
    return false;
}
void watch_connection(struct cache_ctx *ctx, int client, const char *transport, const char *host,
                      unsigned port, const char *close_reason) {}

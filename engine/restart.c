#include "base/log.h"
#include "cache.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
bool cache_load(struct cache_ctx *ctx, const char *path) {
    return log_failure("-e is not built yet");
}
bool cache_save(struct cache_ctx *ctx, const char *path) {
    return false;
}

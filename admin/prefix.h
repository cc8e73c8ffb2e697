/* prefix.h: flush_prefix, which removes every key that begins with some bytes.
 *
 * A flush runs as its client's job. If the connection ends first, the flush becomes an orphan and
 * goes on in the background, since half a flush would leave stale keys that nobody knows of. */
#pragma once

#include "request.h"

request_handler flush_prefix_command;
void flush_prefix_refine_demand(struct request *request, struct demand *demand);

/* Does one short step for the oldest orphan, and returns false if there was none. From one thread
 * at a time. */
bool flush_prefix_upkeep(struct cache_ctx *ctx);

/* Finishes every orphan. Once the sessions have ended, and before the cache is saved or closed. */
void flush_prefix_finish(struct cache_ctx *ctx);

/* watch.h: streams of events for the clients that asked with `watch`. */
#pragma once

#include "request.h"

/* Whether anyone would hear of watch_connection(). Cheap. */
bool watch_wants_connections(void);

/* A connection opened, if `close_reason` is NULL, or closed. */
void watch_connection(struct cache_ctx *ctx, int client, const char *transport, const char *host,
                      unsigned port, const char *close_reason);

/* flush_prefix has finished. */
void watch_flushed_prefix(struct cache_ctx *ctx, struct str prefix);

request_handler watch_command;
void watch_refine_demand(struct request *request, struct demand *demand);

/* admin.h: starts and stops the modules of this folder, and runs their background work. */
#pragma once

#include "proto.h"

/* Once the cache is open, and before it is loaded. It always succeeds. */
bool admin_start(void);
void admin_stop(void);

/* Does one short step of background work, and returns whether there is more to do now. From one
 * thread, several times a second. */
bool admin_upkeep(struct cache_ctx *ctx);

/* flush_all, with its audit line. False under -F. */
bool admin_flush(struct session *session, int64_t exptime);

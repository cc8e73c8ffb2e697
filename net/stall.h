/* stall.h: decides when a client that makes no progress is closed.
 *
 * A slow client is never closed for being slow. One is closed only if it has neither sent nor taken
 * a byte for STALL_MS while others wait for what it holds, or if idle_timeout says so. */
#pragma once

#include "conn.h"

#define STALL_MS 2000
/* How often a waiting connection is looked at, if it could be holding up others. */
#define STALL_CHECK_MS 200

/* How long a connection that waits for its client may go without a call to stall_check(). */
int64_t stall_check_interval(const struct conn *conn);

/* Returns why the connection must be closed, having counted that; or NULL. */
const char *stall_check(struct conn *conn);

/* A store has had to wait for the cache's memory. */
void stall_note_memory_wait(uint64_t now_ms);

/* stall.h: decides when a client that makes no progress is closed.
 *
 * One is closed only if it has stalled while others wait for what it holds, or if idle_timeout says
 * so. A client that owes us bytes has stalled after STALL_MS without one.
 *
 * A reader's progress is harder to see: its kernel tells us only when much of its receive buffer is
 * free again. So a reader gets READER_STALL_MS, unless it is holding up the budget's queue and has
 * never been seen to read since its socket filled. */
#pragma once

#include "conn.h"

#define STALL_MS 2000
#define READER_STALL_MS 10000
/* How often a waiting connection is looked at, if it could be holding up others. */
#define STALL_CHECK_MS 200

/* How long a connection that waits for its client may go without a call to stall_check(). */
int64_t stall_check_interval(const struct conn *conn);

/* The client has taken bytes of a reply that had filled its socket. */
void stall_note_reading(struct conn *conn, uint64_t now_ms);

/* Returns why the connection must be closed, having counted that; or NULL. `line_too_long` says
 * that the client is still writing a line, and that we have no room for more of it. */
const char *stall_check(struct conn *conn, bool line_too_long);

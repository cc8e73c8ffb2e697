/* conn_report.h: what the log, watchers and `stats conns` say of connections. */
#pragma once

#include "conn.h"

/* It has opened or, if it has a `close_reason`, closed. */
void conn_announce(const struct conn *conn);

/* Notes what it is waiting for, in the words of stock's `stats conns`, which tools know. */
void conn_note_wait(struct conn *conn);

/* From any thread. */
void conn_list(struct worker *worker, connection_visitor *visit, void *context);

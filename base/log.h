/* log.h: lines on standard error, from any thread.
 *
 * Writing may block, as when nobody reads the pipe. So while the daemon serves, lines are queued
 * and a thread of its own writes them. If a megabyte gathers, further lines are counted and
 * dropped. */
#pragma once

#include "base/buf.h"

/* What each -v adds. */
enum log_level { LOG_ERRORS = 1, LOG_COMMANDS = 2 };

/* Before and after these, lines are written at once. Stopping waits only briefly for the rest. */
bool log_start_writer(void);
void log_stop_writer(void);

void log_line(const char *format, ...) PRINTF_LIKE(1);

/* The same, followed by bytes that a client chose, cut short and escaped. */
void log_bytes(struct str bytes, const char *format, ...) PRINTF_LIKE(2);

/* Logs the line and returns false, for a function that fails with a message. */
#define log_failure(...) (log_line(__VA_ARGS__), false)

/* The same for a cause that another function put into `why`, which this frees. */
static inline bool log_cause(const char *context, struct buf *why) {
    log_line("%s: %.*s", context, (int)why->len, buf_str(why).at);
    buf_free(why);
    return false;
}

/* Keeps one message that clients can provoke to a line a minute. Ready for use when zeroed. */
struct log_limit {
    _Atomic uint64_t quiet_until_ms;
};

bool log_allowed(struct log_limit *limit);

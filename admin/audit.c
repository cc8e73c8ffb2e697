#include "admin/audit.h"

#include <inttypes.h>
#include <pthread.h>

#include "base/clock.h"
#include "base/encode.h"
#include "base/log.h"
#include "proto.h"

#define PERIOD_MS 10000
#define LINES_PER_PERIOD 10
/* Enough for any key. */
#define SHOWN_BYTES_MAX 250

static const char *const kind_names[AUDIT_KINDS] = {
    [AUDIT_FLUSH] = "flush_all",      [AUDIT_FLUSH_PREFIX] = "flush_prefix",
    [AUDIT_LIMIT] = "cache_memlimit", [AUDIT_VERBOSITY] = "verbosity",
    [AUDIT_RELOAD] = "reloads",       [AUDIT_SHUTDOWN] = "shutdowns",
    [AUDIT_LOGIN] = "failed logins",  [AUDIT_DENIAL] = "denied requests",
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct period {
    uint64_t ends_ms;
    uint64_t events; /* logged or not */
} periods[AUDIT_KINDS];

/* Under the lock. */
static void end_period(enum audit_kind kind) {
    if (periods[kind].events > LINES_PER_PERIOD)
        log_line("audit: %" PRIu64 " more lines about %s were left out",
                 periods[kind].events - LINES_PER_PERIOD, kind_names[kind]);
    periods[kind] = (struct period){0};
}

static bool is_within_limit(enum audit_kind kind) {
    struct period *period = &periods[kind];
    uint64_t now = clock_ms();
    pthread_mutex_lock(&lock);
    if (now >= period->ends_ms) {
        end_period(kind);
        period->ends_ms = now + PERIOD_MS;
    }
    bool within = ++period->events <= LINES_PER_PERIOD;
    pthread_mutex_unlock(&lock);
    return within;
}

void audit_report_omissions(bool stopping) {
    uint64_t now = clock_ms();
    pthread_mutex_lock(&lock);
    for (enum audit_kind kind = 0; kind < AUDIT_KINDS; kind++) {
        if (stopping || now >= periods[kind].ends_ms)
            end_period(kind);
    }
    pthread_mutex_unlock(&lock);
}

static void finish_line(struct buf *line, const struct session *session) {
    if (session)
        session_describe(session, line);
    log_line("audit: %.*s", (int)line->len, buf_str(line).at);
    buf_free(line);
}

void audit(enum audit_kind kind, const struct session *session, const char *format, ...) {
    if (!is_within_limit(kind))
        return;
    struct buf line = {0};
    va_list arguments;
    va_start(arguments, format);
    buf_vprintf(&line, format, arguments);
    va_end(arguments);
    finish_line(&line, session);
}

void audit_bytes(enum audit_kind kind, const struct session *session, const char *text,
                 struct str bytes) {
    if (!is_within_limit(kind))
        return;
    struct buf line = {0};
    buf_put(&line, str_of(text));
    percent_escape(&line, (struct str){bytes.at, MIN(bytes.len, SHOWN_BYTES_MAX)});
    finish_line(&line, session);
}

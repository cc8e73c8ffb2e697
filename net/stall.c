#include "net/stall.h"

#include "base/clock.h"
#include "base/log.h"

/* libevent's timers run on a coarser clock than ours, and may fire this much early by it. */
#define TIMER_SLACK_MS 20

/* For this long after a socket has filled, bytes may still be on their way to the client's kernel.
 * That they arrive does not show that the client reads. */
#define IN_FLIGHT_MS 500

int64_t stall_check_interval(const struct conn *conn) {
    if (unlikely(conn->wait == WAIT_OUTPUT || claim_is_large(&conn->busy->claim)))
        return STALL_CHECK_MS;
    int64_t idle_seconds = load_relaxed(&settings.idle_timeout);
    return idle_seconds > 0 ? idle_seconds * 1000 : NO_TIMEOUT;
}

void stall_note_reading(struct conn *conn, uint64_t now_ms) {
    conn->progress_ms = now_ms;
    conn->is_known_to_read |= now_ms >= conn->busy->filled_ms + IN_FLIGHT_MS;
}

/* The kernel reports a socket as writable only when much of its queue has gone. The queue's length
 * shows smaller steps. */
static bool has_taken_bytes(struct conn *conn) {
    int before = conn->busy->unacknowledged;
    conn->busy->unacknowledged = stream_unsent(&conn->stream);
    return conn->busy->unacknowledged < before;
}

static uint64_t patience_ms(const struct conn *conn) {
    bool is_reader = reply_size(&conn->busy->out) > 0;
    return is_reader && (conn->is_known_to_read || !claim_is_granted(&conn->busy->claim))
               ? READER_STALL_MS
               : STALL_MS;
}

/* A connection that is itself queued for the budget is held back by us, not by its client. */
static bool keeps_others_waiting(const struct conn *conn, uint64_t now) {
    return (claim_is_large(&conn->busy->claim) && conn->busy->claim.state != CLAIM_QUEUED &&
            budget_has_waiters()) ||
           (reply_has_pins(&conn->busy->out) && cache_needs_pinned_memory(now));
}

const char *stall_check(struct conn *conn, bool line_too_long) {
    uint64_t now = clock_ms();
    if (reply_size(&conn->busy->out) > 0 && has_taken_bytes(conn))
        stall_note_reading(conn, now);
    uint64_t stalled_ms = now - conn->progress_ms;
    uint64_t idle_ms = (uint64_t)settings.idle_timeout * 1000;
    if (idle_ms > 0 && stalled_ms + TIMER_SLACK_MS >= idle_ms && conn->wait != WAIT_BUFFER) {
        stat_inc(conn->worker->stats, idle_kicks);
        return "idle_timeout";
    }
    if (stalled_ms < patience_ms(conn) || !(line_too_long || keeps_others_waiting(conn, now)))
        return NULL;
    static struct log_limit limits[2];
    if (log_allowed(&limits[line_too_long]))
        log_line(line_too_long
                     ? "closed a client that read no replies while it wrote a line longer "
                       "than half of --buffer-memory"
                     : "closed a client that had stalled while others needed its memory");
    stat_inc(conn->worker->stats, buffer_kicks);
    return "error";
}

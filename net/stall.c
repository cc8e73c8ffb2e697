#include "net/stall.h"

#include "base/clock.h"
#include "base/log.h"

/* libevent's timers run on a coarser clock than ours, and may fire this much early by it. */
#define TIMER_SLACK_MS 20

/* A store that waits for memory tries again every few milliseconds, and so keeps this fresh. */
static _Atomic uint64_t memory_wanted_ms;

void stall_note_memory_wait(uint64_t now_ms) {
    store_relaxed(&memory_wanted_ms, now_ms);
}

int64_t stall_check_interval(const struct conn *conn) {
    if (unlikely(conn->wait == WAIT_OUTPUT || claim_is_large(&conn->claim)))
        return STALL_CHECK_MS;
    int64_t idle_seconds = load_relaxed(&settings.idle_timeout);
    return idle_seconds > 0 ? idle_seconds * 1000 : NO_TIMEOUT;
}

/* The kernel reports a socket as writable only when much of its queue has gone, so a slow reader
 * would seem to have stalled. The queue's length shows its every step. */
static bool has_taken_bytes(struct conn *conn) {
    int before = conn->unacknowledged;
    conn->unacknowledged = stream_unsent(&conn->stream);
    return conn->unacknowledged < before;
}

/* A connection that is itself queued for the budget is held back by us, not by its client. */
static bool keeps_others_waiting(const struct conn *conn, uint64_t now) {
    return (claim_is_large(&conn->claim) && conn->claim.state != CLAIM_QUEUED &&
            budget_has_waiters()) ||
           (reply_has_pins(&conn->out) && now < load_relaxed(&memory_wanted_ms) + STALL_CHECK_MS);
}

const char *stall_check(struct conn *conn) {
    uint64_t now = clock_ms();
    if (reply_size(&conn->out) > 0 && has_taken_bytes(conn))
        conn->progress_ms = now;
    uint64_t stalled_ms = now - conn->progress_ms;
    uint64_t idle_ms = (uint64_t)settings.idle_timeout * 1000;
    if (idle_ms > 0 && stalled_ms + TIMER_SLACK_MS >= idle_ms && conn->wait != WAIT_BUFFER) {
        stat_inc(conn->worker->stats, idle_kicks);
        return "idle_timeout";
    }
    if (stalled_ms < STALL_MS || !keeps_others_waiting(conn, now))
        return NULL;
    static struct log_limit limit;
    if (log_allowed(&limit))
        log_line("closed a client that had stalled for %d s, while others waited for its memory",
                 STALL_MS / 1000);
    stat_inc(conn->worker->stats, buffer_kicks);
    return "error";
}

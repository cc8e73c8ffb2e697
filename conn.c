/* The connection's state machine; doc/architecture.md has its diagram.
 *
 * Each state is a function that does what it can without blocking, and returns the next state. One
 * that cannot go on calls wait_for(), which stores the reason and the state to resume in. A socket
 * event, a timer or a waker then drives the connection again.
 *
 * The usual turn is one read, one run that ends in one send, and nothing else. */
#include "conn.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "net/conn_report.h"
#include "net/stall.h"

/* A client that has more to do than this many runs or reads lets the others have a turn. */
#define STEPS_PER_TURN 4
#define SEGMENTS_PER_SEND 240 /* They fill under a page of the stack. */
#define LINGER_MS 1000
#define MEMORY_RETRY_MS 2

_Atomic int64_t conn_count;

static size_t footprint(const struct conn *conn) {
    return conn->busy->in.kept.cap + upload_footprint(&conn->busy->session.upload) +
           reply_footprint(&conn->busy->out);
}

/* Ending a turn */

static enum conn_state close_for(struct conn *conn, const char *reason) {
    conn->close_reason = reason;
    return CONN_CLOSED;
}

static enum conn_state out_of_memory(struct conn *conn) {
    static struct log_limit limit;
    if (log_allowed(&limit))
        log_line("closed a connection, because the system has no memory for its buffers");
    stat_inc(conn->worker->stats, malloc_fails);
    return close_for(conn, "error");
}

static int64_t timeout_for(const struct conn *conn) {
    switch (conn->wait) {
    case WAIT_INPUT:
        if (unlikely(conn->close_reason))
            return LINGER_MS;
        if (unlikely(conn->busy->session.upload.state == UPLOAD_IN_CACHE))
            return INBOX_UPLOAD_PAUSE_MS;
        return stall_check_interval(conn);
    case WAIT_OUTPUT:
        return stall_check_interval(conn);
    case WAIT_BUFFER:
        return STALL_CHECK_MS;
    case WAIT_MEMORY:
        /* Two stores may each get half of the memory, and both fail. Unequal delays part them. */
        return MEMORY_RETRY_MS + conn->stream.fd % 4;
    default:
        return NO_TIMEOUT;
    }
}

/* `events` are those of the socket that end the wait. */
static enum conn_state wait_for(struct conn *conn, enum wait_reason reason, short events,
                                enum conn_state resume) {
    conn->state = resume;
    conn->wait = reason;
    if (likely(reason != WAIT_DISK)) /* after which the reply will do it */
        stream_acknowledge(&conn->stream);
    budget_record(&conn->busy->claim, footprint(conn));
    conn_note_wait(conn);
    return trigger_set(&conn->trigger, events, timeout_for(conn)) ? CONN_WAITING
                                                                  : out_of_memory(conn);
}

/* For a wait that a waker or a timer ends. The socket is left watched as it is, since that saves
 * two system calls if nothing arrives meanwhile; see on_event(). */
static enum conn_state suspend(struct conn *conn, enum wait_reason reason, enum conn_state resume) {
    return wait_for(conn, reason, conn->trigger.events, resume);
}

static enum conn_state yield(struct conn *conn, enum conn_state resume) {
    stat_inc(conn->worker->stats, conn_yields);
    wake(&conn->waker);
    return suspend(conn, WAIT_TURN, resume);
}

static enum conn_state go_on(struct conn *conn, enum conn_state next) {
    return ++conn->steps < STEPS_PER_TURN ? next : yield(conn, next);
}

/* Asks the budget for `step` more bytes now, and for `rest` if it has to queue. */
static bool may_take(struct conn *conn, size_t step, size_t rest) {
    budget_record(&conn->busy->claim, footprint(conn));
    bool was_queued = conn->busy->claim.state == CLAIM_QUEUED;
    bool given = budget_request(&conn->busy->claim, step, rest);
    stat_add(conn->worker->stats, buffer_waits, !given && !was_queued);
    return given;
}

/* TLS may have to write in order to read, and the reverse. */
static short event_wanted(ssize_t outcome) {
    return outcome == STREAM_WANTS_READ ? EV_READ : EV_WRITE;
}

/* Reading */

static enum conn_state after_empty_read(struct conn *conn, ssize_t outcome, enum conn_state again) {
    if (conn->busy->in.kept.failed)
        return out_of_memory(conn);
    if (outcome == 0 || outcome == STREAM_FAILED)
        return close_for(conn, outcome == 0 ? "normal" : "error");
    /* TLS has read part of a record, or the connection has just ended a wait for us, or we have
     * read on in the hope of more. In none of these cases has the client stalled. */
    conn->progress_ms = clock_ms();
    return wait_for(conn, WAIT_INPUT, event_wanted(outcome), again);
}

static enum conn_state await_input(struct conn *conn, enum conn_state state) {
    return unlikely(stream_has_buffered(&conn->stream))
               ? yield(conn, state)
               : wait_for(conn, WAIT_INPUT, EV_READ, state);
}

static enum conn_state state_read(struct conn *conn) {
    struct inbox *in = &conn->busy->in;
    ssize_t count;
    if (likely(!inbox_is_long(in))) {
        count = inbox_read(in, &conn->stream, conn->worker->input, budget_room(&conn->busy->claim));
    } else {
        size_t growth = inbox_growth(in);
        if (growth > 0 && !may_take(conn, growth, growth))
            return suspend(conn, WAIT_BUFFER, CONN_READ);
        count = inbox_append(in, &conn->stream);
    }
    if (unlikely(count <= 0))
        return after_empty_read(conn, count, CONN_READ);
    return in->fresh.len > 0 && in->fresh.len <= PARKED_BYTES_MAX ? CONN_PARKED : CONN_RUN;
}

/* An upload in the cache moves to a buffer if its client stalls, and must not have to wait then. So
 * it goes to the cache only if the budget has room for all of it. */
static enum conn_state begin_upload(struct conn *conn) {
    struct session *session = &conn->busy->session;
    struct missing_value value = session->missing;
    struct str input = inbox_bytes(&conn->busy->in);
    size_t missing = value.offset + value.length - input.len;
    session_begin_upload(
        session, input,
        budget_is_ample(value.length) &&
            inbox_favours_cache(&conn->busy->in, &conn->stream, value.length, missing));
    if (session->upload.state == UPLOAD_NONE)
        return CONN_RUN;
    stat_add(conn->worker->stats, direct_uploads, session->upload.state == UPLOAD_IN_CACHE);
    inbox_truncate(&conn->busy->in, value.offset);
    if (conn->busy->in.kept.failed || session->upload.buffer.failed)
        return out_of_memory(conn);
    return go_on(conn, CONN_UPLOAD);
}

/* A buffer grows with the bytes that have arrived, not with the length that was declared. Returns
 * false if the budget says no. */
static bool enlarge_upload(struct conn *conn, struct upload *upload) {
    size_t missing = upload_missing(upload);
    size_t step = MAX(upload->filled, INBOX_HEAD_BYTES);
    size_t unread = step < missing ? stream_unread(&conn->stream) : 0;
    step = MIN(MAX(step, unread), missing);
    if (!may_take(conn, step, missing))
        return false;
    buf_resize(&upload->buffer, upload->filled + step);
    return true;
}

static enum conn_state state_upload(struct conn *conn) {
    struct upload *upload = &conn->busy->session.upload;
    if (upload_is_out_of_room(upload) && !enlarge_upload(conn, upload))
        return suspend(conn, WAIT_BUFFER, CONN_UPLOAD);
    if (upload->buffer.failed)
        return out_of_memory(conn);
    ssize_t count =
        inbox_read_upload(&conn->busy->in, &conn->stream, upload, conn->worker->input,
                          budget_is_ample(INBOX_SHARED_BYTES) ? SIZE_MAX : INBOX_HEAD_BYTES);
    if (count <= 0)
        return after_empty_read(conn, count, CONN_UPLOAD);
    if (upload_missing(upload) == 0) {
        conn->worker->trusts_newcomers |= conn->busy->in.habits.sender != SENDER_UNKNOWN;
        return CONN_RUN;
    }
    conn->progress_ms = clock_ms();
    bool reads_on =
        upload_is_out_of_room(upload) || inbox_expects_more(&conn->stream, (size_t)count);
    return reads_on ? go_on(conn, CONN_UPLOAD) : await_input(conn, CONN_UPLOAD);
}

/* Reads and drops input until the client hangs up. That is all that a watcher's input is good for.
 * A client that is being closed gets LINGER_MS of it: closing with input unread would reset the
 * connection, and the client might lose the error line. */
static enum conn_state state_discard(struct conn *conn) {
    inbox_keep(&conn->busy->in, 0);
    ssize_t count =
        stream_read(&conn->stream, &(struct iovec){conn->worker->input, INBOX_SHARED_BYTES}, 1);
    bool ended = count == 0 || count == STREAM_FAILED;
    if (!conn->close_reason)
        return ended ? close_for(conn, count == 0 ? "normal" : "error") : CONN_RUN;
    return ended || clock_ms() >= conn->progress_ms + LINGER_MS
               ? CONN_CLOSED
               : wait_for(conn, WAIT_INPUT, EV_READ, CONN_DISCARD);
}

/* Running */

static enum conn_state begin_closing(struct conn *conn) {
    conn->close_reason = conn->busy->session.at_fault ? "error" : "normal";
    if (!conn->busy->session.at_fault && inbox_bytes(&conn->busy->in).len == 0)
        return CONN_CLOSED;
    stream_finish(&conn->stream);
    return CONN_DISCARD;
}

/* Once all replies are sent, the connection waits for whatever its session does. */
static enum conn_state after_sending(struct conn *conn) {
    struct session *session = &conn->busy->session;
    const struct wait *wait = &session->client.wait;
    switch (wait->reason) {
    case WAIT_INPUT:
        return unlikely(session->missing.length > UPLOAD_BYTES_MIN) ? begin_upload(conn)
                                                                    : await_input(conn, CONN_READ);
    case WAIT_TURN:
        return session->job ? yield(conn, CONN_RUN) : go_on(conn, CONN_RUN);
    case WAIT_BUFFER:
        return may_take(conn, wait->bytes, wait->bytes + BUDGET_ALLOWANCE)
                   ? go_on(conn, CONN_RUN)
                   : suspend(conn, WAIT_BUFFER, CONN_RUN);
    case WAIT_MEMORY:
        return suspend(conn, WAIT_MEMORY, CONN_RUN);
    case WAIT_EVENTS:
        inbox_keep(&conn->busy->in, 0);
        return wait_for(conn, WAIT_EVENTS, EV_READ, CONN_DISCARD);
    case WAIT_NONE:
        return begin_closing(conn);
    default:
        return suspend(conn, wait->reason, CONN_RUN);
    }
}

OUT_OF_LINE static ssize_t write_with_pins(struct stream *stream, const struct reply *reply) {
    struct iovec segments[SEGMENTS_PER_SEND];
    return stream_write(stream, segments, reply_segments(reply, segments, SEGMENTS_PER_SEND));
}

/* Sends what the socket takes, and drops that from the reply. Answers as stream_write() does. */
static ssize_t send_reply(struct conn *conn, struct reply *reply) {
    struct iovec whole;
    ssize_t sent = unlikely(reply_has_pins(reply))
                       ? write_with_pins(&conn->stream, reply)
                       : stream_write(&conn->stream, &whole, reply_segments(reply, &whole, 1));
    reply_drop(reply, conn->worker->ctx, (size_t)MAX(sent, 0));
    return sent;
}

/* A job whose work needs no reply goes on meanwhile. */
static enum conn_state await_output(struct conn *conn, ssize_t outcome) {
    conn->busy->unacknowledged = stream_unsent(&conn->stream);
    if (session_work(&conn->busy->session))
        return yield(conn, CONN_WRITE);
    return wait_for(conn, WAIT_OUTPUT, event_wanted(outcome), CONN_WRITE);
}

/* A connection that waits for the disk alone keeps its grant and its reads, or it might never have
 * both at once. That wait always ends. In any other, it gives up what it does not use. */
static void settle_after_run(struct conn *conn) {
    struct cache_client *client = &conn->busy->session.client;
    if (unlikely(client->wait.reason == WAIT_DISK) && reply_size(&conn->busy->out) == 0)
        return;
    budget_settle(&conn->busy->claim, footprint(conn));
    if (unlikely(cache_client_has_reads(client)))
        cache_client_pause(conn->worker->ctx, client);
}

static enum conn_state state_run(struct conn *conn) {
    struct worker *worker = conn->worker;
    struct session *session = &conn->busy->session;
    conn->progress_ms = cache_begin(worker->ctx, &session->client);
    if (session->client.wait.reason == WAIT_INPUT)
        store_relaxed(&conn->last_request_ms, conn->progress_ms);
    store_relaxed(&conn->state_name, "conn_parse_cmd");
    struct str input = inbox_bytes(&conn->busy->in);
    session_run(session, &input, budget_room(&conn->busy->claim));
    inbox_keep(&conn->busy->in, input.len);
    return CONN_SEND;
}

static enum conn_state state_send(struct conn *conn) {
    struct worker *worker = conn->worker;
    struct reply *reply = &worker->reply;
    bool failed = conn->busy->in.kept.failed || reply->bytes.failed;
    ssize_t sent = !failed && reply_size(reply) > 0 ? send_reply(conn, reply) : 0;
    if (unlikely(reply_size(reply) > 0) && !failed && sent != STREAM_FAILED)
        reply_move(reply, worker->ctx, &conn->busy->out);
    reply_clear(reply, worker->ctx);
    settle_after_run(conn);

    if (unlikely(failed || conn->busy->out.bytes.failed))
        return out_of_memory(conn);
    if (unlikely(sent == STREAM_FAILED))
        return close_for(conn, "error");
    if (likely(reply_size(&conn->busy->out) == 0))
        return after_sending(conn);
    conn->busy->filled_ms = conn->progress_ms;
    return await_output(conn, sent);
}

/* Writing what the socket did not take at first */

static enum conn_state state_write(struct conn *conn) {
    ssize_t sent = send_reply(conn, &conn->busy->out);
    if (sent == STREAM_FAILED)
        return close_for(conn, "error");
    if (sent > 0)
        stall_note_reading(conn, clock_ms());
    if (reply_size(&conn->busy->out) > 0)
        return await_output(conn, sent);
    reply_free(&conn->busy->out, conn->worker->ctx);
    budget_settle(&conn->busy->claim, footprint(conn));
    /* Reading ahead may have added input, and a waker may have been called. So the session is asked
     * again what it waits for. */
    return conn->busy->session.closing ? begin_closing(conn) : go_on(conn, CONN_RUN);
}

/* Most clients write a whole get line before they read. If its replies fill the socket while its
 * end is still to come, both sides would wait for ever. So we take in the rest of the line. */
static bool must_read_ahead(const struct conn *conn) {
    struct str kept = inbox_bytes(&conn->busy->in);
    return session_in_long_line(&conn->busy->session) &&
           (stream_unread(&conn->stream) > 0 || stream_has_buffered(&conn->stream)) &&
           !memchr(kept.at, '\n', kept.len);
}

/* A line is granted half of the budget, once. */
static bool line_is_too_long(const struct conn *conn) {
    return claim_is_granted(&conn->busy->claim) &&
           inbox_growth(&conn->busy->in) > budget_room(&conn->busy->claim) &&
           conn->busy->in.kept.len >= (size_t)settings.buffer_memory / 2;
}

static enum conn_state state_read_ahead(struct conn *conn) {
    size_t growth = inbox_growth(&conn->busy->in);
    if (line_is_too_long(conn))
        return CONN_WRITE;
    if (growth > 0 && !may_take(conn, growth, MAX(growth, (size_t)settings.buffer_memory / 2)))
        return wait_for(conn, WAIT_BUFFER, EV_WRITE, CONN_WRITE);
    ssize_t count = inbox_append(&conn->busy->in, &conn->stream);
    if (count == STREAM_FAILED)
        return after_empty_read(conn, count, CONN_READ_AHEAD);
    if (count <= 0)
        return CONN_WRITE;
    conn->progress_ms = clock_ms();
    struct str kept = inbox_bytes(&conn->busy->in);
    if (memchr(kept.at + kept.len - count, '\n', (size_t)count))
        return CONN_WRITE;
    return stream_has_buffered(&conn->stream)
               ? yield(conn, CONN_READ_AHEAD)
               : wait_for(conn, WAIT_OUTPUT, EV_READ | EV_WRITE, CONN_READ_AHEAD);
}

/* Driving it */

static void conn_close(struct conn *conn);

static void drive(struct conn *conn, enum conn_state state) {
    static enum conn_state (*const states[])(struct conn *) = {
        [CONN_READ] = state_read,
        [CONN_UPLOAD] = state_upload,
        [CONN_RUN] = state_run,
        [CONN_SEND] = state_send,
        [CONN_READ_AHEAD] = state_read_ahead,
        [CONN_WRITE] = state_write,
        [CONN_DISCARD] = state_discard,
    };
    if (state != CONN_WAITING) {
        conn->wait = WAIT_NONE;
        conn->steps = 0;
    }
    while (state < CONN_PARKED)
        state = states[state](conn);
    if (state == CONN_PARKED)
        parking_add(&conn->worker->parking, &conn->busy->session, &conn->busy->in.fresh);
    else if (state == CONN_CLOSED)
        conn_close(conn);
    else
        busy_end_if_idle(conn);
}

/* An upload in the cache has had no event for a moment. */
static enum conn_state on_upload_pause(struct conn *conn) {
    if (!inbox_upload_has_stalled(&conn->busy->in, &conn->stream))
        return conn->state;
    conn->worker->trusts_newcomers = false;
    upload_move_to_buffer(&conn->busy->session.upload, conn->worker->ctx);
    return conn->busy->session.upload.buffer.failed
               ? out_of_memory(conn)
               : wait_for(conn, WAIT_INPUT, conn->trigger.events, conn->state);
}

static enum conn_state on_timeout(struct conn *conn) {
    if (conn->close_reason)
        return CONN_CLOSED;
    if (conn->wait == WAIT_MEMORY)
        return stream_is_broken(&conn->stream) ? close_for(conn, "error") : CONN_RUN;
    if (conn->wait == WAIT_INPUT && conn->busy->session.upload.state == UPLOAD_IN_CACHE)
        return on_upload_pause(conn);
    if (conn->wait == WAIT_BUFFER && conn->state != CONN_WRITE)
        return stream_is_broken(&conn->stream) ? close_for(conn, "error") : CONN_WAITING;
    bool holds_back_line = conn->state == CONN_WRITE && must_read_ahead(conn);
    if (holds_back_line && conn->busy->claim.state != CLAIM_QUEUED && !line_is_too_long(conn))
        return CONN_READ_AHEAD;
    const char *reason = stall_check(conn, holds_back_line && line_is_too_long(conn));
    return reason ? close_for(conn, reason) : CONN_WAITING;
}

/* Whether the stored wait is one that an event of the socket ends. */
static bool waits_for_socket(const struct conn *conn) {
    return conn->wait == WAIT_INPUT || conn->wait == WAIT_OUTPUT || conn->wait == WAIT_EVENTS ||
           (conn->wait == WAIT_BUFFER && conn->state == CONN_WRITE);
}

static void on_event(int fd, short what, void *context) {
    (void)fd;
    struct conn *conn = context;
    if (unlikely(conn->wait == WAIT_NONE || conn->wait == WAIT_TURN))
        return; /* It is about to run anyway. */
    if (unlikely(!busy_begin(conn)))
        drive(conn, out_of_memory(conn));
    else if (unlikely(what == EV_TIMEOUT))
        drive(conn, on_timeout(conn));
    else if (likely(waits_for_socket(conn)))
        drive(conn, conn->state);
    else /* It is suspended, and the socket would call again at once. */
        drive(conn, wait_for(conn, conn->wait, 0, conn->state));
}

static void on_wakeup(struct wakeup *wakeup) {
    struct conn *conn = CONTAINER_OF(wakeup, struct conn, wakeup);
    if (conn->wait == WAIT_EVENTS)
        drive(conn, CONN_RUN);
    else if (conn->wait != WAIT_NONE && conn->wait != WAIT_INPUT)
        drive(conn, conn->state);
}

static struct conn *conn_of(struct session *session) {
    return CONTAINER_OF(session, struct busy, session)->conn;
}

static void run_parked(struct session *session) {
    state_run(conn_of(session));
}

static void send_parked(struct session *session) {
    drive(conn_of(session), CONN_SEND);
}

/* From any thread. */
static void wake_conn(struct waker *waker) {
    struct conn *conn = CONTAINER_OF(waker, struct conn, waker);
    wakeups_add(&conn->worker->wakeups, &conn->wakeup);
}

/* Opening and closing */

void conn_open(struct worker *worker, const struct arrival *arrival) {
    struct stream stream;
    struct conn *conn = NULL;
    if (stream_open(&stream, arrival->fd, arrival->listener, worker->stats))
        conn = malloc(sizeof *conn);
    if (!conn) {
        stat_inc(worker->stats, malloc_fails);
        conn_count--;
        stream_close(&stream);
        return;
    }
    *conn =
        (struct conn){.worker = worker,
                      .stream = stream,
                      .habits.sender = worker->trusts_newcomers ? SENDER_TRUSTED : SENDER_UNKNOWN,
                      .saved = saved_session_new(arrival->listener->protocol),
                      .waker = {wake_conn},
                      .listener = arrival->listener,
                      .peer = arrival->peer,
                      .state_name = "conn_new_cmd",
                      .last_request_ms = clock_ms()};
    trigger_init(&conn->trigger, worker->base, stream.fd, on_event, conn);
    pthread_mutex_lock(&worker->conns_lock);
    list_append(&worker->conns, &conn->link);
    pthread_mutex_unlock(&worker->conns_lock);
    stat_inc(worker->stats, total_connections);
    stat_inc(worker->stats, curr_connections);
    conn_announce(conn);
    /* The first request is often there already. */
    drive(conn, busy_begin(conn) ? CONN_READ : out_of_memory(conn));
}

static void conn_close(struct conn *conn) {
    struct worker *worker = conn->worker;
    busy_abandon(conn);
    wakeups_remove(&worker->wakeups, &conn->wakeup);
    trigger_end(&conn->trigger);
    conn_announce(conn);
    pthread_mutex_lock(&worker->conns_lock);
    list_remove(&worker->conns, &conn->link);
    pthread_mutex_unlock(&worker->conns_lock);
    stat_add(worker->stats, curr_connections, -(uint64_t)1);
    conn_count--;
    stream_close(&conn->stream);
    free(conn);
}

void conn_close_all(struct worker *worker) {
    LIST_EACH (struct conn, conn, &worker->conns, link)
        drive(conn, close_for(conn, "shutdown"));
}

bool conns_init(struct worker *worker) {
    pthread_mutex_init(&worker->conns_lock, NULL);
    return wakeups_init(&worker->wakeups, worker->base, on_wakeup) &&
           parking_init(&worker->parking, worker->base, run_parked, send_parked);
}

void conns_free(struct worker *worker) {
    busy_pool_free(&worker->busy_pool);
    parking_free(&worker->parking);
    wakeups_free(&worker->wakeups);
    reply_free(&worker->reply, worker->ctx);
}

/* The connection's state machine. Each state is a function that does what it can without blocking,
 * and returns the next state, or WAIT having said what it waits for.
 *
 *   READ -> (PARKED) -> RUN -> (WRITE) -> READ, RUN or LINGER -> CLOSED
 *
 * The usual turn is one read, one run that ends in one send, and nothing else. */
#include "conn.h"

#include <event2/event_struct.h>
#include <stddef.h>
#include <stdlib.h>

#include "admin/watch.h"
#include "base/clock.h"
#include "base/log.h"

#define NO_TIMEOUT (-1)
#define JOB_POLL_MS 5
#define LINGER_MS 1000
/* How long replies may be stuck before we suspect that the client is still writing its request. */
#define READ_AHEAD_MS 200
/* Less than this is part of what any connection costs, and not charged to the budget. */
#define UNCHARGED_BYTES 512
#define SENDS_PER_TURN 4

enum state { READ, RUN, WRITE, LINGER, /* and those that end a turn: */ PARKED, CLOSED, WAIT };

struct conn {
    struct worker *worker;
    struct stream stream;
    struct session session;
    enum state state;       /* where the next event resumes */
    enum session_need need; /* what the session last asked for */
    struct inbox in;
    struct backlog out;
    unsigned sends;                                               /* in this turn */
    enum { AHEAD_NOT_YET, AHEAD_READING, AHEAD_DONE } read_ahead; /* see read_rest_of_line() */
    int unsent; /* what the kernel had yet to send when we last looked */
    uint64_t progress_ms;
    struct holding holding;
    const char *close_reason;

    struct event event;
    short waiting_for;
    int64_t timeout_ms;

    /* What `stats conns` reads from other threads. */
    LIST_ENTRY(conn) link;
    const struct listener *listener;
    union address peer;
    const char *_Atomic state_name;
    _Atomic uint64_t last_request_ms;
};

_Atomic int64_t conn_count;

static void on_event(int fd, short what, void *context);

static void record_holding(struct conn *conn) {
    size_t bytes = conn->in.kept.buf.cap + conn->out.buf.cap;
    budget_record(&conn->worker->ledger, &conn->holding, bytes > UNCHARGED_BYTES ? bytes : 0,
                  conn->progress_ms);
}

/* Leaving a state */

static enum state close_for(struct conn *conn, const char *reason) {
    conn->close_reason = reason;
    return CLOSED;
}

static enum state out_of_memory(struct conn *conn) {
    stat_inc(conn->worker->stats, malloc_fails);
    return close_for(conn, "error");
}

static int64_t idle_timeout_ms(void) {
    return settings.idle_timeout > 0 ? settings.idle_timeout * 1000 : NO_TIMEOUT;
}

/* The event stays as it is if it can, so that a steady connection costs no epoll_ctl(). */
static enum state wait_for(struct conn *conn, short what, int64_t timeout_ms, enum state resume) {
    conn->state = resume;
    if (likely(conn->waiting_for == what && conn->timeout_ms == timeout_ms))
        return WAIT;
    if (conn->waiting_for == what) {
        event_remove_timer(&conn->event);
    } else {
        if (conn->waiting_for)
            event_del(&conn->event);
        event_assign(&conn->event, conn->worker->base, conn->stream.fd, (short)(what | EV_PERSIST),
                     on_event, conn);
    }
    conn->waiting_for = what;
    conn->timeout_ms = timeout_ms;
    struct timeval timeout = {timeout_ms / 1000, timeout_ms % 1000 * 1000};
    return event_add(&conn->event, timeout_ms == NO_TIMEOUT ? NULL : &timeout) == 0
               ? WAIT
               : out_of_memory(conn);
}

/* Lets the worker's other connections go first: a socket that can be written to is ready
 * at once. */
static enum state yield(struct conn *conn, enum state resume) {
    stat_inc(conn->worker->stats, conn_yields);
    return wait_for(conn, EV_WRITE, idle_timeout_ms(), resume);
}

static enum state wait_to_read(struct conn *conn, short what) {
    if (unlikely(inbox_is_uploading(&conn->in)))
        return wait_for(conn, what, UPLOAD_MS, READ);
    return wait_for(conn, what, conn->need == NEED_TIME ? JOB_POLL_MS : idle_timeout_ms(), READ);
}

/* Where to go once all replies are sent. */
static enum state after_sending(struct conn *conn) {
    switch (conn->need) {
    case NEED_TURN:
        return conn->session.job || ++conn->sends >= SENDS_PER_TURN ? yield(conn, RUN) : RUN;
    case NEED_CLOSE:
        conn->close_reason = conn->session.at_fault ? "error" : "normal";
        if (!conn->session.at_fault && conn->in.kept.buf.len == 0)
            return CLOSED;
        stream_finish(&conn->stream);
        return wait_for(conn, EV_READ, LINGER_MS, LINGER);
    default:
        if (unlikely(conn->in.cut_short))
            return READ;
        return stream_has_buffered(&conn->stream) ? yield(conn, READ) : wait_to_read(conn, EV_READ);
    }
}

/* Reading */

static void note_progress(struct conn *conn) {
    conn->progress_ms = cache_begin(conn->worker->ctx, conn->stream.fd);
}

static ssize_t note_read(struct conn *conn, ssize_t count) {
    if (count > 0)
        stat_add(conn->worker->stats, bytes_read, (size_t)count);
    return count;
}

/* For bytes that draw no reply, unless another read follows at once. */
static void acknowledge(const struct conn *conn) {
    if (conn->listener->transport == TRANSPORT_TCP && !conn->in.cut_short)
        stream_acknowledge(&conn->stream);
}

/* Short requests wait until all ready connections have been read, so that their cache misses
 * overlap as those of a pipeline do. Not being in the ledger, they are not closed meanwhile. */
static bool may_park(const struct conn *conn) {
    return conn->in.fresh.len > 0 && conn->in.fresh.len <= PARKED_BYTES_MAX &&
           conn->need == NEED_INPUT && conn->holding.bytes == 0;
}

static enum state state_read(struct conn *conn) {
    bool owes_ack = conn->in.cut_short;
    ssize_t count = note_read(
        conn, inbox_receive(&conn->in, &conn->stream, &conn->session, conn->worker->input));
    if (likely(count > 0)) {
        conn->read_ahead = AHEAD_NOT_YET;
        if (likely(!inbox_is_uploading(&conn->in)))
            return may_park(conn) ? PARKED : RUN;
        note_progress(conn);
        acknowledge(conn);
        return wait_to_read(conn, EV_READ);
    }
    if (conn->in.kept.buf.failed)
        return out_of_memory(conn);
    if (count == 0 || count == STREAM_FAILED)
        return close_for(conn, count == 0 ? "normal" : "error");
    if (owes_ack)
        acknowledge(conn);
    return wait_to_read(conn, count == STREAM_WANTS_READ ? EV_READ : EV_WRITE);
}

/* Running */

static ssize_t transmit(struct conn *conn, const struct iovec *runs, size_t run_count) {
    ssize_t count = stream_write(&conn->stream, runs, run_count);
    if (count > 0)
        stat_add(conn->worker->stats, bytes_written, (size_t)count);
    return count;
}

static enum state wait_to_write(struct conn *conn, ssize_t outcome) {
    short what = outcome == STREAM_WANTS_READ ? EV_READ : EV_WRITE;
    conn->unsent = stream_unsent(&conn->stream);
    if (!session_in_long_line(&conn->session))
        conn->read_ahead = AHEAD_NOT_YET;
    else if (conn->read_ahead == AHEAD_READING)
        what |= EV_READ;
    else if (conn->read_ahead == AHEAD_NOT_YET)
        return wait_for(conn, what, READ_AHEAD_MS, WRITE);
    return wait_for(conn, what, idle_timeout_ms(), WRITE);
}

/* What the socket does not take is copied, so that no pin outlasts the turn. */
static enum state send_reply(struct conn *conn, struct reply *reply) {
    if (reply->bytes.failed)
        return out_of_memory(conn);
    size_t run_count = reply_gather(reply);
    ssize_t sent = transmit(conn, reply->runs, run_count);
    if (likely(sent == (ssize_t)reply_size(reply)))
        return after_sending(conn);
    if (sent == STREAM_FAILED)
        return close_for(conn, "error");
    reply_copy(reply, (size_t)MAX(sent, 0), &conn->out.buf);
    return conn->out.buf.failed ? out_of_memory(conn) : wait_to_write(conn, sent);
}

static enum state state_run(struct conn *conn) {
    struct worker *worker = conn->worker;
    bool just_read = conn->need == NEED_INPUT;
    struct str input = inbox_bytes(&conn->in);
    note_progress(conn);
    if (just_read)
        store_relaxed(&conn->last_request_ms, conn->progress_ms);
    store_relaxed(&conn->state_name, "conn_parse_cmd");
    conn->need = session_run(&conn->session, &input);
    inbox_keep(&conn->in, conn->need == NEED_TIME ? 0 : input.len); /* a watcher takes no more */

    enum state next;
    if (conn->in.kept.buf.failed) {
        next = out_of_memory(conn);
    } else if (reply_size(&worker->reply) > 0 || worker->reply.bytes.failed) {
        next = send_reply(conn, &worker->reply);
    } else {
        if (just_read && conn->need == NEED_INPUT)
            acknowledge(conn);
        next = after_sending(conn);
    }
    reply_clear(&worker->reply, worker->ctx);
    return next;
}

/* Writing what the socket did not take at first */

/* Most clients write a whole get line before they read. If its replies fill the socket while its
 * end is still to come, both sides would wait for ever; so we take the rest of the line. */
static bool read_rest_of_line(struct conn *conn) {
    ssize_t count = note_read(conn, inbox_read_ahead(&conn->in, &conn->stream));
    struct str kept = inbox_bytes(&conn->in);
    if (count == 0 || (count > 0 && memchr(kept.at + kept.len - count, '\n', (size_t)count)))
        conn->read_ahead = AHEAD_DONE;
    if (count > 0) {
        note_progress(conn);
        conn->need = NEED_TURN;
    }
    return count != STREAM_FAILED;
}

static enum state state_write(struct conn *conn) {
    if (conn->read_ahead == AHEAD_READING && !read_rest_of_line(conn))
        return close_for(conn, "error");
    struct str bytes = backlog_bytes(&conn->out);
    ssize_t sent = transmit(conn, &(struct iovec){(void *)bytes.at, bytes.len}, 1);
    if (sent == STREAM_FAILED)
        return close_for(conn, "error");
    if (sent > 0) {
        note_progress(conn);
        backlog_drop(&conn->out, (size_t)sent);
    }
    return sent == (ssize_t)bytes.len ? after_sending(conn) : wait_to_write(conn, sent);
}

/* Closing with input unread resets the connection, and the client may lose the error line that
 * tells it why. So its input is dropped for a moment first. */
static enum state state_linger(struct conn *conn) {
    inbox_keep(&conn->in, 0);
    ssize_t count = stream_read(&conn->stream, conn->worker->input, INBOX_LENT_BYTES);
    bool more = count > 0 || count == STREAM_WANTS_READ;
    return more && clock_ms() < conn->progress_ms + LINGER_MS ? WAIT : CLOSED;
}

/* Whether the client has taken bytes from the kernel, which wakes us only when it has
 * taken many. */
static bool is_reading_slowly(struct conn *conn) {
    int before = conn->unsent;
    conn->unsent = stream_unsent(&conn->stream);
    if (conn->state != WRITE || conn->unsent >= before)
        return false;
    note_progress(conn);
    return true;
}

static enum state on_timeout(struct conn *conn) {
    if (conn->state == LINGER)
        return CLOSED;
    if (conn->state == READ && conn->need == NEED_TIME)
        return RUN;
    if (inbox_is_uploading(&conn->in))
        return READ;
    if (conn->timeout_ms == READ_AHEAD_MS) {
        conn->read_ahead = AHEAD_READING;
        return WRITE;
    }
    if (is_reading_slowly(conn))
        return WAIT;
    stat_inc(conn->worker->stats, idle_kicks);
    return close_for(conn, "idle_timeout");
}

/* Opening and closing */

static void announce(const struct conn *conn, const char *close_reason) {
    if (settings.verbosity >= LOG_COMMANDS ||
        (settings.verbosity >= LOG_ERRORS && close_reason && strcmp(close_reason, "error") == 0))
        log_line("<%d %s%s", conn->stream.fd, close_reason ? "closed: " : "connected",
                 close_reason ? close_reason : "");
    char host[INET6_ADDRSTRLEN];
    if (watch_wants_connections())
        watch_connection(conn->worker->ctx, conn->stream.fd,
                         conn->listener->transport == TRANSPORT_UNIX ? "local" : "tcp",
                         address_host(&conn->peer, host), address_port(&conn->peer), close_reason);
}

static void conn_close(struct conn *conn) {
    struct worker *worker = conn->worker;
    session_end(&conn->session);
    announce(conn, conn->close_reason);
    pthread_mutex_lock(&worker->conns_lock);
    LIST_REMOVE(conn, link);
    pthread_mutex_unlock(&worker->conns_lock);
    buf_free(&conn->in.kept.buf);
    buf_free(&conn->out.buf);
    record_holding(conn);
    if (conn->waiting_for)
        event_del(&conn->event);
    stat_add(worker->stats, curr_connections, -(uint64_t)1);
    conn_count--;
    stream_close(&conn->stream);
    free(conn);
}

/* In stock's words, which tools know. */
static const char *name_of_wait(const struct conn *conn) {
    if (conn->state == LINGER)
        return "conn_closing";
    if (conn->state == WRITE || conn->need != NEED_INPUT)
        return conn->need == NEED_TIME ? "conn_watch" : "conn_mwrite";
    if (conn->session.decoder.skip > 0)
        return "conn_swallow";
    return conn->session.awaited > 0 ? "conn_nread" : "conn_waiting";
}

static void park(struct conn *conn) {
    struct parking *parking = &conn->worker->parking;
    conn->in.fresh.at =
        memcpy(parking->inputs[parking->count], conn->in.fresh.at, conn->in.fresh.len);
    parking->conns[parking->count++] = conn;
    if (parking->count == 1)
        event_active(parking->event, 0, 0);
    else if (parking->count == PARKED_MAX)
        conn_run_parked(-1, 0, conn->worker);
}

static void drive(struct conn *conn, enum state state) {
    static enum state (*const states[])(struct conn *) = {
        [READ] = state_read, [RUN] = state_run, [WRITE] = state_write, [LINGER] = state_linger};
    struct worker *worker = conn->worker;
    conn->sends = 0;
    while (state < PARKED)
        state = states[state](conn);
    if (state == PARKED) {
        park(conn);
        return;
    }
    if (state == CLOSED) {
        conn_close(conn);
        return;
    }
    store_relaxed(&conn->state_name, name_of_wait(conn));
    record_holding(conn);
    if (conn->holding.bytes > 0 && budget_is_spent())
        worker->on_budget_spent(worker);
}

void conn_run_parked(int fd, short what, void *worker) {
    (void)fd, (void)what;
    struct parking *parking = &((struct worker *)worker)->parking;
    struct session *sessions[PARKED_MAX];
    struct str inputs[PARKED_MAX];
    size_t count = parking->count;
    for (size_t i = 0; i < count; i++) {
        sessions[i] = &parking->conns[i]->session;
        inputs[i] = parking->conns[i]->in.fresh;
    }
    if (count > 1)
        sessions_prefetch(sessions, inputs, count);
    for (size_t i = 0; i < count; i++)
        drive(parking->conns[i], RUN);
    CHECK(parking->count == count); /* none reads again in this turn */
    parking->count = 0;
}

static void on_event(int fd, short what, void *context) {
    (void)fd;
    struct conn *conn = context;
    drive(conn, what == EV_TIMEOUT ? on_timeout(conn) : conn->state);
}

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
    *conn = (struct conn){.worker = worker,
                          .stream = stream,
                          .listener = arrival->listener,
                          .peer = arrival->peer,
                          .state_name = "conn_new_cmd",
                          .last_request_ms = clock_ms()};
    session_init(&conn->session, worker->ctx, &worker->reply, stream.fd,
                 arrival->listener->protocol);
    pthread_mutex_lock(&worker->conns_lock);
    LIST_INSERT_HEAD(&worker->conns, conn, link);
    pthread_mutex_unlock(&worker->conns_lock);
    stat_inc(worker->stats, total_connections);
    stat_inc(worker->stats, curr_connections);
    announce(conn, NULL);
    drive(conn, READ); /* the first request is often there already */
}

void conn_shed_one(struct worker *worker) {
    struct holding *holding = TAILQ_FIRST(&worker->ledger.holdings);
    struct conn *conn = (struct conn *)((char *)holding - offsetof(struct conn, holding));
    if (is_reading_slowly(conn)) {
        record_holding(conn);
        return;
    }
    static struct log_limit limit;
    if (log_allowed(&limit))
        log_line("closed a stalled connection, because --buffer-memory is spent");
    stat_inc(worker->stats, buffer_kicks);
    drive(conn, close_for(conn, "error"));
}

void conn_close_all(struct worker *worker) {
    for (struct conn *next, *conn = LIST_FIRST(&worker->conns); conn; conn = next) {
        next = LIST_NEXT(conn, link);
        drive(conn, close_for(conn, "shutdown"));
    }
}

void conn_list(struct worker *worker, connection_visitor *visit, void *context) {
    struct buf address = {0};
    const struct conn *conn;
    pthread_mutex_lock(&worker->conns_lock);
    LIST_FOREACH (conn, &worker->conns, link) {
        const char *listening_at = conn->listener->name.data;
        uint64_t last_request_ms = conn->last_request_ms;
        address.len = 0;
        if (conn->listener->transport == TRANSPORT_TCP)
            address_describe(&conn->peer, "tcp", &address);
        visit(context, &(struct connection_info){
                           conn->stream.fd, address.len > 0 ? address.data : listening_at,
                           listening_at, conn->state_name, (clock_ms() - last_request_ms) / 1000});
    }
    pthread_mutex_unlock(&worker->conns_lock);
    buf_free(&address);
}

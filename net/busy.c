#include "net/busy.h"

#include <stdlib.h>

#include "conn.h"

/* Enough for all the connections that can be parked, and for the one that is being read. */
#define POOLED_MAX (PARKED_MAX + 1)

static struct busy *take(struct worker *worker) {
    struct busy_pool *pool = &worker->busy_pool;
    struct busy *busy = pool->first;
    if (likely(busy)) {
        pool->first = busy->next;
        pool->count--;
    } else if ((busy = calloc(1, sizeof *busy))) {
        session_init(&busy->session, worker->ctx, &worker->reply, &worker->batches, -1, NULL,
                     PROTOCOL_AUTO);
    }
    return busy;
}

bool busy_begin(struct conn *conn) {
    if (conn->busy)
        return true;
    struct busy *busy = conn->busy = take(conn->worker);
    if (unlikely(!busy))
        return false;
    busy->conn = conn;
    busy->in.habits = conn->habits;
    busy->claim.waker = &conn->waker;
    session_load(&busy->session, &conn->saved, conn->stream.fd, &conn->waker);
    busy->session.peer = &conn->peer;
    return true;
}

static bool holds_no_bytes(const struct busy *busy) {
    return busy->in.kept.cap == 0 && reply_footprint(&busy->out) == 0 &&
           busy->claim.state == CLAIM_FREE && busy->claim.held == 0;
}

void busy_end_if_idle(struct conn *conn) {
    struct busy *busy = conn->busy;
    if (conn->state != CONN_READ || conn->wait != WAIT_INPUT || !holds_no_bytes(busy) ||
        !session_save(&busy->session, &conn->saved))
        return;
    conn->habits = busy->in.habits;
    conn->busy = NULL;
    struct busy_pool *pool = &conn->worker->busy_pool;
    if (unlikely(pool->count == POOLED_MAX)) {
        free(busy);
        return;
    }
    busy->next = pool->first;
    pool->first = busy;
    pool->count++;
}

void busy_abandon(struct conn *conn) {
    struct busy *busy = conn->busy;
    if (!busy) {
        saved_session_end(&conn->saved);
        return;
    }
    session_end(&busy->session);
    budget_settle(&busy->claim, 0);
    buf_free(&busy->in.kept);
    reply_free(&busy->out, conn->worker->ctx);
    free(busy);
    conn->busy = NULL;
}

void busy_pool_free(struct busy_pool *pool) {
    for (struct busy *next; pool->first; pool->first = next) {
        next = pool->first->next;
        free(pool->first);
    }
    pool->count = 0;
}

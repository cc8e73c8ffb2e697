#include "net/conn_report.h"

#include "admin/watch.h"
#include "base/clock.h"
#include "base/log.h"

void conn_announce(const struct conn *conn) {
    const char *close_reason = conn->close_reason;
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

static const char *name_of_wait(const struct conn *conn) {
    const struct session *session = &conn->busy->session;
    if (conn->close_reason)
        return "conn_closing";
    switch (conn->wait) {
    case WAIT_INPUT:
        if (session->decoder.skip > 0)
            return "conn_swallow";
        return conn->state == CONN_UPLOAD || session->missing.length > 0 ? "conn_nread"
                                                                         : "conn_waiting";
    case WAIT_OUTPUT:
    case WAIT_TURN:
        return "conn_mwrite";
    case WAIT_EVENTS:
        return "conn_watch";
    case WAIT_BUFFER:
        return "conn_buffer_wait";
    case WAIT_MEMORY:
        return "conn_memory_wait";
    default:
        return "conn_io_queue";
    }
}

void conn_note_wait(struct conn *conn) {
    store_relaxed(&conn->state_name, name_of_wait(conn));
}

void conn_list(struct worker *worker, connection_visitor *visit, void *context) {
    struct buf address = {0};
    pthread_mutex_lock(&worker->conns_lock);
    LIST_EACH (struct conn, conn, &worker->conns, link) {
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

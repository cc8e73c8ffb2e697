/* conn.h: a client's connection. One worker owns it for life, and makes every call here. */
#pragma once

#include "net/listen.h"
#include "net/trigger.h"
#include "worker.h"

/* conn.c has a function for each of the first seven. */
enum conn_state {
    CONN_READ,       /* read requests */
    CONN_UPLOAD,     /* read a large value */
    CONN_RUN,        /* run requests */
    CONN_SEND,       /* send their replies */
    CONN_WRITE,      /* send what the socket did not take then */
    CONN_READ_AHEAD, /* the same, while reading the rest of a very long line */
    CONN_DISCARD,    /* drop the input of a watcher, or of a client that is being closed */
    /* These end a turn. */
    CONN_PARKED,
    CONN_WAITING,
    CONN_CLOSED,
};

struct conn {
    struct worker *worker;
    enum conn_state state; /* where it resumes */
    enum wait_reason wait; /* why it stopped; WAIT_NONE while it runs or is parked */
    unsigned steps;        /* in this turn */
    bool is_known_to_read; /* it has been seen to take bytes well after its socket filled */
    uint64_t progress_ms;  /* when the client last sent or took bytes, or stopped waiting for us */
    const char *close_reason;
    struct stream stream;

    /* NULL while it is idle. `saved` and `habits` are valid only then. */
    struct busy *busy;
    struct saved_session saved;
    struct habits habits;

    struct trigger trigger;
    struct waker waker;
    struct wakeup wakeup;

    /* What `stats conns` reads from other threads. */
    struct list_link link;
    const struct listener *listener;
    union address peer;
    const char *_Atomic state_name;
    _Atomic uint64_t last_request_ms;
};

/* A connection on its way from the main thread to a worker. */
struct arrival {
    int fd;
    const struct listener *listener;
    union address peer;
};

/* Raised by the main thread for each arrival, and lowered here. */
extern _Atomic int64_t conn_count;

/* Prepares a zeroed worker, whose `base` is set, to serve connections. Whether or not that
 * succeeds, conns_free() undoes it. */
bool conns_init(struct worker *worker);
void conns_free(struct worker *worker);

/* Takes over the arrival's socket, and serves it until it closes. */
void conn_open(struct worker *worker, const struct arrival *arrival);

void conn_close_all(struct worker *worker);

/* conn.h: a client's connection. One worker owns it for life, and makes every call here. */
#pragma once

#include "net/listen.h"
#include "worker.h"

/* A connection on its way from the main thread to a worker. */
struct arrival {
    int fd;
    const struct listener *listener;
    union address peer;
};

/* Raised by the main thread for each arrival, and lowered here. */
extern _Atomic int64_t conn_count;

/* Takes over the arrival's socket, and serves it until it closes. */
void conn_open(struct worker *worker, const struct arrival *arrival);

/* The callback of the worker's `parking.event`. */
void conn_run_parked(int fd, short what, void *worker);

/* Closes the worker's longest stalled connection, unless that turns out to be moving after all. */
void conn_shed_one(struct worker *worker);

void conn_close_all(struct worker *worker);

/* From any thread. */
void conn_list(struct worker *worker, connection_visitor *visit, void *context);

/* busy.h: the part of a connection that it needs only while a request is under way.
 *
 * Most connections are idle most of the time. So a connection borrows this from its worker when
 * input arrives, and gives it back once every request has been answered. An idle connection is then
 * small, and thousands of them work in the same few cache lines.
 *
 * Threads: each worker has a pool of its own. */
#pragma once

#include "net/budget.h"
#include "net/inbox.h"
#include "proto.h"

struct conn;

struct busy {
    struct conn *conn;
    struct inbox in;
    struct session session;
    struct reply out; /* what the socket has not taken */
    struct claim claim;
    int unacknowledged; /* bytes in the socket's send queue when we last looked */
    uint64_t filled_ms; /* when a reply last filled the socket */
    struct busy *next;  /* in the pool */
};

/* Ready for use when zeroed. */
struct busy_pool {
    struct busy *first;
    unsigned count;
};

/* Gives the connection its `busy`, unless it has one. False if there is no memory for it. */
bool busy_begin(struct conn *conn);

/* For a connection that waits. Takes its `busy` back if that holds nothing of a request. */
void busy_end_if_idle(struct conn *conn);

/* For a connection that closes, with a `busy` or without. Nobody can call its waker afterwards. */
void busy_abandon(struct conn *conn);

void busy_pool_free(struct busy_pool *pool);

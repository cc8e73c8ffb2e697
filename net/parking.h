/* parking.h: runs the short requests of several connections as one batch.
 *
 * A single request spends much of its time waiting for its bucket and its item to come from RAM. So
 * a connection that has read a short request parks it, until the worker has read from its other
 * ready connections too. Their keys are then prefetched together, as those of a pipeline are.
 *
 * They all run before their replies are sent. A send is so much work for the kernel that it would
 * push what was prefetched, and our own code, out of the processor's caches.
 *
 * Threads: each worker has one. A parked connection is resumed before the worker next polls. */
#pragma once

#include <event2/event.h>

#include "net/inbox.h"
#include "proto.h"

#define PARKED_MAX 16
#define PARKED_BYTES_MAX (2 * KB)
/* A longer reply is sent at once. */
#define PARKED_REPLY_MAX (4 * KB)

_Static_assert(PARKED_BYTES_MAX <= PARKED_REPLY_MAX, "an input and its reply share one place");
_Static_assert(PARKED_BYTES_MAX < INBOX_HEAD_BYTES, "a read that was cut short is not parked");

typedef void parking_step(struct session *session);

struct parking {
    /* Runs a session's requests. It leaves their replies in the session's `reply`, and keeps no
     * pointer to the input. */
    parking_step *run;
    /* Sends those replies, and lets the connection go on. It must not park the session again. */
    parking_step *send;
    struct event *event; /* made active to resume them, behind all that are active already */
    size_t count;
    struct session *sessions[PARKED_MAX];
    struct str inputs[PARKED_MAX];
    size_t reply_lengths[PARKED_MAX];
    char bytes[PARKED_MAX][PARKED_REPLY_MAX]; /* each one's input, and then its reply */
};

/* For a zeroed struct. Whether or not it succeeds, parking_free() undoes it. */
bool parking_init(struct parking *parking, struct event_base *base, parking_step *run,
                  parking_step *send);
void parking_free(struct parking *parking);

/* Copies the input out of the worker's buffer, and points `input` at the copy. If that fills the
 * parking, all its sessions are resumed before this returns. */
void parking_add(struct parking *parking, struct session *session, struct str *input);

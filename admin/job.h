/* job.h: how an administrative command starts a job. */
#pragma once

#include <stdlib.h>

#include "command.h"

/* How many calls of cache_walk() make one step. */
#define WALKS_PER_STEP 4

/* Stock refuses to start a stream behind replies that it has not sent, and so do we. */
static inline bool refused_in_pipeline(struct session *session, const char *command) {
    bool refused = reply_size(session->reply) > 0;
    if (refused)
        buf_printf(&session->reply->bytes, "ERROR cannot pipeline other commands before %s\r\n",
                   command);
    return refused;
}

/* Makes a zeroed struct of `size` bytes, which begins with `job`, the session's job. If it cannot,
 * it answers the request and returns NULL. */
static inline void *job_start(struct session *session, const struct request *request, size_t size,
                              struct job job) {
    bool can_wait = session->client.waker != NULL;
    struct job *started = can_wait ? calloc(1, size) : NULL;
    if (started)
        *started = job;
    else
        answer(session, request,
               can_wait ? "SERVER_ERROR out of memory"
                        : "CLIENT_ERROR this command is not available over UDP");
    session->job = started;
    return started;
}

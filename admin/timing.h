/* timing.h: times a session's commands, for the histograms and the slow log.
 *
 * Reading the clock costs a good part of what a get does, so whole turns are sampled. A thread
 * times every turn while it has few commands. Beyond that it times one turn in many, at random, and
 * counts each of its commands that many times. In a timed turn, a command lasts from the end of the
 * one before it, so the clock is read once for each.
 *
 * A command that is unfinished at the end of a turn has to wait for something. Those are the slow
 * ones, so they are always timed, from then on at the latest, and count once.
 *
 * Threads: the session's. */
#pragma once

#include <stdint.h>

#include "base/wait.h"

struct request;
struct session;

/* Ready for use when zeroed. */
struct timing {
    uint64_t since_ns;      /* when the present command began; 0 if it is not timed */
    const char *waited_for; /* NULL unless that was in an earlier turn, or it is a job */
    const char *job_name;
    unsigned weight; /* how many commands each one of this turn stands for */
};

void timing_begin_turn(struct session *session);
void timing_end_turn(struct session *session, enum wait_reason reason);

/* The command's last request has run. Needed only if `since_ns` is set. */
void timing_end_command(struct session *session, const struct request *request);

/* The request has started the session's job, and the command lasts until that ends. */
void timing_begin_job(struct session *session, const struct request *request);
void timing_end_job(struct session *session);

/* drive.h: keeps a set of connections busy with a workload, checks the replies and times them.
 * A wrong reply ends the program. */
#pragma once

#include "bench/workload.h"

struct plan {
    struct endpoint server;
    clockid_t server_cpu;
    size_t connections; /* each has at most one batch under way */
    double seconds;     /* unless the workload finishes sooner */
    size_t rate; /* batches a second whatever the replies do, or 0 for as fast as they come */
    size_t compare_every; /* one reply in so many is compared whole; 0 checks only lengths */
    bool reconnect;       /* a new connection for each batch */
    bool allow_misses;    /* for batches of one text get */
    const char *during;   /* a command sent at the start; the run lasts at least until it ends */
};

/* Round trips are counted by the microsecond, up to a second. */
enum { LONGEST_COUNTED_US = 1000000 };

struct tally {
    size_t keys, batches;
    double seconds, cpu_seconds, command_seconds, longest_wait;
    uint32_t waits[LONGEST_COUNTED_US + 1];
};

/* Adds to `tally`. */
void drive(const struct plan *plan, struct workload *work, struct tally *tally);

/* The microseconds within which `share` of the batches were answered. */
size_t tally_percentile(const struct tally *tally, double share);

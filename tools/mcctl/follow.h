/* follow.h: applying the changes that clients make while a job runs, and outlasting restarts.
 *
 * A change on a source is copied. A change on a target makes the key the client's. When a server
 * goes down, all copying waits for it, for up to --wait seconds; then a pass repairs the rest. */
#pragma once

#include <poll.h>

#include "tools/mcctl/batch.h"

struct follower {
    struct job *job;
    struct pollfd *feeds; /* one for each node */
    bool is_live;
    double check_at;
    bool needs_pass; /* copies may be out of date that no queued change names; the caller resets */
    uint64_t outages;
};

/* With `is_live`, subscribes to the servers and warns of what they cannot report. Without it,
 * there are no changes, and following only waits and reconnects. */
void follow_start(struct follower *follower, struct job *job, bool is_live);
void follow_unsubscribe(struct follower *follower);
void follow_stop(struct follower *follower);

/* Applies what has arrived. If nothing has, waits up to `seconds` for it, or for a signal.
 * No reply may be outstanding on any node. Returns false if a signal came while a node was down. */
bool follow_step(struct follower *follower, double seconds);

/* Applies every change that was reported before the call, or sets needs_pass. */
void follow_catch_up(struct follower *follower);

/* Whether some source has changes that only a pass can find. */
bool follow_is_partial(const struct follower *follower);

/* job.h: the servers of a copy or rebalance, and which of them a key leaves and goes to.
 * A copy is a rebalance from a pool of one server to another such pool. */
#pragma once

#include "tools/mcctl/node.h"
#include "tools/mcctl/placement.h"

struct job {
    struct node *nodes; /* each server once: the old pool in its order, then the new servers */
    struct node *end;
    size_t node_count;
    struct server_list from;
    struct server_list to;
    const struct scheme *scheme;
    struct placement *old_placement;
    struct placement *new_placement;
    bool may_be_switched; /* clients have been told that they can use the targets */
    int signals_heeded;
    struct batch **batches; /* batch.c's */

    uint64_t copied;
    uint64_t removed;
    uint64_t refused;
};

/* A key's first server in each pool. Its replicas are on the servers that follow. */
struct route {
    uint32_t from;
    uint32_t to;
};

/* Connects to every server before anything is changed. */
void job_open(struct job *job, struct server_list from, struct server_list to);
void job_close(struct job *job);

/* Borrows the scheme that keys are routed by. From now on, SIGINT and SIGTERM are only counted. */
void job_begin(struct job *job, const struct scheme *scheme);

/* Whether more of those signals have come than job->signals_heeded. */
bool job_is_interrupted(const struct job *job);

/* Stops the adding of items to a target, and says that `cause` is why. */
void job_close_guard(struct node *target, const char *cause);

/* For a target without a feed: closes its guard if its counters show deletes by clients. */
void job_check_removals(const struct job *job, struct node *target);

struct route job_route(const struct job *job, struct str key);

/* Whether clients look for the key on this node before the switch, and after it. */
bool job_is_old_home(const struct job *job, struct route route, const struct node *node);
bool job_is_new_home(const struct job *job, struct route route, const struct node *node);

/* Whether the key is copied from this node to another, and to it from another. */
bool job_is_source(const struct job *job, struct route route, const struct node *node);
bool job_is_target(const struct job *job, struct route route, const struct node *node);

/* Whether a client put this item on a node where it belongs in neither pool. */
bool job_is_misplaced(const struct job *job, struct route route, const struct node *node,
                      uint64_t cas);

/* The source that the item with this CAS value on a target is a copy of, or NULL. */
struct node *job_followed_source(const struct job *job, struct route route,
                                 const struct node *target, uint64_t cas);

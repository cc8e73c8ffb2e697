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
    struct placement *old_placement;
    struct placement *new_placement;
    bool may_be_switched; /* clients have been told that they can use the targets */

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
void job_open(struct job *job, struct server_list from, struct server_list to,
              const char *placement);
void job_close(struct job *job);

struct route job_route(const struct job *job, struct str key);

/* Whether clients look for the key on this node before the switch, and after it. */
bool job_is_old_home(const struct job *job, struct route route, const struct node *node);
bool job_is_new_home(const struct job *job, struct route route, const struct node *node);

/* Whether the key is copied from this node to another, and to it from another. */
bool job_is_source(const struct job *job, struct route route, const struct node *node);
bool job_is_target(const struct job *job, struct route route, const struct node *node);

/* The old home of the key that a copy with this mark follows, or NULL. */
struct node *job_source_of(const struct job *job, struct route route, mark_t mark);

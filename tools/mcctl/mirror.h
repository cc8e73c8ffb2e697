/* mirror.h: what the parts of a copy or rebalance share. mirror.c describes the whole. */
#pragma once

#include "tools/mcctl/follow.h"

struct mirror {
    struct job job;
    struct follower follower;
    bool is_move; /* a rebalance, which removes the originals in the end */
    unsigned passes;
    bool was_cut_short; /* the last pass, by a signal or an outage */

    /* Of the walk in hand. */
    const char *activity;
    uint64_t listed;
    uint64_t expected;
    uint64_t work; /* items that count against --rate, since the last pause */
    double resume_at;

    /* What the passes have found. */
    uint64_t misplaced;            /* on the old pool: the most that one pass has seen */
    uint64_t misplaced_on_targets; /* on the new pool, in the first pass */
};

/* walk.c: going through many items while changes are followed, at the pace of --rate. */

/* Deals with one item. Returns whether that counts against --rate. */
typedef bool visit_fn(struct mirror *, struct node *, const struct listed *);

/* Visits every item on the servers of one pool, until a signal comes. If a server goes down
 * meanwhile, items may be left out, and follower.needs_pass is set. */
void walk_pool(struct mirror *mirror, const struct server_list *pool, const char *activity,
               visit_fn *visit);

/* The same for the previous page of a node's ledger. */
void walk_ledger(struct mirror *mirror, struct node *node, visit_fn *visit);

/* pass.c: compares every item with its copy, and repairs the differences. */
void run_pass(struct mirror *mirror);

/* handover.c: ends a rebalance. Deletes the originals of the moved items if the survey has
 * confirmed the placement and no item has been seen to contradict it. Returns whether it did. */
bool hand_over(struct mirror *mirror, bool is_confirmed);

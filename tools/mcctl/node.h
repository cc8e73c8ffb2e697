/* node.h: a server that takes part in a copy, with its connection and its feed of changes.
 *
 * The functions here are those of meta.h, with the bookkeeping that a copy needs: items are marked
 * as they are written, and the feed is told to expect each write. Requests are pipelined.
 *
 * A node whose connection breaks is down until node_reconnect() succeeds. Meanwhile it seems to
 * have no items, and declines every write. */
#pragma once

#include "tools/mcctl/feed.h"
#include "tools/mcctl/guard.h"
#include "tools/mcctl/ledger.h"
#include "tools/mcctl/marks.h"
#include "tools/mcctl/meta.h"

struct node {
    const struct server *server;
    int from_index; /* its place in the old pool, or -1 */
    int to_index;   /* its place in the new pool, or -1 */
    mark_t mark;    /* what copies of its items are marked with */
    struct wire wire;
    struct server_stats stats; /* from when it was connected to */
    uint64_t item_size_max;
    size_t replies_to_skip;
    struct feed feed;
    struct marks marks;
    double down_since; /* 0 while it is up */

    /* As a source. The two queues hold keys, each after a byte that gives its length. */
    struct buf changed;
    struct buf deleted;
    struct str_list flushed; /* prefixes flushed since the last pass began; "" for flush_all */
    struct str_list purging; /* those that the pass in hand deals with */
    double flush_at;         /* when a delayed flush_all takes effect */
    struct ledger ledger;
    bool needs_repair;          /* it has had changes that only a pass can find, and none has yet */
    uint64_t removals_compared; /* its count of deletes and flushes before the last whole pass */
    bool has_lost_items;        /* it restarted empty, so an item that it lacks was not deleted */

    /* As a target. */
    struct guard guard;
    uint64_t removals_known; /* its count of deletes and flushes, if clients have sent none */
    bool is_blank;           /* it had none of the keys that move to it, so adds need no look */
};

/* Connects to node->server, and dies unless the server can play its part. */
void node_open(struct node *node);
void node_close(struct node *node);

/* Opens the feed, if the node is a source or can report what clients do to it as a target. */
void node_subscribe(struct node *node);

/* Why the node is down, or NULL if it is up. */
const char *node_problem(const struct node *node);

enum comeback { STILL_DOWN, RECONNECTED, RESTARTED_WARM, RESTARTED_EMPTY };

/* Tries once to connect again, with a feed if `is_live`. On success, node->stats are from after the
 * feed was opened, so they count whatever it has missed. */
enum comeback node_reconnect(struct node *node, bool is_live);

/* Whether clients have sent deletes or flushes since the last call, going by its counters. */
bool node_had_removals(struct node *node);

bool node_can_hold(const struct node *node, struct str key, const struct item *item);

/* Reads the reply to meta_request_item(). That may queue a request: call node_drain() after. */
struct item node_read_item(struct node *node, struct str key);

/* The mark of an item that was read from this node: MARK_NONE if it is a client's. */
mark_t node_mark_of(const struct node *node, const struct item *item);

/* Stores a marked copy over the item that has `cas`; if that is 0, only where there is no item. */
void node_request_store(struct node *node, struct str key, const struct item *item, uint64_t cas,
                        mark_t mark);
enum outcome node_read_store(struct node *node, struct str key, mark_t mark);

/* Deletes the item that has `cas`; if that is 0, any item. */
void node_request_delete(struct node *node, struct str key, uint64_t cas);
bool node_read_delete(struct node *node, struct str key);

/* Give the item that has `cas` another mark, and delete any item. These two leave their replies to
 * node_drain(), and need the feed closed. */
void node_change_mark(struct node *node, struct str key, uint64_t cas, mark_t mark);
void node_discard(struct node *node, struct str key);

/* Waits for the requests whose replies nobody reads. */
void node_drain(struct node *node);

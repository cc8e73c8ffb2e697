/* node.h: a server that takes part in a copy, and the meta commands that mcctl sends to it.
 * Requests are pipelined: queue any number, then read their replies in the same order. */
#pragma once

#include "tools/mcctl/feed.h"
#include "tools/mcctl/guard.h"
#include "tools/mcctl/marks.h"

#define NO_TTL 0

struct item {
    bool exists;
    bool is_usable; /* exists, and is neither stale, a placeholder nor about to expire */
    uint32_t flags;
    uint64_t ttl; /* seconds left, or NO_TTL */
    uint64_t cas;
    struct str value;
};

struct node {
    const struct server *server;
    int from_index; /* its place in the old pool, or -1 */
    int to_index;   /* its place in the new pool, or -1 */
    mark_t mark;    /* what copies of its items are marked with */
    struct wire wire;
    struct server_stats stats; /* at the start */
    double stats_read_at;
    uint64_t item_size_max;
    size_t replies_to_skip;
    struct feed feed;

    /* As a source. */
    struct buf changed; /* keys to bring up to date, each after a byte that gives its length */
    double flush_at;    /* when a delayed flush_all takes effect */

    /* As a target. */
    struct marks marks;
    struct guard guard;
    uint64_t removals_known; /* its count of deletes and flushes, if clients have sent none */
    bool is_blank;           /* it had none of the keys that move to it, so adds need no look */
};

/* Connects to node->server, and dies unless the server can play its part. */
void node_open(struct node *node);
void node_close(struct node *node);

/* Whether two addresses lead to one process. */
bool node_is_same_server(struct node *a, struct node *b);

/* Whether clients have sent deletes or flushes since the last call, going by its counters. */
bool node_had_removals(struct node *node);

/* Whether the meta protocol can name this key. The functions below take no other. */
bool node_can_address(struct str key);
bool node_can_hold(const struct node *node, struct str key, const struct item *item);

/* item->value lasts until the next read. Reading may queue a request: call node_drain() after. */
void node_request_item(struct node *node, struct str key);
struct item node_read_item(struct node *node, struct str key);

/* Stores a marked copy over the item that has `cas`; if that is 0, only where there is no item. */
void node_request_store(struct node *node, struct str key, const struct item *item, uint64_t cas,
                        mark_t mark);

enum store_result { STORE_DONE, STORE_OVERTAKEN, STORE_REFUSED };
enum store_result node_read_store(struct node *node, struct str key, mark_t mark);

/* Deletes the item that has `cas`; if that is 0, any item. */
void node_request_delete(struct node *node, struct str key, uint64_t cas);
bool node_read_delete(struct node *node, struct str key);

/* These two leave their replies to node_drain(), and need the feed closed. */
void node_settle(struct node *node, struct str key, uint64_t cas);
void node_discard(struct node *node, struct str key);

/* Waits for the requests whose replies nobody reads. */
void node_drain(struct node *node);

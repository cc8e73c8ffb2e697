#include "bench/lru.h"

#include <err.h>
#include <stdlib.h>
#include <string.h>

/* The list is a ring through node 0. A key's node is its id plus one. */
struct lru_node {
    uint32_t newer, older;
    float cost; /* 0 if the key is not there */
};

static void make_room_for(struct lru *lru, size_t node) {
    if (node < lru->node_count)
        return;
    size_t count = 2 * node;
    lru->nodes = reallocarray(lru->nodes, count, sizeof *lru->nodes);
    if (!lru->nodes)
        err(1, "the key ids are too high for the LRU");
    memset(lru->nodes + lru->node_count, 0, (count - lru->node_count) * sizeof *lru->nodes);
    lru->node_count = count;
}

static void unlink_node(struct lru *lru, struct lru_node *node) {
    lru->nodes[node->newer].older = node->older;
    lru->nodes[node->older].newer = node->newer;
    lru->used -= node->cost;
    node->cost = 0;
}

bool lru_fetch(struct lru *lru, uint32_t id, size_t key_and_value_bytes) {
    uint32_t number = id + 1;
    make_room_for(lru, number);
    struct lru_node *head = lru->nodes;
    struct lru_node *node = &lru->nodes[number];
    bool hit = node->cost > 0;
    if (hit)
        unlink_node(lru, node);
    *node = (struct lru_node){0, head->older, (float)(key_and_value_bytes + 59) * 1.12F + 8};
    lru->nodes[head->older].newer = number;
    head->older = number;
    lru->used += node->cost;
    while (lru->used > lru->limit)
        unlink_node(lru, &lru->nodes[head->newer]);
    return hit;
}

void lru_free(struct lru *lru) {
    free(lru->nodes);
    *lru = (struct lru){0};
}

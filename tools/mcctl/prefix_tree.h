/* prefix_tree.h: finds the families in a stream of keys, and totals each, in bounded memory.
 *
 * A key is cut into parts, each a word and the punctuation after it: "enwiki:", "revision:", "7".
 * The parts are the path to a node of the tree. Two things keep the tree small:
 *  - Parts that look like ids (numbers, hashes, UUIDs) share one node, shown as `*`.
 *  - When there are too many nodes, the lightest are folded into their parent's `*`. That catches
 *    ids which look like words, such as user names.
 * Folding merges and never drops, so a node's totals always cover all that is below it. */
#pragma once

#include "base/buf.h"

struct totals {
    uint64_t items;
    uint64_t bytes;
    uint64_t never_read;
    uint64_t expiring; /* items that have a TTL; the next three are of their seconds left */
    uint64_t ttl_min;
    uint64_t ttl_max;
    uint64_t ttl_sum;
};

struct prefix {
    struct totals totals;
    struct prefix **children; /* after prefix_tree_finish(), with the most bytes first */
    size_t child_count;

    /* The node's name among its siblings: `stem`, then an id if `is_id`, then `punctuation`. */
    struct str stem;
    struct str punctuation;
    bool is_id;

    /* What all the ids so far begin with, and whether any has more. An id that never varies, as in
     * Django's ":1:", is shown as it is. */
    struct str common;
    bool varies;
    char text[];
};

struct prefix_tree {
    struct prefix *root;
    size_t nodes;
};

struct prefix_tree prefix_tree_new(void);
void prefix_tree_free(struct prefix_tree *tree);

void prefix_tree_add(struct prefix_tree *tree, struct str key, const struct totals *item);

/* Folds what is too small to be a family of its own, and sorts. Nothing may be added after. */
void prefix_tree_finish(struct prefix_tree *tree);

/* Appends the node's part of the key, with `*` for what varies. */
void prefix_put_label(const struct prefix *node, struct buf *out);

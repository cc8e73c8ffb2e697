#include "tools/mcctl/prefix_tree.h"

#include <ctype.h>
#include <stdlib.h>

#include "tools/mcctl/util.h"

#define MAX_NODES 20000
#define MAX_PARTS 24 /* the rest of a longer key is one id */

/* Shorter words that mix letters and digits, such as "i18n", are names. */
#define MIN_MIXED_ID 6
#define MIN_HEX_ID 8
#define MAX_WORD 24

/* A node with more children than this keeps, in the end, only those that have a fair share of its
 * bytes or its items. */
#define FEW_CHILDREN 20
#define FAIR_SHARE 0.01

/* Cutting a key into parts */

struct part {
    struct str stem;
    struct str id;
    struct str punctuation;
    bool is_id;
    bool id_varies; /* `id` is only the start of several */
};

static int is_word_byte(int byte) {
    return isalnum(byte) || byte > '~' || byte == '%' || byte == '+';
}

static int is_punctuation(int byte) {
    return !is_word_byte(byte);
}

/* The bytes at the start of `text` that pass the test. */
static struct str span_of(struct str text, int (*test)(int)) {
    size_t length = 0;
    while (length < text.len && test((unsigned char)text.at[length]))
        length++;
    return (struct str){text.at, length};
}

static bool is_all(struct str text, int (*test)(int)) {
    return span_of(text, test).len == text.len;
}

static int is_not_digit(int byte) {
    return !isdigit(byte);
}

/* The length of the name before a word's id: 4 for "user42", 0 for a hash, and all of a word that
 * has no id. */
static size_t stem_length(struct str word) {
    size_t letters = span_of(word, is_not_digit).len;
    if (word.len > MAX_WORD || (word.len >= MIN_HEX_ID && is_all(word, isxdigit)))
        return 0;
    if (is_all(str_skip(word, letters), isdigit))
        return letters;
    return word.len < MIN_MIXED_ID && letters > 0 ? word.len : 0;
}

/* An id goes on through "-" and "_", as a UUID or a date does, but not into a plain word. */
static size_t id_length(struct str text) {
    size_t length = span_of(text, is_word_byte).len;
    while (length + 1 < text.len && (text.at[length] == '-' || text.at[length] == '_')) {
        struct str next = span_of(str_skip(text, length + 1), is_word_byte);
        if (is_all(next, islower) && !is_all(next, isxdigit))
            break;
        length += 1 + next.len;
    }
    return length;
}

static struct part take_part(struct str *rest) {
    struct str word = span_of(*rest, is_word_byte);
    struct part part = {.stem = {word.at, stem_length(word)}, .id = STR("")};
    *rest = str_skip(*rest, part.stem.len);
    part.is_id = part.stem.len < word.len;
    if (part.is_id)
        part.id = (struct str){rest->at, id_length(*rest)};
    part.punctuation = span_of(str_skip(*rest, part.id.len), is_punctuation);
    *rest = str_skip(*rest, part.id.len + part.punctuation.len);
    return part;
}

/* Nodes. Until the tree is finished, children are sorted by name. */

static struct str keep_text(char **room, struct str text) {
    struct str kept = {*room, text.len};
    *room = str_copy(*room, text);
    return kept;
}

static struct prefix *new_node(struct prefix_tree *tree, const struct part *part) {
    size_t text_size = part->stem.len + part->id.len + part->punctuation.len;
    struct prefix *node = allocated(calloc(1, sizeof(*node) + text_size));
    char *room = node->text;
    node->stem = keep_text(&room, part->stem);
    node->common = keep_text(&room, part->id);
    node->punctuation = keep_text(&room, part->punctuation);
    node->is_id = part->is_id;
    tree->nodes++;
    return node;
}

static void free_node(struct prefix_tree *tree, struct prefix *node) {
    for (size_t i = 0; i < node->child_count; i++)
        free_node(tree, node->children[i]);
    free(node->children);
    free(node);
    tree->nodes--;
}

static int compare_names(const struct part *part, const struct prefix *node) {
    if (part->is_id != node->is_id)
        return part->is_id - node->is_id;
    int order = str_compare(part->stem, node->stem);
    return order ? order : str_compare(part->punctuation, node->punctuation);
}

/* Finds or makes the child for a part, and notes how the part's id differs from earlier ones. */
static struct prefix *child_for(struct prefix_tree *tree, struct prefix *parent,
                                const struct part *part) {
    size_t low = 0;
    for (size_t high = parent->child_count; low < high;) {
        size_t middle = (low + high) / 2;
        if (compare_names(part, parent->children[middle]) > 0)
            low = middle + 1;
        else
            high = middle;
    }
    if (low == parent->child_count || compare_names(part, parent->children[low]) != 0) {
        parent->children = grown(parent->children, parent->child_count, sizeof(struct prefix *));
        memmove(parent->children + low + 1, parent->children + low,
                (parent->child_count++ - low) * sizeof(struct prefix *));
        parent->children[low] = new_node(tree, part);
    }
    struct prefix *child = parent->children[low];
    child->varies |= part->id_varies || !str_eq(child->common, part->id);
    child->common.len = shared_length(child->common, part->id);
    return child;
}

static void add_totals(struct totals *sum, const struct totals *more) {
    if (more->expiring > 0) {
        sum->ttl_min = sum->expiring > 0 ? MIN(sum->ttl_min, more->ttl_min) : more->ttl_min;
        sum->ttl_max = MAX(sum->ttl_max, more->ttl_max);
    }
    sum->items += more->items;
    sum->bytes += more->bytes;
    sum->never_read += more->never_read;
    sum->expiring += more->expiring;
    sum->ttl_sum += more->ttl_sum;
}

/* Folding */

/* Adds `node` and all below it to the child of `parent` that `name` leads to. */
static void merge(struct prefix_tree *tree, struct prefix *parent, const struct part *name,
                  const struct prefix *node) {
    struct prefix *into = child_for(tree, parent, name);
    add_totals(&into->totals, &node->totals);
    for (size_t i = 0; i < node->child_count; i++) {
        const struct prefix *child = node->children[i];
        struct part part = {child->stem, child->common, child->punctuation, child->is_id,
                            child->varies};
        merge(tree, into, &part, child);
    }
}

/* What a node needs, in either measure, to count as a family of its own. */
struct minimum {
    uint64_t bytes;
    uint64_t items;
};

static struct minimum share_of(const struct prefix *node, double share) {
    return (struct minimum){(uint64_t)(share * (double)node->totals.bytes) + 1,
                            (uint64_t)(share * (double)node->totals.items) + 2};
}

static bool is_light(const struct prefix *node, struct minimum minimum) {
    return node->totals.bytes < minimum.bytes && node->totals.items < minimum.items;
}

/* If a node has many children, merges the light ones into a `*`. There is one of those for each
 * punctuation mark, so that "alice:cart" and "bob:cart" become "*:cart". */
static void fold_children(struct prefix_tree *tree, struct prefix *node, struct minimum minimum) {
    if (node->child_count <= FEW_CHILDREN)
        return;
    struct prefix **light = allocated(calloc(node->child_count, sizeof(struct prefix *)));
    size_t light_count = 0;
    size_t kept = 0;
    for (size_t i = 0; i < node->child_count; i++) {
        struct prefix *child = node->children[i];
        bool is_star = child->is_id && child->stem.len == 0 && child->punctuation.len <= 1;
        if (is_light(child, minimum) && !is_star)
            light[light_count++] = child;
        else
            node->children[kept++] = child;
    }
    node->child_count = kept;
    for (size_t i = 0; i < light_count; i++) {
        struct str mark = {light[i]->punctuation.at, MIN(light[i]->punctuation.len, 1)};
        merge(tree, node, &(struct part){STR(""), light[i]->stem, mark, true, light[i]->is_id},
              light[i]);
        free_node(tree, light[i]);
    }
    free(light);
}

/* Folds throughout a subtree. A light node keeps its totals, but nothing below it. */
static void prune(struct prefix_tree *tree, struct prefix *node, struct minimum minimum) {
    while (is_light(node, minimum) && node->child_count > 0)
        free_node(tree, node->children[--node->child_count]);
    fold_children(tree, node, minimum);
    for (size_t i = 0; i < node->child_count; i++)
        prune(tree, node->children[i], minimum);
}

static int compare_bytes(const void *left, const void *right) {
    uint64_t a = (*(struct prefix *const *)left)->totals.bytes;
    uint64_t b = (*(struct prefix *const *)right)->totals.bytes;
    return (a < b) - (a > b);
}

static void finish_node(struct prefix_tree *tree, struct prefix *node) {
    fold_children(tree, node, share_of(node, FAIR_SHARE));
    for (size_t i = 0; i < node->child_count; i++)
        finish_node(tree, node->children[i]);
    if (node->child_count > 1)
        qsort(node->children, node->child_count, sizeof(struct prefix *), compare_bytes);
}

struct prefix_tree prefix_tree_new(void) {
    struct prefix_tree tree = {0};
    tree.root = new_node(&tree, &(struct part){0});
    return tree;
}

void prefix_tree_free(struct prefix_tree *tree) {
    free_node(tree, tree->root);
}

void prefix_tree_add(struct prefix_tree *tree, struct str key, const struct totals *item) {
    struct prefix *node = tree->root;
    add_totals(&node->totals, item);
    for (int parts = 1; key.len > 0 && parts <= MAX_PARTS; parts++) {
        struct part part = parts < MAX_PARTS ? take_part(&key)
                                             : (struct part){STR(""), key, STR(""), .is_id = true};
        node = child_for(tree, node, &part);
        add_totals(&node->totals, item);
    }
    if (tree->nodes <= MAX_NODES)
        return;
    for (unsigned ways = MAX_NODES; tree->nodes > MAX_NODES / 2; ways /= 2)
        prune(tree, tree->root, share_of(tree->root, 1.0 / ways));
}

void prefix_tree_finish(struct prefix_tree *tree) {
    finish_node(tree, tree->root);
}

void prefix_put_label(const struct prefix *node, struct buf *out) {
    /* Digits that the ids happen to share, as in 1000 to 1999, are no part of the family's name. */
    buf_put(out, node->stem);
    buf_put(out, node->varies ? span_of(node->common, is_not_digit) : node->common);
    buf_put(out, node->varies ? STR("*") : STR(""));
    buf_put(out, node->punctuation);
}

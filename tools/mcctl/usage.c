/* usage.c: the usage command. It lists every item of the pool once, into a tree of prefixes. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "base/ranked.h"
#include "tools/mcctl/json.h"
#include "tools/mcctl/options.h"
#include "tools/mcctl/pool.h"
#include "tools/mcctl/prefix_tree.h"

#define LARGEST_ITEMS 10

/* The table does not break down a prefix that has less than this share of the memory. */
#define MIN_SHARE_FOR_DETAIL 0.01

struct large_item {
    char key[MAX_KEY];
    size_t key_len;
    size_t server;
    uint64_t bytes;
};

struct usage {
    struct pool pool;
    struct prefix_tree tree;
    uint64_t expected;                        /* items */
    struct large_item largest[LARGEST_ITEMS]; /* the largest first */
    size_t largest_count;
    struct buf path; /* the prefix of the node that is being printed */
};

static void read_stats(struct wire *wire, void *result) {
    *(struct server_stats *)result = query_stats(wire);
}

static int compare_sizes(const void *left, const void *right) {
    const struct large_item *a = left;
    const struct large_item *b = right;
    return (a->bytes < b->bytes) - (a->bytes > b->bytes);
}

static void rank_by_size(struct usage *usage, size_t server, const struct listed *item) {
    struct large_item large = {.key_len = item->key.len, .server = server, .bytes = item->size};
    str_copy(large.key, item->key);
    insert_ranked(usage->largest, &usage->largest_count, LARGEST_ITEMS, &large, sizeof(large),
                  compare_sizes);
}

static bool count_item(void *context, size_t server, const struct listed *item) {
    struct usage *usage = context;
    struct totals totals = {.items = 1, .bytes = item->size, .never_read = !item->was_read};
    if (item->expires != 0) {
        uint64_t now = stats_server_time(usage->pool.members[server].result);
        totals.expiring = 1;
        totals.ttl_min = totals.ttl_max = totals.ttl_sum = item->expires - MIN(now, item->expires);
    }
    prefix_tree_add(&usage->tree, item->key, &totals);
    rank_by_size(usage, server, item);
    show_progress("listing", usage->tree.root->totals.items, usage->expected);
    return true;
}

static double share(uint64_t part, uint64_t whole) {
    return whole > 0 ? (double)part / (double)whole : NAN;
}

/* Appends a node's label to the path, and goes on down for as long as all its keys go one way.
 * Returns the last node, which has the same totals. */
static const struct prefix *descend(struct usage *usage, const struct prefix *node) {
    prefix_put_label(node, &usage->path);
    while (node->child_count == 1 && node->children[0]->totals.items == node->totals.items) {
        node = node->children[0];
        prefix_put_label(node, &usage->path);
    }
    return node;
}

/* Text */

static struct figure format_duration(uint64_t seconds) {
    static const struct {
        uint64_t seconds;
        char letter;
    } units[] = {{86400, 'd'}, {3600, 'h'}, {60, 'm'}, {1, 's'}};
    size_t unit = 0;
    while (units[unit].seconds > 1 && seconds < 2 * units[unit].seconds)
        unit++;
    struct figure figure;
    snprintf(figure.text, sizeof(figure.text), "%.0f%c",
             (double)seconds / (double)units[unit].seconds, units[unit].letter);
    return figure;
}

#define ROW_FORMAT "%8s %7s %7s %7s %7s %9s  %*s%s\n"

static void print_row(const struct usage *usage, const struct totals *totals, unsigned level,
                      const char *label) {
    struct figure least = format_duration(totals->ttl_min);
    struct figure most = format_duration(totals->ttl_max);
    bool is_range = strcmp(least.text, most.text) != 0;
    char ttls[2 * sizeof(struct figure)] = "-";
    if (totals->expiring > 0)
        snprintf(ttls, sizeof(ttls), "%s%s%s", least.text, is_range ? "-" : "",
                 is_range ? most.text : "");
    printf(ROW_FORMAT, format_figure((double)totals->bytes, UNIT_BYTES).text,
           format_figure(share(totals->bytes, usage->tree.root->totals.bytes), UNIT_PERCENT).text,
           format_figure((double)totals->items, UNIT_COUNT).text,
           format_figure(share(totals->never_read, totals->items), UNIT_PERCENT).text,
           format_figure(share(totals->items - totals->expiring, totals->items), UNIT_PERCENT).text,
           ttls, 2 * (int)level, "", label);
}

static void print_children(struct usage *usage, const struct prefix *parent, unsigned level) {
    size_t parent_length = usage->path.len;
    for (size_t i = 0; i < parent->child_count && level < options.depth; i++) {
        const struct prefix *node = descend(usage, parent->children[i]);
        print_row(usage, &node->totals, level, escaped(buf_str(&usage->path)));
        if (share(node->totals.bytes, usage->tree.root->totals.bytes) >= MIN_SHARE_FOR_DETAIL)
            print_children(usage, node, level + 1);
        usage->path.len = parent_length;
    }
}

static void print_usage(struct usage *usage) {
    printf(ROW_FORMAT, "BYTES", "SHARE", "ITEMS", "UNREAD", "NO TTL", "TTL LEFT", 0, "", "PREFIX");
    print_children(usage, usage->tree.root, 0);
    print_row(usage, &usage->tree.root->totals, 0, "(total)");

    int width = pool_name_width(&usage->pool);
    if (usage->largest_count > 0)
        printf("\n%8s  %-*s  %s\n", "BYTES", width, "SERVER", "LARGEST ITEMS");
    for (size_t i = 0; i < usage->largest_count; i++) {
        const struct large_item *item = &usage->largest[i];
        printf("%8s  %-*s  %s\n", format_figure((double)item->bytes, UNIT_BYTES).text, width,
               options.servers.at[item->server].name,
               escaped((struct str){item->key, item->key_len}));
    }
}

/* JSON */

static void write_totals(const struct usage *usage, const struct totals *totals) {
    json_count("items", totals->items);
    json_count("bytes", totals->bytes);
    json_number("share", share(totals->bytes, usage->tree.root->totals.bytes));
    json_number("never_read_share", share(totals->never_read, totals->items));
    json_open_object("ttl");
    json_count("items_without", totals->items - totals->expiring);
    json_number("min", totals->expiring > 0 ? (double)totals->ttl_min : NAN);
    json_number("mean", share(totals->ttl_sum, totals->expiring));
    json_number("max", totals->expiring > 0 ? (double)totals->ttl_max : NAN);
    json_close();
}

static void write_children(struct usage *usage, const struct prefix *parent, unsigned level) {
    size_t parent_length = usage->path.len;
    json_open_array("prefixes");
    for (size_t i = 0; i < parent->child_count && level < options.depth; i++) {
        const struct prefix *node = descend(usage, parent->children[i]);
        json_open_object(NULL);
        json_key("prefix", buf_str(&usage->path));
        write_totals(usage, &node->totals);
        write_children(usage, node, level + 1);
        json_close();
        usage->path.len = parent_length;
    }
    json_close();
}

static void write_usage(struct usage *usage) {
    json_open_object(NULL);
    write_totals(usage, &usage->tree.root->totals);
    write_children(usage, usage->tree.root, 0);
    json_open_array("largest");
    for (size_t i = 0; i < usage->largest_count; i++) {
        const struct large_item *item = &usage->largest[i];
        json_open_object(NULL);
        json_key("key", (struct str){item->key, item->key_len});
        json_count("bytes", item->bytes);
        json_string("server", options.servers.at[item->server].name);
        json_close();
    }
    json_close();
    pool_write_json(&usage->pool, NULL);
    json_close();
}

int run_usage(void) {
    struct usage usage = {.pool = pool_new(&options.servers, sizeof(struct server_stats)),
                          .tree = prefix_tree_new()};
    pool_ask(&usage.pool, read_stats);
    for (struct member *member = usage.pool.members; member < usage.pool.end; member++)
        usage.expected += ((struct server_stats *)member->result)->curr_items;
    pool_list(&usage.pool, options.prefix, count_item, &usage);
    erase_progress();

    prefix_tree_finish(&usage.tree);
    if (options.json)
        write_usage(&usage);
    else
        print_usage(&usage);
    prefix_tree_free(&usage.tree);
    buf_free(&usage.path);
    return pool_close(&usage.pool);
}

#include "tools/mcctl/node.h"

#include <stdlib.h>

#include "tools/mcctl/login.h"

#define ITEM_OVERHEAD 59 /* what the size limit covers besides key, value and non-zero flags */

/* Servers count their uptime in whole seconds, on a timer that can run late. */
#define UPTIME_TOLERANCE 3

static void read_settings(struct node *node) {
    bool has_cas = true;
    node->item_size_max = MB;
    stats_request(&node->wire, "settings");
    for (struct str name, value; stats_next(&node->wire, &name, &value);) {
        if (str_eq(name, STR("item_size_max")))
            str_to_u64(value, &node->item_size_max);
        if (str_eq(name, STR("cas_enabled")))
            has_cas = str_eq(value, STR("yes"));
    }
    if (!has_cas && node->to_index >= 0)
        wire_fail(&node->wire, "runs without CAS (-C), so clients' writes could not be protected");
}

static void connect_node(struct node *node, enum wire_mode mode) {
    login_open(&node->wire, node->server, mode);
    if (!str_eq(wire_ask(&node->wire, "mn"), STR("MN")))
        wire_fail(&node->wire, "has no meta commands; memcached 1.6.18 or later is needed");
    node->stats = query_stats(&node->wire);
    read_settings(node);
}

void node_open(struct node *node) {
    connect_node(node, WIRE_MUST_WORK);
    node->mark = mark_for_source(node->server);
    marks_open(&node->marks, &node->wire, &node->stats);
    node->wire.mode = WIRE_MAY_BREAK;
}

void node_close(struct node *node) {
    wire_close(&node->wire);
    feed_close(&node->feed);
    marks_close(&node->marks);
    guard_free(&node->guard);
    ledger_close(&node->ledger);
    buf_free(&node->changed);
    buf_free(&node->deleted);
    str_list_free(&node->flushed);
    str_list_free(&node->purging);
}

void node_subscribe(struct node *node) {
    if (node->from_index >= 0 || node->stats.is_quickslab)
        feed_open(&node->feed, node->server, &node->stats);
}

const char *node_problem(const struct node *node) {
    if (wire_failed(&node->wire))
        return node->wire.problem;
    return wire_failed(&node->feed.wire) ? node->feed.wire.problem : NULL;
}

enum comeback node_reconnect(struct node *node, bool is_live) {
    struct server_stats before = node->stats;
    wire_close(&node->wire);
    feed_close(&node->feed);
    node->replies_to_skip = 0;
    connect_node(node, WIRE_MAY_BREAK);
    if (is_live && !node_problem(node))
        node_subscribe(node);
    node->stats = query_stats(&node->wire);
    struct marks marks;
    marks_open(&marks, &node->wire, &node->stats);

    /* The process id alone does not tell: in a container it is the same after every restart. */
    double expected_uptime = (double)before.uptime + node->stats.read_at - before.read_at;
    enum comeback comeback = RECONNECTED;
    if (node_problem(node))
        comeback = STILL_DOWN;
    else if (node->stats.pid != before.pid ||
             (double)node->stats.uptime < expected_uptime - UPTIME_TOLERANCE)
        comeback =
            node->stats.curr_items > node->stats.total_items ? RESTARTED_WARM : RESTARTED_EMPTY;

    /* Items keep their CAS values through a warm restart, so the old marks still hold. */
    marks_close(comeback == RESTARTED_EMPTY ? &node->marks : &marks);
    if (comeback == RESTARTED_EMPTY)
        node->marks = marks;
    if (comeback == STILL_DOWN)
        node->stats = before;
    else if (comeback != RECONNECTED)
        node->removals_known = 0;
    return comeback;
}

bool node_had_removals(struct node *node) {
    struct server_stats stats = query_stats(&node->wire);
    uint64_t known = node->removals_known;
    if (!wire_failed(&node->wire))
        node->removals_known = stats_removals(&stats);
    return node->removals_known != known;
}

bool node_can_hold(const struct node *node, struct str key, const struct item *item) {
    size_t flags_size = item->flags ? sizeof(item->flags) : 0;
    return ITEM_OVERHEAD + flags_size + key.len + item->value.len <= node->item_size_max;
}

struct item node_read_item(struct node *node, struct str key) {
    struct item item = meta_read_item(&node->wire);
    if (item.has_won) {
        meta_return_win(&node->wire, key, item.cas);
        feed_expect_echo(&node->feed, key, false);
        node->replies_to_skip++;
    }
    return item;
}

mark_t node_mark_of(const struct node *node, const struct item *item) {
    bool was_emptied = item->value.len == 0 && marks_promise_value(item->cas);
    return item->exists && !was_emptied ? marks_lookup(&node->marks, item->cas) : MARK_NONE;
}

void node_request_store(struct node *node, struct str key, const struct item *item, uint64_t cas,
                        mark_t mark) {
    struct wire *wire = &node->wire;
    meta_begin_store(wire, key, item->value);
    if (cas)
        meta_put_flag(wire, STR(" C"), cas);
    else
        buf_put(&wire->out, STR(" ME"));
    if (item->flags)
        meta_put_flag(wire, STR(" F"), item->flags);
    if (item->ttl != NO_TTL)
        meta_put_flag(wire, STR(" T"), meta_expiry(item->ttl, stats_server_time(&node->stats)));
    marks_put_flags(&node->marks, &wire->out, mark, item->value.len > 0);
    meta_end_store(wire, item->value);
}

enum outcome node_read_store(struct node *node, struct str key, mark_t mark) {
    struct str reply;
    enum outcome outcome = meta_read_outcome(&node->wire, &reply);
    if (outcome == OUTCOME_DONE)
        marks_note_reply(&node->marks, reply, mark);
    feed_expect_echo(&node->feed, key, false);
    return outcome;
}

void node_request_delete(struct node *node, struct str key, uint64_t cas) {
    meta_request_delete(&node->wire, key, cas);
    node->removals_known++;
}

bool node_read_delete(struct node *node, struct str key) {
    bool deleted = meta_read_outcome(&node->wire, NULL) == OUTCOME_DONE;
    feed_expect_echo(&node->feed, key, deleted);
    return deleted;
}

/* Appending nothing changes the CAS value, and keeps the value, flags and TTL. */
void node_change_mark(struct node *node, struct str key, uint64_t cas, mark_t mark) {
    if (marks_record(&node->marks, cas, mark))
        return;
    meta_begin_store(&node->wire, key, STR(""));
    meta_put_flag(&node->wire, STR(" MA C"), cas);
    marks_put_flags(&node->marks, &node->wire.out, mark, marks_promise_value(cas));
    meta_end_store(&node->wire, STR(""));
    node->replies_to_skip++;
}

void node_discard(struct node *node, struct str key) {
    node_request_delete(node, key, 0);
    node->replies_to_skip++;
}

void node_drain(struct node *node) {
    for (; node->replies_to_skip > 0; node->replies_to_skip--)
        meta_read_outcome(&node->wire, NULL);
}

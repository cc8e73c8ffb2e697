#include "tools/mcctl/node.h"

#include <stdlib.h>

#include "base/encode.h"
#include "tools/mcctl/console.h"

#define MAX_RELATIVE_TTL ((uint64_t)30 * 24 * 60 * 60)
#define MAX_BINARY_KEY ((size_t)MAX_KEY / 4 * 3) /* what fits MAX_KEY as base64 */
#define MAX_VALUE GB
#define ITEM_OVERHEAD 59 /* what the size limit covers besides key, value and non-zero flags */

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

void node_open(struct node *node) {
    wire_open(&node->wire, node->server, WIRE_MUST_WORK);
    if (!str_eq(wire_ask(&node->wire, "mn"), STR("MN")))
        wire_fail(&node->wire, "has no meta commands; memcached 1.6.18 or later is needed");
    node->stats = query_stats(&node->wire);
    node->stats_read_at = seconds_now();
    node->mark = mark_for_source(node->server);
    read_settings(node);
    if (node->to_index >= 0)
        marks_open(&node->marks, &node->wire, &node->stats);
}

void node_close(struct node *node) {
    wire_close(&node->wire);
    feed_close(&node->feed);
    marks_close(&node->marks);
    guard_free(&node->guard);
    buf_free(&node->changed);
}

/* Equal process ids are common among containers, so it takes an item to be sure. */
bool node_is_same_server(struct node *a, struct node *b) {
    if (a->stats.pid != b->stats.pid)
        return false;
    uint32_t nonce = arc4random();
    wire_ask(&a->wire, "ms mcctl:probe:%08x 0 T60\r\n", nonce);
    bool is_same = str_eq(wire_ask(&b->wire, "mg mcctl:probe:%08x", nonce), STR("HD"));
    wire_ask(&a->wire, "md mcctl:probe:%08x", nonce);
    return is_same;
}

bool node_had_removals(struct node *node) {
    struct server_stats stats = query_stats(&node->wire);
    uint64_t known = node->removals_known;
    node->removals_known = stats.delete_hits + stats.delete_misses + stats.cmd_flush;
    return node->removals_known != known;
}

static bool is_binary(struct str key) {
    for (size_t i = 0; i < key.len; i++)
        if (key.at[i] == ' ' || key.at[i] == '\r' || key.at[i] == '\n' || key.at[i] == '\0')
            return true;
    return false;
}

bool node_can_address(struct str key) {
    return key.len <= MAX_BINARY_KEY || !is_binary(key);
}

bool node_can_hold(const struct node *node, struct str key, const struct item *item) {
    size_t flags_size = item->flags ? sizeof(item->flags) : 0;
    return ITEM_OVERHEAD + flags_size + key.len + item->value.len <= node->item_size_max;
}

static void put_number(struct buf *out, struct str flag, uint64_t number) {
    buf_put(out, flag);
    buf_put_u64(out, number);
}

/* Starts a request, up to its flags. Only `ms` has a value. */
static struct buf *put_command(struct node *node, struct str command, struct str key,
                               const struct str *value) {
    struct buf *out = &node->wire.out;
    bool as_base64 = is_binary(key);
    buf_put(out, command);
    if (as_base64)
        base64_encode(out, key);
    else
        buf_put(out, key);
    if (value)
        put_number(out, STR(" "), value->len);
    if (as_base64)
        buf_put(out, STR(" b"));
    return out;
}

static void end_store(struct buf *out, struct str value) {
    buf_put(out, STR("\r\n"));
    buf_put(out, value);
    buf_put(out, STR("\r\n"));
}

void node_request_item(struct node *node, struct str key) {
    buf_put(put_command(node, STR("mg "), key, NULL), STR(" v f t c u\r\n"));
}

/* The first reader of a stale item is told to refresh it, and the others to wait for that. When
 * mcctl was the first, marking the item stale again passes the task to the next reader. */
static void return_win(struct node *node, struct str key, uint64_t cas) {
    struct buf *out = put_command(node, STR("md "), key, NULL);
    put_number(out, STR(" I C"), cas);
    buf_put(out, STR("\r\n"));
    feed_expect_echo(&node->feed, key, false);
    node->replies_to_skip++;
}

struct item node_read_item(struct node *node, struct str key) {
    struct str reply = wire_line(&node->wire);
    struct str rest = reply;
    struct str status = str_token(&rest);
    uint64_t size = 0;
    if (str_eq(status, STR("EN")))
        return (struct item){0};
    if (!str_eq(status, STR("VA")) || !str_to_u64(str_token(&rest), &size) || size > MAX_VALUE)
        wire_fail(&node->wire, "cannot read an item: %s", printable(reply));

    struct item item = {.exists = true, .is_usable = true};
    bool has_won = false;
    for (struct str token; (token = str_token(&rest)).len > 0;) {
        uint64_t number = 0;
        bool is_number = str_to_u64(str_skip(token, 1), &number);
        if (token.at[0] == 'f') {
            item.flags = (uint32_t)number;
        } else if (token.at[0] == 'c') {
            item.cas = number;
        } else if (token.at[0] == 't') {
            item.ttl = is_number ? number : NO_TTL;
            item.is_usable &= !is_number || number > 0;
        } else {
            item.is_usable = false; /* W, X or Z */
            has_won |= token.at[0] == 'W';
        }
    }
    item.value = wire_block(&node->wire, size);
    if (has_won)
        return_win(node, key, item.cas);
    return item;
}

/* The protocol takes a long TTL only as a date, on the server's clock. */
static uint64_t expiry_for(const struct node *node, uint64_t ttl) {
    if (ttl <= MAX_RELATIVE_TTL)
        return ttl;
    return node->stats.time + (uint64_t)(seconds_now() - node->stats_read_at) + ttl;
}

void node_request_store(struct node *node, struct str key, const struct item *item, uint64_t cas,
                        mark_t mark) {
    struct buf *out = put_command(node, STR("ms "), key, &item->value);
    if (cas)
        put_number(out, STR(" C"), cas);
    else
        buf_put(out, STR(" ME"));
    if (item->flags)
        put_number(out, STR(" F"), item->flags);
    if (item->ttl != NO_TTL)
        put_number(out, STR(" T"), expiry_for(node, item->ttl));
    marks_put_flags(&node->marks, out, mark);
    end_store(out, item->value);
}

/* Reads the reply to `ms` or `md`. */
static enum store_result read_outcome(struct node *node, struct str *reply) {
    *reply = wire_line(&node->wire);
    if (str_starts_with(*reply, STR("HD")))
        return STORE_DONE;
    if (str_starts_with(*reply, STR("SERVER_ERROR")))
        return STORE_REFUSED;
    if (!str_starts_with(*reply, STR("NS")) && !str_starts_with(*reply, STR("EX")) &&
        !str_starts_with(*reply, STR("NF")))
        wire_fail(&node->wire, "cannot write an item: %s", printable(*reply));
    return STORE_OVERTAKEN;
}

enum store_result node_read_store(struct node *node, struct str key, mark_t mark) {
    struct str reply;
    enum store_result result = read_outcome(node, &reply);
    if (result == STORE_DONE)
        marks_note_reply(&node->marks, reply, mark);
    feed_expect_echo(&node->feed, key, false);
    return result;
}

void node_request_delete(struct node *node, struct str key, uint64_t cas) {
    struct buf *out = put_command(node, STR("md "), key, NULL);
    if (cas)
        put_number(out, STR(" C"), cas);
    buf_put(out, STR("\r\n"));
    node->removals_known++;
}

bool node_read_delete(struct node *node, struct str key) {
    struct str reply;
    bool deleted = read_outcome(node, &reply) == STORE_DONE;
    feed_expect_echo(&node->feed, key, deleted);
    return deleted;
}

/* Appending nothing changes the CAS value, and keeps the value, flags and TTL. */
void node_settle(struct node *node, struct str key, uint64_t cas) {
    if (marks_record(&node->marks, cas, MARK_SETTLED))
        return;
    struct buf *out = put_command(node, STR("ms "), key, &STR(""));
    put_number(out, STR(" MA C"), cas);
    marks_put_flags(&node->marks, out, MARK_SETTLED);
    end_store(out, STR(""));
    node->replies_to_skip++;
}

void node_discard(struct node *node, struct str key) {
    node_request_delete(node, key, 0);
    node->replies_to_skip++;
}

void node_drain(struct node *node) {
    for (struct str reply; node->replies_to_skip > 0; node->replies_to_skip--)
        read_outcome(node, &reply);
}

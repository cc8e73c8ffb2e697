/* item.c: the get, set and delete commands, which act on one key where the placement puts it. */
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/encode.h"
#include "tools/mcctl/binary.h"
#include "tools/mcctl/input.h"
#include "tools/mcctl/json.h"
#include "tools/mcctl/meta.h"
#include "tools/mcctl/options.h"
#include "tools/mcctl/pool.h"
#include "tools/mcctl/survey.h"

#define EXIT_MISS 2
#define READ_SIZE (64 * KB)
#define MAX_TTL (10 * 365 * 24 * 60 * 60)

static struct str key;
static struct buf new_value;

/* The key's server, and then those of its replicas. */
static struct server_list homes;

static struct pool pool_of_homes(size_t result_size) {
    key = str_of(options.operands[0]);
    check_key(key);
    if (!options.sasl && !meta_can_address(key))
        die("bad key '%s': with a space or a control byte, it can have 186 bytes", printable(key));

    size_t first = 0;
    if (options.placement) {
        struct scheme scheme = survey_if_auto(&options.servers, &options.servers);
        struct placement *placement = placement_new(&scheme, &options.servers);
        first = placement_locate(placement, key);
        placement_free(placement);
        str_list_free(&scheme.prefixes);
    } else if (options.servers.count > 1 || options.replicas > 0) {
        die("a pool of several servers needs --placement P, or MCCTL_PLACEMENT");
    }
    for (size_t step = 0; step <= options.replicas; step++) {
        homes.at = grown(homes.at, homes.count, sizeof(*homes.at));
        homes.at[homes.count++] = options.servers.at[(first + step) % options.servers.count];
    }
    return pool_new(&homes, result_size);
}

static void write_json(const struct pool *pool, void (*describe)(const void *result)) {
    json_open_object(NULL);
    json_key("key", key);
    pool_write_json(pool, describe);
    json_close();
}

/* Sends a binary request about the key. A reply other than success or a miss is a failure. */
static struct packet ask_in_binary(struct wire *wire, enum binary_opcode opcode,
                                   struct packet request) {
    request.key = key;
    struct packet reply = binary_ask(wire, opcode, request);
    if (reply.status != STATUS_OK && reply.status != STATUS_NOT_FOUND)
        wire_fail(wire, "refused: %s", printable(reply.value));
    return reply;
}

static struct item get_in_binary(struct wire *wire) {
    struct packet reply = ask_in_binary(wire, OPCODE_GET, (struct packet){0});
    uint32_t flags;
    if (reply.status != STATUS_OK || reply.extras.len != sizeof(flags))
        return (struct item){0};
    memcpy(&flags, reply.extras.at, sizeof(flags));
    return (struct item){.exists = true, .flags = be32toh(flags), .value = reply.value};
}

/* The caller frees the value. */
static void ask_for_item(struct wire *wire, void *result) {
    struct item *item = result;
    if (options.sasl) {
        *item = get_in_binary(wire);
    } else {
        meta_request_item(wire, key);
        *item = meta_read_item(wire);
    }
    item->value.at = string_of(item->value);
    if (item->has_won) {
        meta_return_win(wire, key, item->cas);
        meta_read_outcome(wire, NULL);
    }
}

static void describe_item(const void *result) {
    const struct item *item = result;
    json_bool("found", item->exists);
    if (!item->exists)
        return;
    json_count("flags", item->flags);
    if (!options.sasl) { /* The binary protocol tells neither. */
        json_number("ttl", item->ttl == NO_TTL ? NAN : (double)item->ttl);
        json_bool("stale", item->is_stale);
    }
    json_count("bytes", item->value.len);
    struct buf text = {0};
    base64_encode(&text, item->value);
    buf_put(&text, (struct str){"", 1});
    json_string("value_base64", allocated(text.failed ? NULL : text.data));
    buf_free(&text);
}

/* A terminal could take a value's bytes for commands, so it gets them escaped. */
static void print_value(struct str value) {
    if (!isatty(STDOUT_FILENO)) {
        fwrite(value.at, 1, value.len, stdout);
        check_output();
        return;
    }
    for (size_t i = 0; i < value.len; i++) {
        unsigned char byte = (unsigned char)value.at[i];
        printf((byte >= ' ' && byte <= '~') || byte == '\n' ? "%c" : "\\x%02x", byte);
    }
    putchar('\n');
}

int run_get(void) {
    struct pool pool = pool_of_homes(sizeof(struct item));
    pool_ask(&pool, ask_for_item);
    const struct item *item = pool.members->result;
    bool is_miss = !item->exists && !wire_failed(&pool.members->wire);
    if (options.json)
        write_json(&pool, describe_item);
    else if (item->exists)
        print_value(item->value);
    else if (is_miss)
        note_user("%s is not on %s", escaped(key), homes.at->name);
    free((char *)item->value.at);
    int status = pool_close(&pool);
    return is_miss ? EXIT_MISS : status;
}

static void read_new_value(void) {
    if (options.operand_count > 1)
        buf_put(&new_value, str_of(options.operands[1]));
    while (options.operand_count == 1 && !feof(stdin)) {
        char *room = allocated(buf_reserve(&new_value, READ_SIZE));
        new_value.len += fread(room, 1, READ_SIZE, stdin);
        if (ferror(stdin))
            die("cannot read the value: %s", strerror(errno));
        if (new_value.len > MAX_VALUE)
            die("the value is over 1 GB, which no server takes");
    }
}

static void store_item(struct wire *wire, void *result) {
    (void)result;
    uint64_t server_time = options.ttl > MAX_RELATIVE_TTL ? query_stats(wire).time : 0;
    uint64_t expiry = meta_expiry(options.ttl, server_time);
    if (options.sasl) {
        uint32_t extras[] = {htobe32(options.flags), htobe32(expiry)};
        ask_in_binary(wire, OPCODE_SET,
                      (struct packet){.extras = {(const char *)extras, sizeof(extras)},
                                      .value = buf_str(&new_value)});
        return;
    }
    meta_begin_store(wire, key, buf_str(&new_value));
    meta_put_flag(wire, STR(" F"), options.flags);
    meta_put_flag(wire, STR(" T"), expiry);
    meta_end_store(wire, buf_str(&new_value));
    struct str reply;
    if (meta_read_outcome(wire, &reply) != OUTCOME_DONE)
        wire_fail(wire, "did not store the item: %s", printable(reply));
}

int run_set(void) {
    if (options.ttl > MAX_TTL)
        die("--ttl is a number of seconds, not a date, and at most %d (ten years)", MAX_TTL);
    struct pool pool = pool_of_homes(0);
    read_new_value();
    pool_ask(&pool, store_item);
    if (options.json)
        write_json(&pool, NULL);
    return pool_close(&pool);
}

static void delete_item(struct wire *wire, void *result) {
    if (options.sasl) {
        *(bool *)result =
            ask_in_binary(wire, OPCODE_DELETE, (struct packet){0}).status == STATUS_OK;
        return;
    }
    struct str reply;
    meta_request_delete(wire, key, 0);
    enum outcome outcome = meta_read_outcome(wire, &reply);
    if (outcome == OUTCOME_REFUSED)
        wire_fail(wire, "did not delete the item: %s", printable(reply));
    *(bool *)result = outcome == OUTCOME_DONE;
}

static void describe_deletion(const void *result) {
    json_bool("found", *(const bool *)result);
}

int run_delete(void) {
    struct pool pool = pool_of_homes(sizeof(bool));
    pool_ask(&pool, delete_item);
    if (options.json)
        write_json(&pool, describe_deletion);
    for (struct member *member = pool.members; member < pool.end && !options.json; member++)
        if (!wire_failed(&member->wire))
            printf("%s %s\n", member->wire.server->name,
                   *(bool *)member->result ? "deleted" : "not found");
    return pool_close(&pool);
}

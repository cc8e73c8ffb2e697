/* flush.c: the flush command. quickslab removes a prefix by itself. For the original memcached,
 * which cannot, mcctl lists the keys and deletes those that match. */
#include <inttypes.h>

#include "base/encode.h"
#include "tools/mcctl/input.h"
#include "tools/mcctl/json.h"
#include "tools/mcctl/meta.h"
#include "tools/mcctl/options.h"
#include "tools/mcctl/pool.h"

#define DELETES_PER_BATCH 1000

/* A server says nothing while it walks its cache, and a slow one walks this many items a second. */
#define ITEMS_PER_SECOND 100000

static uint64_t count_deletions(struct wire *wire, size_t requests) {
    uint64_t deleted = 0;
    for (size_t i = 0; i < requests; i++)
        deleted += meta_read_outcome(wire, NULL) == OUTCOME_DONE;
    return deleted;
}

static uint64_t flush_key_by_key(struct wire *wire, struct str prefix) {
    uint64_t count = 0;
    uint64_t out_of_reach = 0;
    size_t requests = 0;
    struct dump *dump = dump_open(wire);
    for (struct listed item; dump_next(dump, &item) && !wire_failed(wire);) {
        if (!str_starts_with(item.key, prefix))
            continue;
        if (options.dry_run) {
            count++;
        } else if (!meta_can_address(item.key)) {
            out_of_reach++;
        } else {
            meta_request_delete(wire, item.key, 0);
            if (++requests == DELETES_PER_BATCH) {
                count += count_deletions(wire, requests);
                requests = 0;
            }
        }
    }
    dump_close(dump);
    count += count_deletions(wire, requests);
    if (out_of_reach > 0)
        wire_fail(wire, "keeps %" PRIu64 " binary keys that are too long for the meta protocol",
                  out_of_reach);
    return count;
}

static void flush_server(struct wire *wire, void *result) {
    uint64_t *count = result;
    struct str prefix = str_of(options.prefix);
    struct server_stats stats = query_stats(wire);
    if (options.dry_run || !stats.is_quickslab || !key_is_word(prefix)) {
        *count = flush_key_by_key(wire, prefix);
        return;
    }
    wire->timeout += (double)stats.curr_items / ITEMS_PER_SECOND;
    struct str reply = wire_ask(wire, "flush_prefix %s", options.prefix);
    struct str rest = reply;
    if (!str_eq(str_token(&rest), STR("DELETED")) || !str_to_u64(str_token(&rest), count))
        wire_fail(wire, "cannot flush the prefix: %s", printable(reply));
}

static void describe(const void *result) {
    json_count("keys", *(const uint64_t *)result);
}

int run_flush(void) {
    if (!*options.prefix) /* often a shell variable that was not set */
        die("--prefix is empty, which would delete every key");
    check_key(str_of(options.prefix));
    struct pool pool = pool_new(&options.servers, sizeof(uint64_t));
    pool_ask(&pool, flush_server);

    const char *verb = options.dry_run ? "would delete" : "deleted";
    uint64_t total = 0;
    for (struct member *member = pool.members; member < pool.end; member++) {
        uint64_t count = *(uint64_t *)member->result;
        total += count;
        if (!options.json && !wire_failed(&member->wire))
            printf("%s %s %" PRIu64 "\n", member->wire.server->name, verb, count);
    }
    if (options.json) {
        json_open_object(NULL);
        json_key("prefix", str_of(options.prefix));
        json_bool("dry_run", options.dry_run);
        pool_write_json(&pool, describe);
        json_count("total", total);
        json_close();
    } else {
        printf("total %s %" PRIu64 "\n", verb, total);
    }
    if (total == 0 && options.prefix[strlen(options.prefix) - 1] == '*')
        note_user("a prefix is taken literally; leave out the *");
    return pool_close(&pool);
}

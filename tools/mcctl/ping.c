/* ping.c: the ping command. A server passes if it takes the login and answers `version`. */
#include "tools/mcctl/json.h"
#include "tools/mcctl/options.h"
#include "tools/mcctl/pool.h"

struct pong {
    double milliseconds; /* of one round trip, once connected */
    char version[40];
};

static void ping(struct wire *wire, void *result) {
    struct pong *pong = result;
    double sent_at = seconds_now();
    struct str version = query_version(wire);
    pong->milliseconds = (seconds_now() - sent_at) * 1000;
    snprintf(pong->version, sizeof(pong->version), "%s", printable(version));
}

static void describe(const void *result) {
    const struct pong *pong = result;
    json_number("milliseconds", pong->milliseconds);
    json_string("version", pong->version);
}

int run_ping(void) {
    struct pool pool = pool_new(&options.servers, sizeof(struct pong));
    pool_ask(&pool, ping);
    if (options.json) {
        json_open_object(NULL);
        pool_write_json(&pool, describe);
        json_close();
        return pool_close(&pool);
    }
    for (struct member *member = pool.members; member < pool.end; member++) {
        const struct pong *pong = member->result;
        if (wire_failed(&member->wire))
            printf("%s down\n", member->wire.server->name);
        else
            printf("%s ok %.2f ms\n", member->wire.server->name, pong->milliseconds);
    }
    return pool_close(&pool);
}

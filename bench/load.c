/* load: the load generator's command line. */
#include <err.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "bench/data.h"
#include "bench/drive.h"
#include "bench/options.h"
#include "bench/records.h"

static const char summary[] =
    "Loads a server on loopback with requests for random keys, checks the replies, and prints\n"
    "JSON. To store 2M keys and then read them 100 at a time:\n"
    "  load --fill --multi 100 --depth 1 --seconds 10 --pid SERVER_PID";

static const char *const protocols[] = {"text", "meta", "binary", "redis"};
static const char *const transports[] = {"tcp", "udp", "tls"};
static const char *const operations[] = {"get",   "set",    "miss",   "incr",
                                         "touch", "append", "delete", "cas"};

enum { ROUNDS_PER_PASS = 4 };

/* A batch of the fill fits one TLS record, since stock 1.6.38 can stall on a longer one. */
enum { FILL_BATCH_BYTES = 12 * KB, SET_FRAMING_BYTES = 32 };

static struct plan plan = {
    .server.port = 11211, .connections = 16, .seconds = 1, .compare_every = 16};
static struct workload work = {.keys = 2000000, .depth = 32, .keys_per_get = 1};
static const char *protocol = "text", *transport = "tcp", *operation = "get", *prefix = "";
static const char *values_path;
static size_t key_size = 20, value_size = 32, value_max, server_pid;
static bool fill_first;

static const struct bench_option options[] = {
    {"port", "the server's port", .count = &plan.server.port},
    {"unix", "the server's Unix socket, in place of a port", .text = &plan.server.path},
    {"transport", "tcp, udp or tls", .text = &transport},
    {"login", "user:password, for a server under -Y", .text = &plan.server.login},
    {"pid", "the server's process, to report keys per second of its CPU", .count = &server_pid},
    {"protocol", "text, meta, binary or redis", .text = &protocol},
    {"op", "get, set; in text also miss, incr, touch, append, delete, cas", .text = &operation},
    {"set-percent", "share of sets among the gets", .count = &work.set_percent},
    {"keys", "how many keys there are", .count = &work.keys},
    {"key-size", "bytes in a key", .count = &key_size},
    {"prefix", "what every key starts with", .text = &prefix},
    {"value-size", "bytes in a value", .count = &value_size},
    {"value-max", "spread sizes from --value-size up to this", .count = &value_max},
    {"values", "a file of values to use in place of those sizes", .text = &values_path},
    {"ttl", "seconds that stored items live", .count = &work.ttl},
    {"connections", "each has one batch under way", .count = &plan.connections},
    {"depth", "requests in a batch", .count = &work.depth},
    {"multi", "keys in a get", .count = &work.keys_per_get},
    {"reconnect", "connect anew for each batch", .flag = &plan.reconnect},
    {"fill", "store every key first, untimed; incr needs its own fill", .flag = &fill_first},
    {"seconds", "how long to run; 0 to fill only", .real = &plan.seconds},
    {"once", "take each key once, in order, however long that is", .flag = &work.each_once},
    {"rate", "send so many batches a second, answered or not", .count = &plan.rate},
    {"during", "send this command too, and run at least until it ends", .text = &plan.during},
    {"allow-misses", "let a text get miss, at --depth 1", .flag = &plan.allow_misses},
    {"compare-every", "compare one reply in so many whole; 0 checks lengths only",
     .count = &plan.compare_every},
    {0},
};

static void require(bool condition, const char *rule) {
    if (!condition)
        errx(2, "%s", rule);
}

static bool uses_keys_up(void) {
    return work.operation == OP_APPEND || work.operation == OP_DELETE || work.operation == OP_CAS;
}

static void check_options(void) {
    bool text = work.protocol == PROTOCOL_TEXT;
    require(work.keys > 0 && work.keys <= INT32_MAX, "--keys must be from 1 to 2147483647");
    require(key_size >= strlen(prefix) + KEY_DIGITS && key_size <= LONGEST_KEY,
            "--key-size must be from 8 more than --prefix to 250");
    require(MAX(value_size, value_max) <= LARGEST_VALUE, "a value may have 1048576 bytes at most");
    require(value_max == 0 || (value_size > 0 && value_max >= value_size),
            "--value-max needs a --value-size from 1 up to itself");
    require(plan.connections > 0 && work.depth > 0 && work.keys_per_get > 0,
            "--connections, --depth and --multi must be at least 1");
    require(work.set_percent <= 100, "--set-percent may be 100 at most");
    require(text || work.operation <= OP_SET, "this --op needs the text protocol");
    require(!plan.allow_misses || (text && work.depth * work.keys_per_get == 1),
            "--allow-misses needs the text protocol, --depth 1 and --multi 1");
    require(plan.server.transport != TRANSPORT_UDP || work.depth == 1, "UDP needs --depth 1");
    require(!work.each_once || !uses_keys_up(), "--once is not for append, delete or cas");
}

static void configure(int argc, char **argv) {
    options_parse(argc, argv, summary, options);
    work.protocol = options_choose("protocol", protocol, protocols, COUNT_OF(protocols));
    work.operation = options_choose("operation", operation, operations, COUNT_OF(operations));
    plan.server.transport =
        plan.server.path ? TRANSPORT_UNIX
                         : options_choose("transport", transport, transports, COUNT_OF(transports));
    plan.server.many_sources = plan.reconnect;
    check_options();

    static char stem[LONGEST_KEY];
    memset(stem, 'k', sizeof stem);
    memcpy(stem, prefix, strnlen(prefix, sizeof stem));
    work.key_stem = (struct str){stem, key_size - KEY_DIGITS};
    work.counters = work.operation == OP_INCR;
    work.random = (uint64_t)getpid() << 32; /* so that no run finds the last one's keys warm */
    work.end = work.keys;
    workload_set_sizes(&work, value_size, value_max);
    work.records = values_path != NULL;
    if (work.records)
        value_max = records_load(values_path);
    if (work.each_once)
        plan.seconds = INFINITY;
    plan.server_cpu = CLOCK_MONOTONIC;
    if (server_pid > 0 && clock_getcpuclockid((pid_t)server_pid, &plan.server_cpu) != 0)
        errx(2, "there is no process %zu", server_pid);
}

/* A reliable way to the server, for the untimed steps. */
static struct endpoint stream_endpoint(void) {
    struct endpoint server = plan.server;
    if (server.transport == TRANSPORT_UDP)
        server.transport = TRANSPORT_TCP;
    return server;
}

/* Stores the keys at places `first` to `end`, untimed. */
static void fill(size_t first, size_t end) {
    static struct tally unused;
    struct plan filling = {.server = stream_endpoint(),
                           .server_cpu = CLOCK_MONOTONIC,
                           .connections = 4,
                           .seconds = INFINITY,
                           .compare_every = 1};
    struct workload sets = work;
    sets.operation = OP_SET;
    sets.depth =
        howmany(FILL_BATCH_BYTES, SET_FRAMING_BYTES + key_size + MAX(value_size, value_max));
    sets.each_once = true;
    sets.next = first;
    sets.end = end;
    drive(&filling, &sets, &unused);
}

static uint32_t *shuffled_keys(void) {
    uint32_t *order = calloc(work.keys, sizeof *order);
    require(order, "out of memory");
    for (uint32_t id = 0; id < work.keys; id++) {
        uint32_t place = random_below(&work.random, id + 1);
        order[id] = order[place];
        order[place] = id;
    }
    return order;
}

/* An append, a delete or a cas changes what the next one would meet. So a round takes a share of
 * the keys once each, and an untimed step sets the scene again: every timed request succeeds, on
 * the same data, however fast the server is. */
static void drive_in_rounds(struct tally *tally) {
    struct endpoint server = stream_endpoint();
    struct plan round = plan;
    work.each_once = true;
    work.order = shuffled_keys();
    work.cas = calloc(work.keys, sizeof *work.cas);
    require(work.cas, "out of memory");
    while (tally->seconds < plan.seconds) {
        size_t first = work.next = work.next % work.keys;
        work.end = MIN(first + howmany(work.keys, ROUNDS_PER_PASS), work.keys);
        if (work.operation == OP_CAS)
            workload_read_cas(&work, &server);
        round.seconds = plan.seconds - tally->seconds;
        drive(&round, &work, tally);
        if (work.operation != OP_CAS)
            fill(first, work.next);
    }
}

static void report(const struct tally *tally) {
    printf("{\"keys\": %zu, \"seconds\": %.4f, \"keys_per_second\": %.0f", tally->keys,
           tally->seconds, (double)tally->keys / tally->seconds);
    if (server_pid > 0)
        printf(", \"keys_per_cpu_second\": %.0f, \"server_busy\": %.2f",
               (double)tally->keys / tally->cpu_seconds, tally->cpu_seconds / tally->seconds);
    if (plan.during)
        printf(", \"command_seconds\": %.3f", tally->command_seconds);
    printf(", \"p50_us\": %zu, \"p99_us\": %zu, \"p999_us\": %zu, \"max_us\": %.0f}\n",
           tally_percentile(tally, 0.5), tally_percentile(tally, 0.99),
           tally_percentile(tally, 0.999), ceil(tally->longest_wait * 1e6));
}

int main(int argc, char **argv) {
    configure(argc, argv);
    data_init();
    if (fill_first)
        fill(0, work.keys);
    if (plan.seconds == 0) {
        puts("{}");
        return 0;
    }
    static struct tally tally;
    if (uses_keys_up())
        drive_in_rounds(&tally);
    else
        drive(&plan, &work, &tally);
    report(&tally);
    return 0;
}

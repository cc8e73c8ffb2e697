/* How the engine scales, in process: each workload on one thread and then on two.
 * Prints a line for each: its name, and the operations per second of the two runs. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/options.h"
#include "bench/data.h"
#include "cache.h"

#define THREADS_MAX 2
#define RUN_MS 1000
#define KEY_STEM "bench:scale:"
#define VALUE_BYTES 32

static const struct scenario {
    const char *name;
    size_t limit;
    uint32_t preloaded; /* keys */
    uint32_t key_range;
    bool writes;
} scenarios[] = {
    {"gets", 256 * MB, 2000000, 2000000, false},
    {"evicting-sets", 64 * MB, 2000000, UINT32_MAX, true},
    {"hot-key", 64 * MB, 1, 1, false},
};

struct runner {
    pthread_t thread;
    unsigned number;
    const struct scenario *scenario;
    struct cache_ctx *ctx;
    uint64_t random;
    struct buf names;
    double rate;
} __attribute__((aligned(CACHE_LINE)));

/* As the protocols do: hash all keys, prefetch them, then run the requests in order. */
static void run_batch(struct runner *runner, uint32_t ids[CACHE_BATCH], bool writes) {
    const size_t length = STR(KEY_STEM).len + KEY_DIGITS;
    struct cache_key keys[CACHE_BATCH];
    struct cache_key *pointers[CACHE_BATCH];
    runner->names.len = 0;
    for (size_t i = 0; i < CACHE_BATCH; i++)
        put_key(&runner->names, STR(KEY_STEM), ids[i]);
    CHECK(!runner->names.failed);
    for (size_t i = 0; i < CACHE_BATCH; i++) {
        keys[i] = cache_key((struct str){runner->names.data + i * length, length});
        pointers[i] = &keys[i];
    }
    cache_prefetch(runner->ctx, pointers, CACHE_BATCH);
    for (size_t i = 0; i < CACHE_BATCH; i++) {
        if (writes) {
            struct store_req req = {.key = &keys[i], .value = value_of(ids[i], VALUE_BYTES)};
            CHECK(cache_store(runner->ctx, &req, &(struct cache_result){0}) == CACHE_OK);
        } else {
            struct get_req req = {.key = &keys[i], .with_value = true};
            struct cache_hit hit = {0};
            CHECK(cache_get(runner->ctx, &req, &hit) == CACHE_OK);
            CHECK(str_eq(hit.value.segment, value_of(ids[i], VALUE_BYTES)));
        }
    }
}

static void preload(const struct scenario *scenario) {
    struct runner runner = {.ctx = cache_context(0)};
    uint32_t ids[CACHE_BATCH];
    for (uint32_t next = 0; next < scenario->preloaded;) {
        for (size_t i = 0; i < CACHE_BATCH; i++)
            ids[i] = next++ % scenario->preloaded;
        run_batch(&runner, ids, true);
    }
    while (cache_upkeep(runner.ctx)) {
    }
    buf_free(&runner.names);
}

/* Or the system may start two threads on one core, and take its time to part them. */
static void move_to_core(unsigned number) {
    cpu_set_t cores;
    CHECK(sched_getaffinity(0, sizeof cores, &cores) == 0);
    number %= (unsigned)CPU_COUNT(&cores);
    for (unsigned core = 0, seen = 0; core < CPU_SETSIZE; core++) {
        if (CPU_ISSET(core, &cores) && seen++ != number)
            CPU_CLR(core, &cores);
    }
    CHECK(sched_setaffinity(0, sizeof cores, &cores) == 0);
}

static void *run(void *context) {
    struct runner *runner = context;
    move_to_core(runner->number);
    uint32_t ids[CACHE_BATCH];
    uint64_t operations = 0;
    uint64_t start = clock_ms();
    for (; cache_begin(runner->ctx, NULL) < start + RUN_MS; operations += CACHE_BATCH) {
        for (size_t i = 0; i < CACHE_BATCH; i++)
            ids[i] = random_below(&runner->random, runner->scenario->key_range);
        run_batch(runner, ids, runner->scenario->writes);
    }
    runner->rate = (double)operations * 1000 / (double)(clock_ms() - start);
    buf_free(&runner->names);
    return NULL;
}

static double measure(const struct scenario *scenario, unsigned threads) {
    struct runner runners[THREADS_MAX];
    for (unsigned i = 0; i < threads; i++) {
        runners[i] = (struct runner){.number = i,
                                     .scenario = scenario,
                                     .ctx = cache_context(i),
                                     .random = threads * THREADS_MAX + i};
        CHECK(pthread_create(&runners[i].thread, NULL, run, &runners[i]) == 0);
    }
    double rate = 0;
    for (unsigned i = 0; i < threads; i++) {
        pthread_join(runners[i].thread, NULL);
        rate += runners[i].rate;
    }
    return rate;
}

int main(void) {
    data_init();
    for (const struct scenario *it = scenarios; it < scenarios + COUNT_OF(scenarios); it++) {
        options_reset();
        settings.maxbytes = (int64_t)it->limit;
        if (!cache_open(THREADS_MAX)) {
            perror("cannot open the cache");
            return EXIT_FAILURE;
        }
        preload(it);
        double one = measure(it, 1);
        printf("%s %.0f %.0f\n", it->name, one, measure(it, THREADS_MAX));
        cache_close();
    }
    return EXIT_SUCCESS;
}

#include "t/unit/fixture.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>
#include <unistd.h>

#define UPKEEP_STEPS_MAX 100000

struct cache_ctx *ctx;
struct cache_result result;
struct cache_hit seen;
struct str seen_value;

static _Atomic uint64_t random_calls;

/* Stands in for the system's. Where keys land, and so what is evicted, follows from these bytes, so
 * a test that fails can be repeated. TEST_SEED in the environment gives other ones. */
ssize_t getrandom(void *buffer, size_t length, unsigned flags) {
    (void)flags;
    const char *seed = getenv("TEST_SEED");
    uint64_t state = (seed ? strtoull(seed, NULL, 10) << 32 : 0) + random_calls++;
    for (size_t i = 0; i < length; i++)
        ((uint8_t *)buffer)[i] = (uint8_t)next_random(&state);
    return (ssize_t)length;
}

int fixture_setup(void **state) {
    (void)state;
    random_calls = 0;
    data_init();
    options_reset();
    settings.compress = false; /* so that items take the memory that their lengths suggest */
    return 0;
}

int fixture_teardown(void **state) {
    (void)state;
    const char *fault = ctx ? cache_verify() : NULL;
    if (fault)
        print_error("cache_verify: %s\n", fault);
    close_cache();
    return fault ? -1 : 0;
}

static char flash_path[32];

void use_flash(size_t size) {
    struct buf option = {0}, remark = {0};
    snprintf(flash_path, sizeof flash_path, "test-flash-%d", getpid());
    buf_printf(&option, "%s:%zum", flash_path, size / MB);
    assert_true(option_set(option_of(&settings.ext_path), &settings, buf_str(&option), &remark));
    buf_free(&option);
}

void open_cache(size_t limit) {
    settings.maxbytes = (int64_t)limit;
    assert_true(cache_open(FIXTURE_THREADS));
    ctx = cache_context(0);
    assert_true(cache_open_flash());
    if (settings.ext_path) /* so that even a crash leaves nothing behind */
        unlink(flash_path);
}

void close_cache(void) {
    if (ctx)
        cache_close();
    ctx = NULL;
}

void assert_intact(void) {
    const char *fault = cache_verify();
    if (fault)
        fail_msg("cache_verify: %s", fault);
}

const struct cache_key *key_of(uint32_t id) {
    static _Thread_local uint32_t name;
    static _Thread_local struct cache_key key;
    name = id;
    key = cache_key((struct str){(const char *)&name, sizeof name});
    return &key;
}

enum cache_status get_and_copy(struct get_req req) {
    static char value[LARGEST_VALUE];
    req.with_value = true;
    enum cache_status status = cache_get(ctx, &req, &seen);
    if (status == CACHE_OK) {
        CHECK(seen.item.length <= sizeof value);
        seen_value = (struct str){value, (size_t)(cache_value_copy(&seen.value, value) - value)};
        assert_int_equal(seen_value.len, seen.item.length);
        cache_unpin(ctx, &seen.value);
    }
    return status;
}

void put(uint32_t id, size_t size) {
    assert_int_equal(STORE(id, .value = value_of(id, size)), CACHE_OK);
}

void put_range(uint32_t first, uint32_t count, size_t size) {
    for (uint32_t id = first; id < first + count; id++)
        put(id, size);
}

bool has(uint32_t id) {
    if (GET(id) != CACHE_OK)
        return false;
    assert_str(seen_value, value_of(id, seen_value.len));
    return true;
}

uint32_t count_hits(uint32_t first, uint32_t count) {
    uint32_t hits = 0;
    for (uint32_t id = first; id < first + count; id++)
        hits += has(id);
    return hits;
}

void pass_ms(uint64_t ms) {
    test_clock_advance(ms);
    cache_begin(ctx, NULL);
}

void pass_seconds(uint64_t seconds) {
    pass_ms(seconds * 1000);
}

void do_chores(void) {
    while (cache_has_chores(ctx))
        cache_do_chore(ctx);
}

void settle(void) {
    for (int steps = 0; cache_upkeep(ctx); steps++)
        assert_true(steps < UPKEEP_STEPS_MAX);
}

const struct cache_usage *usage(void) {
    static struct cache_usage now;
    cache_usage(&now);
    return &now;
}

size_t memory_in_use(void) {
    const struct cache_usage *now = usage();
    return now->resident_bytes + now->table_bytes;
}

const struct stat_totals *totals(void) {
    static struct stat_totals now;
    stats_sum(&now);
    return &now;
}

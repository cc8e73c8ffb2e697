/* fixture.h: a cache to test, with keys and values that follow from a number.
 * For the test's own thread, except where a function says otherwise. */
#pragma once

#include "base/options.h"
#include "bench/data.h"
#include "cache.h"
#include "t/unit/test_clock.h"
#include "t/unit/unit.h"

#define FIXTURE_THREADS 5
#define HOUR (60L * 60)
#define DAY (24 * HOUR)
#define YEAR (365 * DAY)

/* A test that opens a cache. It starts from the initial settings, and ends with cache_verify(). */
#define CACHE_TEST(name) cmocka_unit_test_setup_teardown(name, fixture_setup, fixture_teardown)
int fixture_setup(void **state);
int fixture_teardown(void **state);

extern struct cache_ctx *ctx; /* thread 0's; NULL while the cache is closed */

/* Gives the cache that is opened next a flash tier, in a file of the current folder. */
void use_flash(size_t size);

void open_cache(size_t limit);
void close_cache(void);
void assert_intact(void);

/* From any thread; good until that thread's next call. */
const struct cache_key *key_of(uint32_t id);

/* STORE(id, fields of the request) and its kin run one operation and return its status. */
extern struct cache_result result;
#define STORE(id, ...)                                                                             \
    cache_store(ctx, &(struct store_req){.key = key_of(id), __VA_ARGS__}, &result)
#define ARITH(id, ...)                                                                             \
    cache_arith(ctx, &(struct arith_req){.key = key_of(id), __VA_ARGS__}, &result)
#define DELETE(id, ...) cache_delete(ctx, &(struct delete_req){.key = key_of(id), __VA_ARGS__})
#define GET(id, ...) get_and_copy((struct get_req){.key = key_of(id), __VA_ARGS__})

/* What the last GET() found. */
extern struct cache_hit seen;
extern struct str seen_value;
enum cache_status get_and_copy(struct get_req req);

/* Store value_of(id, size) under each id, and fail the test if they cannot. */
void put(uint32_t id, size_t size);
void put_range(uint32_t first, uint32_t count, size_t size);

/* Whether the key is there. Fails the test if its value is not value_of() its id. */
bool has(uint32_t id);
uint32_t count_hits(uint32_t first, uint32_t count);

void pass_ms(uint64_t ms);
void pass_seconds(uint64_t seconds);

/* Runs upkeep until it has nothing to do. */
void settle(void);

/* What a worker does once its replies are sent. */
void do_chores(void);

const struct cache_usage *usage(void);
size_t memory_in_use(void);

const struct stat_totals *totals(void);
#define COUNTED(name) (totals()->counters[COUNTER_##name])
#define GROUP_COUNTED(name) (totals()->groups[0][GROUP_COUNTER_##name])

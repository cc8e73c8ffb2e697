/* Reserves, the estimates for other memory limits, and why a get missed. */
#include <stdlib.h>

#include "t/unit/traffic.h"

/* Reserves */

/* A key is its id's four bytes, so these are the ids whose keys begin with the reserved prefix. */
#define PREFIX "\xff\xfe"
static uint32_t reserved(uint16_t number) {
    uint32_t id;
    memcpy(&id, PREFIX, 2);
    memcpy((char *)&id + 2, &number, 2);
    return id;
}

static void set_reserve(const char *option) {
    struct buf why = {0};
    free(settings.reserves);
    settings.reserves = NULL;
    if (option)
        assert_true(option_set(option_of(&settings.reserves), &settings, str_of(option), &why));
}

static void open_with_reserve(size_t limit, const char *option) {
    set_reserve(option);
    open_cache(limit);
}

static struct cache_reserve reserve(void) {
    struct cache_reserve state;
    assert_true(cache_reserve(0, &state));
    return state;
}

/* Stores this many bytes of keys without a reserve, and reads each of them. */
static void flood(size_t bytes, size_t size) {
    static uint32_t id;
    for (size_t stored = 0; stored < bytes; stored += size + 30) {
        while (str_starts_with(key_of(++id)->name, STR(PREFIX)))
            continue;
        put(id, size);
        assert_true(has(id));
    }
}

static uint32_t count_reserved(uint16_t first, uint16_t count) {
    uint32_t hits = 0;
    for (uint16_t number = first; number < first + count; number++)
        hits += has(reserved(number));
    return hits;
}

TEST(no_flood_evicts_keys_that_are_within_their_reserve) {
    uint64_t random = 1;
    uint16_t count = 0;
    open_with_reserve(8 * MB, PREFIX "=5m");
    for (; reserve().bytes < 4.9 * MB; count++)
        put(reserved(count), random_size(&random, 1, 20 * KB));
    flood(8 * MB, 1);
    flood(16 * MB, 300);
    flood(30 * MB, MB - 100);
    cache_set_limit(cache_limit_for_reserves());
    settle();
    flood(8 * MB, 5000);
    assert_int_equal(count_reserved(0, count), count);
    assert_int_equal(reserve().items, count);
    assert_int_equal(reserve().evictions, 0);
}

TEST(what_a_reserve_does_not_use_is_free_for_all) {
    open_with_reserve(8 * MB, PREFIX "=5m");
    flood(16 * MB, 300);
    assert_in_range(GROUP_COUNTED(bytes), 7 * MB, 8 * MB);
    for (uint16_t number = 0; number < 4000; number++)
        assert_int_equal(STORE(reserved(number), .value = value_of(0, 1000), .exptime = 5),
                         CACHE_OK);
    assert_in_range(reserve().bytes, 4000 * 1020, 4000 * 1120);
    pass_seconds(10);
    settle();
    assert_int_equal(reserve().bytes, 0);
    assert_int_equal(reserve().items, 0);
    assert_int_equal(reserve().evictions, 0);
}

TEST(keys_may_outgrow_their_reserve_and_are_evicted_down_to_it) {
    open_with_reserve(8 * MB, PREFIX "=2m");
    for (uint16_t number = 0; number < 6000; number++)
        put(reserved(number), 1000);
    assert_int_equal(reserve().items, 6000);
    flood(40 * MB, 300);
    assert_in_range(reserve().bytes, 2 * MB - 2 * KB, 2.1 * MB);
    assert_int_equal(reserve().evictions, 6000 - reserve().items);
    cache_reset_stats();
    assert_int_equal(reserve().evictions, 0);
}

TEST(a_full_reserve_gives_up_its_idlest_keys) {
    enum { ACTIVE = 500, NEW_PER_TURN = 100 };
    open_with_reserve(4 * MB, PREFIX "=1m");
    for (uint32_t number = 0; number < ACTIVE; number++)
        put(reserved(number), 500);
    for (uint16_t turn = 0; turn < 40; turn++) {
        for (uint32_t i = 0; i < NEW_PER_TURN; i++)
            put(reserved(ACTIVE + turn * NEW_PER_TURN + i), 500);
        flood(3 * MB, 2000);
        assert_in_range(count_reserved(0, ACTIVE), ACTIVE * 0.97, ACTIVE);
        pass_seconds(1);
    }
    assert_true(reserve().evictions > 2000);
}

TEST(the_guarantee_holds_beside_a_reserve_of_a_third) {
    open_with_reserve(12 * MB, PREFIX "=4m");
    for (uint16_t number = 0; number < 3800; number++)
        put(reserved(number), 1000);
    for (uint32_t id = FILLER; id < FILLER + 20; id++) {
        put(id, 100 * KB);
        flood(1.4 * MB, 200);
        assert_true(has(id));
    }
}

TEST(a_reserve_that_is_added_later_counts_and_keeps_what_is_stored) {
    open_with_reserve(8 * MB, "other=1m");
    for (uint16_t number = 0; number < 2000; number++)
        put(reserved(number), 1000);
    set_reserve(PREFIX "=3m");
    cache_apply_reserves();
    /* Keys come and go on both sides of the stripe that the count has reached. */
    for (uint16_t number = 0; number < 200; number++) {
        cache_upkeep(ctx);
        assert_int_equal(DELETE(reserved(number)), CACHE_OK);
        put(reserved(2000 + number), 1000);
        flood(100 * KB, 1000);
    }
    settle();
    assert_false(cache_reserve(1, &(struct cache_reserve){0}));
    assert_int_equal(reserve().items, 2000);
    assert_int_equal(count_reserved(200, 2000), 2000);

    set_reserve(PREFIX "=1m");
    cache_apply_reserves();
    flood(40 * MB, 1000);
    assert_in_range(reserve().bytes, MB - 2 * KB, 1.2 * MB);
    set_reserve(NULL);
    cache_apply_reserves();
    flood(40 * MB, 1000);
    assert_in_range(count_reserved(200, 2000), 0, 500);
}

/* Sizing */

static struct cache_sizing sizing(void) {
    struct cache_sizing now;
    cache_sizing(&now);
    return now;
}

/* In percent. */
static double hit_ratio_at(const struct cache_sizing *curve, uint64_t megabytes) {
    for (unsigned i = 0; i < curve->count; i++) {
        if (curve->points[i].megabytes == megabytes)
            return 100.0 * (double)curve->points[i].hits / (double)curve->gets;
    }
    fail_msg("no estimate for %d MB", (int)megabytes);
    return 0;
}

/* With a `drift`, the popular keys change as time goes on. */
static struct cache_sizing play(uint64_t megabytes, double skew, double drift) {
    uint64_t random = 1;
    close_cache();
    open_cache(megabytes * MB);
    for (uint32_t i = 0; i < 400000; i++) {
        uint32_t id = (uint32_t)(1e6 + i * drift - 70000 * pow(random_fraction(&random), skew));
        ctx = cache_context(i / 64 % FIXTURE_THREADS);
        fetch(id, random_size(&(uint64_t){id}, 20, 1500));
    }
    struct cache_sizing curve = sizing();
    assert_int_equal(curve.gets, 400000);
    assert_float_equal(hit_ratio_at(&curve, megabytes), GROUP_COUNTED(get_hits) / 4000.0, 1e-3);
    return curve;
}

/* So small a cache has few lasting ghosts, and chance alone moves an estimate by a point or two. */
static void check_estimates(double skew, double drift) {
    struct cache_sizing curve = play(8, skew, drift);
    for (uint64_t megabytes = 4; megabytes <= 16; megabytes *= 4) {
        struct cache_sizing real = play(megabytes, skew, drift);
        assert_float_equal(hit_ratio_at(&curve, megabytes), hit_ratio_at(&real, megabytes), 5);
    }
    assert_true(hit_ratio_at(&curve, 16) > hit_ratio_at(&curve, 4) + 15);
}

TEST(estimates_agree_with_real_runs_at_other_limits) {
    check_estimates(3, 0);
    check_estimates(2, 0.05);
}

TEST(a_cache_that_never_evicts_knows_what_less_memory_would_do) {
    uint64_t random = 1;
    open_cache(16 * MB);
    put_range(0, 7000, 1000);
    for (int i = 0; i < 100000; i++)
        assert_true(has(random_below(&random, 7000)));
    struct cache_sizing curve = sizing();
    assert_float_equal(hit_ratio_at(&curve, 4), 53, 8);
    assert_float_equal(hit_ratio_at(&curve, 8), 100, 0);
    assert_float_equal(hit_ratio_at(&curve, 32), 100, 0);
}

/* Stores one and a half caches' worth, does something to it all, and then reads it all. */
static double hits_at_double_after(void (*change)(uint32_t count)) {
    enum { COUNT = 12000 };
    close_cache();
    open_cache(8 * MB);
    for (uint32_t id = 0; id < COUNT; id++)
        assert_int_equal(STORE(id, .value = value_of(id, 1000), .exptime = HOUR), CACHE_OK);
    change(COUNT);
    count_hits(0, COUNT);
    struct cache_sizing curve = sizing();
    return hit_ratio_at(&curve, 16);
}

static void keep_all(uint32_t count) {
    (void)count;
}

static void expire_all(uint32_t count) {
    (void)count;
    pass_seconds(2 * HOUR);
}

static void flush_all(uint32_t count) {
    (void)count;
    assert_true(cache_flush(ctx, 0));
}

static void delete_all(uint32_t count) {
    for (uint32_t id = 0; id < count; id++)
        DELETE(id);
}

TEST(more_memory_is_not_credited_with_keys_that_are_dead) {
    assert_float_equal(hits_at_double_after(keep_all), 100, 3);
    assert_float_equal(hits_at_double_after(expire_all), 0, 0);
    assert_float_equal(hits_at_double_after(flush_all), 0, 0);
    assert_float_equal(hits_at_double_after(delete_all), 0, 0);
}

/* Misses */

TEST(a_miss_is_counted_by_its_cause) {
    open_cache(4 * MB);
    put_range(0, 6000, 1000);
    uint64_t evicted = GROUP_COUNTED(evictions);
    assert_int_equal(count_hits(0, 6000), 6000 - evicted);
    assert_in_range(COUNTED(get_misses_evicted), evicted * 0.7, evicted);

    stats_reset();
    delete_all(6000);
    assert_int_equal(count_hits(0, 12000), 0);
    assert_int_equal(COUNTED(get_misses_evicted), 0);

    for (uint32_t id = 0; id < 100; id++)
        assert_int_equal(STORE(id, .value = value_of(id, 10), .exptime = 1), CACHE_OK);
    pass_seconds(4);
    assert_int_equal(count_hits(0, 50), 0);
    settle(); /* frees the other half unread */
    assert_int_equal(GROUP_COUNTED(curr_items), 0);
    assert_int_equal(count_hits(50, 50), 0);
    assert_in_range(COUNTED(get_misses_expired), 98, 100);
    assert_int_equal(COUNTED(get_misses_evicted), 0);
}

TEST(misses_on_evicted_keys_that_the_index_has_forgotten_are_estimated) {
    enum { KEYS = 60000 };
    open_cache(16 * MB);
    put_range(0, KEYS, 1000);
    uint32_t misses = KEYS - count_hits(0, KEYS);
    assert_in_range(COUNTED(get_misses_evicted), 1, misses * 0.7);
    assert_in_range(COUNTED(get_misses_evicted_estimate), misses * 0.85, misses * 1.15);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CACHE_TEST(no_flood_evicts_keys_that_are_within_their_reserve),
        CACHE_TEST(what_a_reserve_does_not_use_is_free_for_all),
        CACHE_TEST(keys_may_outgrow_their_reserve_and_are_evicted_down_to_it),
        CACHE_TEST(a_full_reserve_gives_up_its_idlest_keys),
        CACHE_TEST(the_guarantee_holds_beside_a_reserve_of_a_third),
        CACHE_TEST(a_reserve_that_is_added_later_counts_and_keeps_what_is_stored),
        CACHE_TEST(estimates_agree_with_real_runs_at_other_limits),
        CACHE_TEST(a_cache_that_never_evicts_knows_what_less_memory_would_do),
        CACHE_TEST(more_memory_is_not_credited_with_keys_that_are_dead),
        CACHE_TEST(a_miss_is_counted_by_its_cause),
        CACHE_TEST(misses_on_evicted_keys_that_the_index_has_forgotten_are_estimated),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

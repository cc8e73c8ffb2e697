/* What eviction promises: recent items stay, no size pays for the others, and the index gives
 * memory back. */
#include "bench/lru.h"
#include "engine/evict.h"
#include "t/unit/traffic.h"

/* What an item counts for in the guarantee: its header, its key and its value. */
static size_t item_bytes(size_t value_size) {
    return sizeof(struct item) + key_of(0)->name.len + value_size;
}

/* The guarantee */

#define MODEL_KEYS 400000

/* For each key, how many bytes had been stored or read when it was last used. */
static struct {
    uint64_t traffic;
    uint64_t used_at[MODEL_KEYS];
    uint32_t size[MODEL_KEYS];
    uint64_t evictions;
} model;

static void check_eviction(struct cache_ctx *evictor, const struct cache_event *event) {
    (void)evictor;
    uint32_t id;
    memcpy(&id, event->key.at, sizeof id);
    assert_in_range(model.traffic - model.used_at[id], settings.maxbytes / 4, UINT64_MAX);
    model.evictions++;
}

/* A phase of traffic: a range of keys and of sizes, how skewed it is, and how much of it stores. */
static void run_phase(uint64_t *random) {
    size_t smallest = random_size(random, 1, 20 * KB);
    size_t largest = random_size(random, smallest, 200 * KB);
    size_t bytes = random_size(random, MB, 4 * (size_t)settings.maxbytes);
    uint32_t keys =
        (uint32_t)CLAMP(bytes / item_bytes((smallest + largest) / 4), 8, MODEL_KEYS / 4);
    uint32_t first = random_below(random, MODEL_KEYS - keys);
    double skew = 1 + 3 * random_fraction(random);
    double stores = pow(random_fraction(random), 3);
    for (uint64_t end = model.traffic + (uint64_t)settings.maxbytes; model.traffic < end;) {
        uint32_t id = first + (uint32_t)(keys * pow(random_fraction(random), skew));
        ctx = cache_context(random_below(random, FIXTURE_THREADS));
        if (random_fraction(random) < stores || GET(id) != CACHE_OK) {
            model.size[id] = (uint32_t)random_size(random, smallest, largest);
            put(id, model.size[id]);
        }
        model.used_at[id] = model.traffic += item_bytes(model.size[id]);
    }
}

TEST(an_item_stays_until_a_quarter_of_the_memory_has_been_used_after_it) {
    for (uint64_t seed = 1; seed <= 6; seed++) {
        uint64_t random = seed;
        memset(&model, 0, sizeof model);
        settings.size_weight = seed % 2 ? 100 : (int64_t)random_below(&random, 100);
        close_cache();
        open_cache(8 * MB);
        cache_observe(check_eviction, EVENT_EVICT);
        for (int phase = 0; phase < 12; phase++)
            run_phase(&random);
        cache_observe(check_eviction, 0);
        assert_true(model.evictions > 100);
    }
}

/* Every item of the full cache is read in each turn, so all are more popular than a new one. */
static void check_locks(size_t size) {
    close_cache();
    open_cache(8 * MB);
    uint32_t pages = (uint32_t)(8 * MB / size);
    uint32_t stores = pages / 8;
    put_range(FILLER, pages, size);
    for (uint32_t turn = 0; turn < 12; turn++, pages += stores) {
        count_hits(FILLER, pages);
        for (uint32_t id = 0; id < 20; id++)
            assert_int_equal(STORE(id, .value = STR("A"), .mode = STORE_ADD), CACHE_OK);
        put_range(FILLER + pages, stores, size);
        for (uint32_t id = 0; id < 20; id++)
            assert_int_equal(DELETE(id), CACHE_OK);
        assert_int_equal(count_hits(FILLER + pages, stores), stores);
    }
}

TEST(locks_and_new_items_outlive_the_next_stores_in_a_cache_that_is_all_being_read) {
    check_locks(300);
    check_locks(4000);
    check_locks(60000);
}

/* Sessions are a 20th of what is stored, among small rows that are read far more often. The share
 * `returning` of them is read once, when `after` times the memory has been stored since. */
static void check_sessions(size_t size, double after, double returning) {
    enum { ROW = 100, SESSIONS_MAX = 4096 };
    static double due[SESSIONS_MAX];
    const double limit = 16 * MB;
    uint64_t random = 1;
    uint32_t written = 0, read = 0, asked = 0, lost = 0;
    close_cache();
    open_cache((size_t)limit);
    for (double stored = 0; stored < 3 * limit;) {
        uint32_t row = (uint32_t)(5 * limit / ROW * pow(random_fraction(&random), 3));
        stored += fetch(FILLER + row, ROW) ? 0 : (double)item_bytes(ROW);
        if (stored > 20.0 * written * (double)size) {
            put(written, size);
            due[written++] = (stored += (double)size) + after * limit;
        }
        for (; read < written && due[read] <= stored; read++) {
            if (random_fraction(&random) < returning) {
                bool steady = stored > 1.5 * limit;
                lost += !has(read) && steady;
                asked += steady;
            }
        }
    }
    assert_true(asked > 30);
    assert_in_range(lost, 0, asked / 50);
}

TEST(sessions_among_small_rows_are_kept_for_a_quarter_of_the_memory_in_stores) {
    check_sessions(10000, 0.24, 1);
    check_sessions(4000, 0.2, 0.3);
}

TEST(sessions_that_return_later_than_that_are_learned) {
    check_sessions(8000, 0.33, 1);
}

TEST(a_store_that_needs_protected_memory_takes_the_oldest) {
    open_cache(4 * MB);
    put_range(0, 3000, 1000);
    for (uint32_t id = FILLER; id < FILLER + 6; id++) {
        put(id, MB - 100);
        assert_true(has(id));
    }
    cache_set_limit(cache_limit_min());
    settle();
    assert_true(has(FILLER + 5));
}

static void evict_all_that_may_go_gently(void) {
    while (evict_gently(ctx))
        continue;
}

/* Stores an eighth of the memory, so that all of it is protected, and forces some of it out.
 * Returns how many items that took. */
static uint64_t use_the_last_resort(void) {
    open_cache(8 * MB);
    put_range(0, 1000, 1000);
    evict_all_that_may_go_gently();
    assert_int_equal(GROUP_COUNTED(evictions), 0);
    while (GROUP_COUNTED(evictions) == 0)
        assert_true(evict_step(ctx));
    return GROUP_COUNTED(evictions);
}

TEST(keys_that_a_last_resort_has_exposed_are_not_evicted_ahead_of_need) {
    uint64_t evictions = use_the_last_resort();
    evict_all_that_may_go_gently();
    assert_int_equal(GROUP_COUNTED(evictions), evictions);
}

TEST(keys_that_a_last_resort_has_exposed_are_protected_again_in_the_next_generation) {
    uint64_t evictions = use_the_last_resort();
    for (uint32_t id = FILLER, generation = policy.generation; policy.generation == generation;)
        put(id++, 1000);
    evict_all_that_may_go_gently();
    assert_int_equal(GROUP_COUNTED(evictions), evictions);
}

TEST(hits_on_a_hot_key_leave_its_history_alone) {
    struct slot slot;
    open_cache(8 * MB);
    put(0, 100);
    for (int i = 0; i < POLICY_USES; i++)
        assert_true(has(0));
    assert_non_null(
        assoc_find(stripe_for(key_of(0)->hash), key_of(0)->hash, key_of(0)->name, &slot));
    uint16_t history = *slot_history(slot);
    for (int i = 0; i < 100000; i++)
        assert_true(has(0));
    assert_true(history_is_current(history));
    assert_int_equal(*slot_history(slot), history);
}

/* Sizes */

#define ZIPF_KEYS 60000
#define ZIPF_REQUESTS 400000

struct band {
    int requests, misses, lru_misses;
};

static void play(struct band bands[SIZE_BANDS], struct lru *lru, uint32_t id, size_t size) {
    struct band *band = &bands[size_band(size)];
    band->requests++;
    band->misses += !fetch(id, size);
    band->lru_misses += !lru_fetch(lru, id, key_of(id)->name.len + size);
}

static void assert_fair(const struct band bands[SIZE_BANDS]) {
    for (const struct band *band = bands; band < bands + SIZE_BANDS; band++)
        assert_in_range(band->misses, 0, band->lru_misses + band->requests / 50);
}

static void replay_mixed_sizes(struct band bands[SIZE_BANDS]) {
    uint64_t random = 1;
    struct lru lru = {.limit = 8 * MB};
    close_cache();
    open_cache(8 * MB);
    for (int i = 0; i < ZIPF_REQUESTS; i++) {
        uint32_t id = (uint32_t)(ZIPF_KEYS * pow(random_fraction(&random), 5));
        play(bands, &lru, id, random_size(&(uint64_t){id}, 10, id % 4 ? 500 : 16 * KB));
    }
    lru_free(&lru);
}

TEST(no_band_of_sizes_misses_more_than_in_an_lru_unless_size_weight_says_so) {
    struct band fair[SIZE_BANDS] = {0}, weighted[SIZE_BANDS] = {0};
    replay_mixed_sizes(fair);
    assert_fair(fair);
    assert_in_range(fair[0].misses, 0, fair[0].lru_misses * 0.8);

    settings.size_weight = 100;
    replay_mixed_sizes(weighted);
    assert_in_range(weighted[0].misses, 0, fair[0].misses * 0.9);
    assert_true(weighted[size_band(4 * KB)].misses > fair[size_band(4 * KB)].misses);
}

/* By hits alone the large values would go as soon as they may, for the rows bring far more. */
TEST(large_values_that_seldom_return_do_not_pay_for_popular_rows) {
    enum { ROWS = 75000, ROWS_PER_VALUE = 100, LATEST_RETURN = 350 };
    struct band bands[SIZE_BANDS] = {0};
    struct lru lru = {.limit = 8 * MB};
    uint64_t random = 1;
    open_cache(8 * MB);
    for (uint32_t value = ROWS; value < ROWS + 6000; value++) {
        for (int i = 0; i < ROWS_PER_VALUE; i++)
            play(bands, &lru, (uint32_t)(ROWS * pow(random_fraction(&random), 2.5)), 100);
        play(bands, &lru, value, 8 * KB);
        if (random_fraction(&random) < 0.4 && value > ROWS + LATEST_RETURN)
            play(bands, &lru, value - random_below(&random, LATEST_RETURN), 8 * KB);
    }
    lru_free(&lru);
    assert_fair(bands);
}

/* The index */

static uint64_t items_held_after(uint32_t tiny_items, bool flush, size_t size) {
    close_cache();
    open_cache(8 * MB);
    put_range(FILLER, tiny_items, 1);
    if (flush)
        assert_true(cache_flush(ctx, 0));
    uint32_t count = (uint32_t)(3 * MB / item_bytes(size));
    for (uint32_t turn = 0; turn < 10; turn++) {
        put_range(turn * count, count, size);
        pass_ms(300);
        settle();
    }
    return GROUP_COUNTED(curr_items);
}

TEST(the_index_shrinks_after_tiny_items_have_gone) {
    for (size_t size = 40; size <= 1000; size *= 5) {
        uint64_t fresh = items_held_after(0, false, size);
        assert_in_range(items_held_after(300000, true, size), fresh * 0.96, UINT64_MAX);
    }
}

TEST(a_limit_below_the_size_of_the_index_leaves_the_cache_full) {
    open_cache(32 * MB);
    put_range(0, 900000, 4);
    assert_true(usage()->table_bytes > 4 * MB);
    cache_set_limit(4 * MB);
    settle();
    assert_in_range(memory_in_use(), 3.6 * MB, 4 * MB);
    assert_in_range(GROUP_COUNTED(bytes), 2.3 * MB, 4 * MB);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CACHE_TEST(an_item_stays_until_a_quarter_of_the_memory_has_been_used_after_it),
        CACHE_TEST(locks_and_new_items_outlive_the_next_stores_in_a_cache_that_is_all_being_read),
        CACHE_TEST(sessions_among_small_rows_are_kept_for_a_quarter_of_the_memory_in_stores),
        CACHE_TEST(sessions_that_return_later_than_that_are_learned),
        CACHE_TEST(a_store_that_needs_protected_memory_takes_the_oldest),
        CACHE_TEST(keys_that_a_last_resort_has_exposed_are_not_evicted_ahead_of_need),
        CACHE_TEST(keys_that_a_last_resort_has_exposed_are_protected_again_in_the_next_generation),
        CACHE_TEST(hits_on_a_hot_key_leave_its_history_alone),
        CACHE_TEST(no_band_of_sizes_misses_more_than_in_an_lru_unless_size_weight_says_so),
        CACHE_TEST(large_values_that_seldom_return_do_not_pay_for_popular_rows),
        CACHE_TEST(the_index_shrinks_after_tiny_items_have_gone),
        CACHE_TEST(a_limit_below_the_size_of_the_index_leaves_the_cache_full),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

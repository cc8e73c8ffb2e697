/* Each operation of cache.h, the layouts that an item can have, and time. */
#include "engine/context.h"
#include "t/unit/fixture.h"

#define assert_status assert_int_equal

static void assert_holds(uint32_t id, struct str value) {
    assert_status(GET(id), CACHE_OK);
    assert_str(seen_value, value);
}

static int64_t unix_time(void) {
    return clock_wall_us() / 1000000;
}

TEST(store_modes_depend_on_presence) {
    open_cache(8 * MB);
    for (enum store_mode mode = STORE_REPLACE; mode <= STORE_PREPEND; mode++)
        assert_status(STORE(1, .mode = mode, .value = STR("x")), CACHE_NOT_STORED);
    assert_status(STORE(1, .mode = STORE_ADD, .value = STR("a")), CACHE_OK);
    assert_status(STORE(1, .mode = STORE_ADD, .value = STR("x")), CACHE_NOT_STORED);
    assert_status(STORE(1, .mode = STORE_REPLACE, .value = STR("b"), .flags = 7), CACHE_OK);
    assert_status(STORE(1, .mode = STORE_APPEND, .value = STR("c"), .flags = 8), CACHE_OK);
    assert_status(STORE(1, .mode = STORE_PREPEND, .value = STR("a")), CACHE_OK);
    assert_holds(1, STR("abc"));
    assert_int_equal(seen.item.flags, 7);
    assert_status(STORE(2, .mode = STORE_APPEND, .value = STR("new"), .create = true), CACHE_OK);
    assert_holds(2, STR("new"));
}

TEST(cas_guards_stores_and_deletions) {
    open_cache(8 * MB);
    assert_status(STORE(1, .compare = true, .cas = 1), CACHE_NOT_FOUND);
    put(1, 10);
    uint64_t cas = result.cas;
    assert_status(STORE(1, .compare = true, .cas = cas + 1), CACHE_EXISTS);
    assert_status(STORE(1, .compare = true, .cas = cas, .value = STR("new")), CACHE_OK);
    assert_true(result.cas > cas);
    assert_status(DELETE(1, .compare = true, .cas = cas), CACHE_EXISTS);
    assert_status(DELETE(1, .compare = true, .cas = result.cas), CACHE_OK);
    assert_status(DELETE(1), CACHE_NOT_FOUND);
}

TEST(cas_rises_whichever_thread_stores) {
    open_cache(8 * MB);
    put_range(100, 1000, 1);
    uint64_t last = 0;
    for (unsigned turn = 0; turn < 4 * FIXTURE_THREADS; turn++) {
        ctx = cache_context(turn % FIXTURE_THREADS);
        put(1, 1);
        assert_true(result.cas > last);
        last = result.cas;
        assert_status(DELETE(1), CACHE_OK);
    }
}

TEST(counters_wrap_upwards_and_stop_at_zero) {
    open_cache(8 * MB);
    assert_status(ARITH(1, .delta = 1), CACHE_NOT_FOUND);
    assert_status(ARITH(1, .create = true, .initial = UINT64_MAX), CACHE_OK);
    assert_holds(1, STR("18446744073709551615"));
    assert_status(ARITH(1, .delta = 3), CACHE_OK);
    assert_holds(1, STR("2"));
    assert_status(ARITH(1, .delta = 3, .decrement = true), CACHE_OK);
    assert_holds(1, STR("0"));
    put(2, 5);
    put(3, 100 * KB);
    assert_status(ARITH(2, .delta = 1), CACHE_NOT_NUMERIC);
    assert_status(ARITH(3, .delta = 1), CACHE_NOT_NUMERIC);
}

TEST(one_reader_wins_a_stale_or_missing_item) {
    open_cache(8 * MB);
    put(1, 10);
    assert_status(DELETE(1, .invalidate = true), CACHE_OK);
    for (int reader = 0; reader < 3; reader++) {
        assert_status(GET(1, .may_win = true), CACHE_OK);
        assert_true(seen.item.stale && seen.item.cas > result.cas);
        assert_int_equal(seen.won, reader == 0);
        assert_status(GET(2, .create = true, .create_exptime = 30), CACHE_OK);
        assert_int_equal(seen.won, reader == 0);
    }
}

TEST(a_peek_leaves_no_trace) {
    open_cache(8 * MB);
    put(1, 10);
    pass_seconds(40);
    assert_status(GET(1, .peek = true), CACHE_OK);
    assert_true(has(1) && !seen.item.fetched && seen.item.idle == 40);
    assert_true(has(1) && seen.item.fetched && seen.item.idle == 0);
}

TEST(a_refused_set_removes_the_old_value) {
    open_cache(8 * MB);
    put_range(1, 2, 10);
    struct str too_large = {NULL, MB};
    assert_status(STORE(1, .value = too_large), CACHE_TOO_LARGE);
    assert_status(STORE(2, .value = too_large, .mode = STORE_APPEND), CACHE_TOO_LARGE);
    assert_false(has(1));
    assert_true(has(2));
}

/* Gives the item the optional fields in `extras`, and then one more by a touch. */
static void check_optional_fields(uint32_t id, size_t size, unsigned extras) {
    uint32_t flags = extras & EXTRA_FLAGS ? UINT32_MAX : 0;
    uint64_t own_cas = extras & EXTRA_OWN_CAS ? UINT64_MAX - 1 : 0;
    int64_t date = extras & EXTRA_EXPIRES_HIGH ? unix_time() + 40 * YEAR : 0;
    assert_status(
        STORE(id, .value = value_of(id, size), .flags = flags, .new_cas = own_cas, .exptime = date),
        CACHE_OK);
    assert_true(!own_cas || result.cas == own_cas);
    for (int round = 0; round < 2; round++) {
        assert_holds(id, value_of(id, size));
        assert_true(seen.item.size >= sizeof(struct item) + sizeof id + extras_size(extras) + size);
        assert_int_equal(seen.item.flags, flags);
        assert_int_equal(seen.item.cas, result.cas);
        assert_int_equal(cache_expiry_date(seen.item.expires), date);
        date = unix_time() + 30 * YEAR;
        assert_status(GET(id, .touch = true, .exptime = date), CACHE_OK);
    }
}

TEST(optional_fields_combine_freely) {
    open_cache(8 * MB);
    for (unsigned wide = 0; wide <= EXTRA_SERIAL_HIGH; wide += EXTRA_SERIAL_HIGH) {
        for (unsigned extras = 0; extras < EXTRA_CHAIN; extras++) {
            if ((extras & EXTRA_SERIAL_HIGH) != wide)
                continue;
            for (uint32_t size = 0; size < 2 * slabs.item_chunk_max; size++)
                check_optional_fields(size % 7, size, extras);
        }
        ctx->next_serial += ctx->serial_step << ITEM_SERIAL_BITS;
    }
    assert_true(result.cas >> ITEM_SERIAL_BITS);
    assert_true(cache_flush(ctx, 0));
    assert_int_equal(count_hits(0, 7), 0);
}

TEST(keys_of_every_length_are_distinct) {
    static const char zeros[CACHE_KEY_MAX];
    open_cache(8 * MB);
    for (int reading = 0; reading < 2; reading++) {
        for (uint32_t length = 1; length <= CACHE_KEY_MAX; length++) {
            struct cache_key key = cache_key((struct str){zeros, length});
            struct store_req req = {.key = &key, .value = value_of(length, 300), .mode = STORE_ADD};
            assert_status(cache_store(ctx, &req, &result), reading ? CACHE_NOT_STORED : CACHE_OK);
            assert_status(get_and_copy((struct get_req){.key = &key}), CACHE_OK);
            assert_str(seen_value, req.value);
        }
    }
}

/* Builds the value from its middle, so that each step reads one layout and writes another. */
static void check_growing_to(size_t size) {
    struct str value = value_of((uint32_t)size, size);
    assert_status(STORE(1, .value = {value.at + 1, size - 2}), CACHE_OK);
    assert_status(STORE(1, .value = {value.at, 1}, .mode = STORE_PREPEND), CACHE_OK);
    assert_status(STORE(1, .value = str_skip(value, size - 1), .mode = STORE_APPEND), CACHE_OK);
    assert_holds(1, value);
}

TEST(values_survive_every_boundary_of_a_chain) {
    static const size_t limits[] = {2 * MB, 256 * MB}; /* the smallest pages, and the largest */
    for (size_t i = 0; i < COUNT_OF(limits); i++) {
        close_cache();
        open_cache(limits[i]);
        for (size_t eighths = 1; eighths <= 18; eighths++) {
            size_t edge = eighths * slabs.item_chunk_max;
            for (size_t size = edge - 112; size <= edge + 8; size++)
                check_growing_to(size);
        }
        assert_intact();
    }
}

TEST(no_bytes_of_a_freed_item_show_in_a_later_one) {
    static char secret[20 * KB];
    memset(secret, '#', sizeof secret);
    open_cache(2 * MB);
    for (size_t size = 1; size < sizeof secret; size += 1 + size / 50) {
        assert_status(STORE(1, .value = {secret, size}, .flags = UINT32_MAX), CACHE_OK);
        assert_status(DELETE(1, .empty = size % 2), CACHE_OK);
        for (uint32_t id = 1; id <= 2; id++) {
            put(id, size - 1);
            assert_holds(id, value_of(id, size - 1));
            assert_int_equal(seen.item.flags, 0);
        }
    }
}

TEST(colliding_keys_part_when_the_cache_is_reopened) {
    uint32_t ids[64];
    open_cache(64 * MB);
    for (uint32_t id = 0, found = 0; found < COUNT_OF(ids); id++) {
        if (stripe_for(key_of(id)->hash) == stripes.all)
            ids[found++] = id;
    }
    for (size_t i = 0; i < COUNT_OF(ids); i++)
        put(ids[i], 10);
    for (size_t i = 0; i < COUNT_OF(ids); i++)
        assert_true(has(ids[i]));
    assert_intact();
    close_cache();
    open_cache(64 * MB);
    size_t together = 0;
    for (size_t i = 0; i < COUNT_OF(ids); i++)
        together += stripe_for(key_of(ids[i])->hash) == stripes.all;
    assert_in_range(together, 0, 8);
}

static void check_lifetime(int64_t exptime, uint64_t ms) {
    assert_status(STORE(1, .exptime = exptime), CACHE_OK);
    pass_ms(ms - 1);
    assert_true(has(1));
    pass_ms(1 + TICK_MS + 2);
    assert_false(has(1));
}

TEST(items_expire_never_early_and_a_tick_late_at_most) {
    open_cache(8 * MB);
    for (int phase = 0; phase < TICK_MS; phase++) {
        check_lifetime(1, 1000);
        check_lifetime(unix_time() + 5, (uint64_t)(5000 - clock_wall_us() / 1000 % 1000));
        pass_ms(1);
    }
    assert_status(STORE(1, .exptime = -1), CACHE_OK);
    assert_false(has(1));
}

TEST(steps_of_the_wall_clock_change_no_lifetime) {
    open_cache(8 * MB);
    for (int64_t direction = -1; direction <= 1; direction += 2) {
        assert_status(STORE(1, .exptime = 100), CACHE_OK);
        assert_status(STORE(2, .exptime = unix_time() + 100), CACHE_OK);
        test_clock_step_wall(direction * YEAR * 1000);
        pass_seconds(98);
        assert_int_equal(count_hits(1, 2), 2);
        pass_seconds(3);
        test_clock_step_wall(-direction * YEAR * 1000);
        pass_ms(0);
        assert_int_equal(count_hits(1, 2), 0);
    }
}

TEST(a_delayed_flush_takes_what_was_stored_before_its_time) {
    open_cache(8 * MB);
    put(1, 10);
    assert_true(cache_flush(ctx, 10));
    pass_seconds(9);
    put(2, 10);
    assert_int_equal(count_hits(1, 2), 2);
    pass_seconds(2);
    put(3, 10);
    assert_int_equal(count_hits(1, 2), 0);
    assert_true(has(3));
}

TEST(decades_of_uptime_expire_nothing_early_and_revive_nothing) {
    open_cache(8 * MB);
    put(2, 10);
    assert_status(STORE(3, .exptime = unix_time() + 25 * YEAR + DAY), CACHE_OK);
    for (uint32_t year = 1; year <= 40; year++) {
        assert_status(STORE(100 + year, .exptime = HOUR), CACHE_OK);
        pass_seconds(YEAR - HOUR);
        check_lifetime(HOUR, HOUR * 1000);
        settle();
        assert_true(has(2));
        assert_int_equal(has(3), year <= 25);
        assert_int_equal(GROUP_COUNTED(curr_items), 1 + (year <= 25));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CACHE_TEST(store_modes_depend_on_presence),
        CACHE_TEST(cas_guards_stores_and_deletions),
        CACHE_TEST(cas_rises_whichever_thread_stores),
        CACHE_TEST(counters_wrap_upwards_and_stop_at_zero),
        CACHE_TEST(one_reader_wins_a_stale_or_missing_item),
        CACHE_TEST(a_peek_leaves_no_trace),
        CACHE_TEST(a_refused_set_removes_the_old_value),
        CACHE_TEST(optional_fields_combine_freely),
        CACHE_TEST(keys_of_every_length_are_distinct),
        CACHE_TEST(values_survive_every_boundary_of_a_chain),
        CACHE_TEST(no_bytes_of_a_freed_item_show_in_a_later_one),
        CACHE_TEST(colliding_keys_part_when_the_cache_is_reopened),
        CACHE_TEST(items_expire_never_early_and_a_tick_late_at_most),
        CACHE_TEST(steps_of_the_wall_clock_change_no_lifetime),
        CACHE_TEST(a_delayed_flush_takes_what_was_stored_before_its_time),
        CACHE_TEST(decades_of_uptime_expire_nothing_early_and_revive_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

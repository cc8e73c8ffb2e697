/* What is compressed and what is not, and that operations cannot tell. */
#include "base/grants.h"
#include "engine/compress/learn.h"
#include "items.h"
#include "t/unit/users.h"

static const struct application orders = {"order:", FAMILY_ORDERS, RECORD};

/* Who pays */

TEST(nothing_is_compressed_while_there_is_room) {
    open_compressing(LIMIT);
    app_run(&users, FITS_PLAIN * 2 / 3, 5 * FITS_PLAIN);
    assert_int_equal(COUNTED(compressions) + COUNTED(dictionaries), 0);
}

TEST(values_of_any_length_are_compressed_in_place_of_evicting) {
    for (size_t size = 200; size <= 128 * KB; size *= 5) {
        const struct application app = {"page:", FAMILY_MARKUP, size};
        uint32_t keys = (uint32_t)(LIMIT * 3 / 2 / (size + 40));
        open_compressing(LIMIT);
        for (int round = 0; round < 6; round++) {
            for (uint32_t id = 0; id < keys; id++)
                app_fetch(&app, id);
        }
        assert_true(app_run(&app, keys, keys) > 0.95);
        assert_true(memory_in_use() + COUNTED(dictionary_bytes) <= LIMIT + 64 * KB);
        assert_intact();
        close_cache();
    }
}

TEST(a_flood_that_nobody_reads_is_evicted_as_it_is) {
    open_compressing(LIMIT);
    flood(&users, 0, 5 * FITS_PLAIN);
    assert_true(GROUP_COUNTED(evictions) > 3 * FITS_PLAIN);
    assert_int_equal(COUNTED(compressions) + COUNTED(dictionaries), 0);
}

TEST(compressing_stops_when_reading_does) {
    fill_with_users();
    flood(&users, 100000, 6 * FITS_PLAIN);
    uint64_t compressions = COUNTED(compressions);
    flood(&users, 200000, FITS_PLAIN);
    assert_int_equal(COUNTED(compressions), compressions);
}

TEST(hot_keys_do_not_make_a_flood_worth_compressing) {
    open_compressing(LIMIT);
    for (uint32_t id = 0; id < 5 * FITS_PLAIN; id++) {
        app_fetch(&users, id % 100);
        app_put(&users, 100 + id);
    }
    assert_int_equal(COUNTED(compressions), 0);
}

TEST(a_flood_under_its_own_prefix_stays_plain_beside_values_that_are_read) {
    const struct application log = {"log:", FAMILY_USERS, RECORD};
    open_compressing(LIMIT);
    for (uint32_t id = 0; id < 5 * FITS_PLAIN; id++) {
        app_run(&users, FITS_COMPRESSED, 1);
        app_put(&log, id);
    }
    assert_true(app_count_compressed(&users, FITS_COMPRESSED) > 1000);
    assert_int_equal(app_count_compressed(&log, 5 * FITS_PLAIN), 0);
}

TEST(values_that_do_not_shrink_are_left_alone) {
    const struct application encrypted = {"user:", FAMILY_NOISE, RECORD};
    open_compressing(LIMIT);
    app_run(&encrypted, 8000, 5 * FITS_PLAIN);
    assert_true(GROUP_COUNTED(evictions) > 0);
    assert_int_equal(COUNTED(compressions) + COUNTED(dictionaries), 0);
}

TEST(the_hottest_items_become_plain_again) {
    fill_with_users();
    uint64_t before = COUNTED(decompressions);
    for (int round = 0; round < 1000; round++) {
        app_run(&users, 20, 50);
        app_run(&users, 2 * FITS_COMPRESSED, 2);
    }
    assert_true(COUNTED(decompressions) - before < 50 * 1000 / 5);
    assert_true(app_count_compressed(&users, 20) <= 5);
}

TEST(a_value_that_is_read_again_soon_is_not_expanded_again) {
    fill_with_users();
    uint32_t id = app_find_compressed(&users, 0);
    assert_true(app_has(&users, id));
    uint64_t before = COUNTED(decompressions);
    assert_true(app_has(&users, id) && app_has(&users, id));
    assert_int_equal(COUNTED(decompressions), before);
}

TEST(a_copy_that_the_ring_has_overwritten_is_not_found) {
    struct recent recent = {0};
    uint64_t random = 0;
    uint32_t found = 0;
    for (uint32_t i = 0; i < 50000; i++) {
        uint32_t id = 1 + random_below(&random, 300);
        struct str value = value_of(id, 100 + id * 25);
        struct value_id name = {key_of(id)->hash, id};
        const char *copy = recent_find(&recent, name);
        if (copy) {
            assert_memory_equal(copy, value.at, value.len);
            found++;
        } else {
            str_copy(recent_reserve(&recent, value.len), value);
            recent_add(&recent, name, value.len);
        }
    }
    assert_in_range(found, 2000, 40000);
    recent_free(&recent);
}

/* The values are of one length, so only their bytes tell them apart. */
TEST(the_recent_copy_of_an_overwritten_value_is_never_served) {
    fill_with_users();
    uint32_t still_compressed = 0;
    for (uint32_t i = 0, id = 0; i < 100; i++, id++) {
        id = app_find_compressed(&users, id);
        assert_true(app_has(&users, id));
        app_put(&users, 100000 + i); /* keeps memory short */
        struct store_req req = {.key = app_key(&users, id), .value = app_value(&users, id + 1)};
        assert_int_equal(cache_store(ctx, &req, &result), CACHE_OK);
        do_chores();
        still_compressed += app_packing(&users, id) != 0;
        assert_int_equal(get_and_copy((struct get_req){.key = app_key(&users, id)}), CACHE_OK);
        assert_true(str_eq(seen_value, app_value(&users, id + 1)));
    }
    assert_true(still_compressed > 10);
}

TEST(plain_items_take_a_small_share_however_many_have_been_hot) {
    open_compressing(LIMIT);
    app_run(&users, 3 * FITS_COMPRESSED, 4 * FITS_COMPRESSED);
    for (uint32_t id = 0; id < 4000; id++) {
        for (int hit = 0; hit < 300; hit++)
            app_fetch(&users, id);
        app_run(&users, 3 * FITS_COMPRESSED, 2);
    }
    assert_true(COUNTED(decompressed_items) * RECORD > LIMIT / 4);
    assert_in_range((GROUP_COUNTED(curr_items) - COUNTED(compressed_items)) * RECORD, 1,
                    LIMIT / 12);
}

TEST(a_key_that_is_written_often_is_not_compressed_each_time) {
    fill_with_users();
    uint32_t hot = app_find_compressed(&users, 0);
    uint32_t compressed = 0;
    for (uint32_t i = 0; i < 5000; i++) {
        app_put(&users, hot);
        compressed += app_packing(&users, hot) != 0;
        if (i % 10 == 0)
            app_run(&users, 4 * FITS_COMPRESSED, 1);
    }
    assert_true(compressed < 1500);
}

/* Learning */

/* The thorough level shows in its larger tables. */
TEST(long_values_that_take_much_memory_get_the_thorough_level) {
    size_t tables[2];
    for (size_t i = 0; i < COUNT_OF(tables); i++) {
        const struct application app = {"page:", FAMILY_MARKUP, i == 0 ? KB : 4 * KB};
        uint32_t keys = (uint32_t)(24 * MB / app.size);
        open_compressing(16 * MB);
        for (int rounds = 0; COUNTED(dictionaries) == 0; rounds++) {
            assert_true(rounds < 10000);
            app_run(&app, keys, 100);
        }
        tables[i] = COUNTED(dictionary_bytes);
        close_cache();
    }
    assert_true(tables[1] > tables[0] + 200 * KB);
}

TEST(several_kinds_are_learned_at_once_under_one_prefix) {
    const struct application apps[] = {
        {"k1", FAMILY_USERS, RECORD}, {"k2", FAMILY_MARKUP, RECORD}, {"k3", FAMILY_NOISE, RECORD}};
    open_compressing(2 * LIMIT);
    for (uint32_t i = 0; i < 2 * FITS_COMPRESSED; i++) {
        app_run(&apps[0], FITS_COMPRESSED, 1);
        app_run(&apps[1], FITS_COMPRESSED, 1);
        app_run(&apps[2], 3000, i % 4 == 0 ? 1 : 0);
    }
    assert_true(app_count_compressed(&apps[0], FITS_COMPRESSED) > 5000);
    assert_true(app_count_compressed(&apps[1], FITS_COMPRESSED) > 5000);
    assert_int_equal(app_count_compressed(&apps[2], 3000), 0);
    assert_int_equal(app_dictionaries(&apps[0], FITS_COMPRESSED) &
                         app_dictionaries(&apps[1], FITS_COMPRESSED),
                     0);
}

/* Returns whether they share a dictionary. Both must have compressed items. */
static bool run_together(const struct application *one, const struct application *other) {
    for (uint32_t i = 0; i < 2 * FITS_COMPRESSED; i++) {
        app_run(one, FITS_COMPRESSED, 1);
        app_run(other, FITS_COMPRESSED, 1);
    }
    uint64_t ones = app_dictionaries(one, FITS_COMPRESSED);
    uint64_t others = app_dictionaries(other, FITS_COMPRESSED);
    assert_true(ones != 0 && others != 0);
    return (ones & others) != 0;
}

TEST(prefixes_whose_values_look_alike_share_a_dictionary) {
    open_compressing(2 * LIMIT);
    assert_true(run_together(&users, &(struct application){"guest:", FAMILY_USERS, RECORD}));
    assert_int_equal(COUNTED(dictionaries), 1);
}

TEST(many_rare_prefixes_are_compressed_together) {
    char prefix[] = "aaa:";
    const struct application tenant = {prefix, FAMILY_USERS, RECORD};
    uint64_t random = 0;
    open_compressing(LIMIT);
    for (uint32_t i = 0; i < 3 * FITS_COMPRESSED; i++) {
        prefix[0] = (char)('a' + random_below(&random, 25));
        prefix[1] = (char)('a' + random_below(&random, 25));
        app_run(&tenant, FITS_COMPRESSED / 625, 1);
    }
    assert_true(COUNTED(compressed_items) > FITS_PLAIN);
}

TEST(it_learns_again_when_the_values_change) {
    const struct application changed = {"user:v2:", FAMILY_ORDERS, RECORD};
    fill_with_users();
    app_run(&changed, FITS_COMPRESSED, 8 * FITS_COMPRESSED);
    assert_true(app_run(&changed, FITS_COMPRESSED, FITS_COMPRESSED) > 0.9);
    assert_true(COUNTED(compressed_bytes_saved) / COUNTED(compressed_items) > RECORD * 2 / 3);
}

/* Dictionaries */

TEST(a_dictionary_goes_with_its_last_item) {
    fill_with_users();
    uint32_t last = app_find_compressed(&users, 0);
    for (uint32_t id = 0; id < FITS_COMPRESSED; id++) {
        if (id != last)
            cache_delete(ctx, &(struct delete_req){.key = app_key(&users, id)});
    }
    pass_seconds(60);
    settle();
    assert_int_equal(COUNTED(dictionaries), 1);
    cache_delete(ctx, &(struct delete_req){.key = app_key(&users, last)});
    settle();
    assert_int_equal(COUNTED(dictionaries) + COUNTED(dictionary_bytes), 0);
}

TEST(no_value_meets_a_dictionary_from_before_a_flush) {
    fill_with_users();
    uint64_t compressions = COUNTED(compressions);
    assert_true(cache_flush(ctx, 0));
    store_in_a_row(0, 1000);
    assert_int_equal(COUNTED(compressions), compressions);
    pass_seconds(2);
    settle();
    assert_int_equal(COUNTED(compressed_items), 0);
    pass_seconds(60); /* One may have been trained on the new values, and goes as it is not used. */
    settle();
    assert_int_equal(COUNTED(dictionaries), 0);
}

static void install_grants(const char *list) {
    struct buf why = {0};
    assert_true(grants_install(list, &why));
    buf_free(&why);
}

TEST(users_who_may_not_read_each_others_keys_share_no_dictionary) {
    const struct application alice = {"user:a:", FAMILY_USERS, RECORD};
    const struct application bob = {"user:b:", FAMILY_USERS, RECORD};
    open_compressing(2 * LIMIT);
    assert_true(run_together(&alice, &bob));
    uint64_t shared = app_dictionaries(&alice, FITS_COMPRESSED);

    install_grants("alice=write:user:a:\nbob=write:user:b:");
    const struct application later_alice = {"user:a:2:", FAMILY_USERS, RECORD};
    const struct application later_bob = {"user:b:2:", FAMILY_USERS, RECORD};
    flood(&later_alice, 0, 10);
    assert_int_equal(app_dictionaries(&later_alice, 10) & shared, 0);
    assert_false(run_together(&later_alice, &later_bob));
    grants_forget();
}

TEST(turning_it_off_leaves_items_readable) {
    fill_with_users();
    settings.compress = false;
    settle();
    uint64_t compressions = COUNTED(compressions);
    assert_true(app_run(&users, FITS_COMPRESSED, FITS_COMPRESSED) > 0.7);
    assert_int_equal(COUNTED(compressions), compressions);
}

/* Limits and promises */

static uint32_t fill_until_refused(void) {
    settings.evictions = false;
    open_compressing(LIMIT);
    uint32_t stored = 0;
    struct store_req req;
    do {
        app_has(&users, stored / 2);
        req =
            (struct store_req){.key = app_key(&users, stored), .value = app_value(&users, stored)};
    } while (cache_store(ctx, &req, &result) == CACHE_OK && ++stored);
    return stored;
}

TEST(without_evictions_items_are_compressed_before_a_store_is_refused) {
    uint32_t stored = fill_until_refused();
    assert_in_range(stored, FITS_COMPRESSED, 10 * FITS_PLAIN);
    for (uint32_t id = 0; id < stored; id++)
        assert_true(app_has(&users, id));
}

TEST(without_evictions_a_full_cache_still_takes_new_values_for_its_compressed_keys) {
    uint32_t stored = fill_until_refused();
    for (uint32_t id = 0; id < stored; id += 7) {
        if (app_packing(&users, id))
            app_put(&users, id);
    }
    for (uint32_t id = 0; id < stored; id++)
        assert_true(app_has(&users, id));
}

/* Each new key is read back when a fifth of the memory has been stored or read after it. */
TEST(the_guarantee_holds) {
    const uint32_t delay = LIMIT / 5 / (RECORD + 50) / 3;
    open_compressing(LIMIT);
    for (uint32_t id = 0; id < 3 * FITS_COMPRESSED; id++) {
        app_put(&orders, id);
        app_run(&users, FITS_COMPRESSED, 1);
        assert_true(id < delay || app_has(&orders, id - delay));
    }
    assert_true(GROUP_COUNTED(evictions) > 0 && COUNTED(compressed_items) > FITS_PLAIN);
}

TEST(reserves_hold) {
    settings.reserves = "order:=1";
    open_compressing(LIMIT);
    for (uint32_t id = 0; id < 1500; id++)
        app_put(&orders, id);
    app_run(&users, 4 * FITS_COMPRESSED, 5 * FITS_COMPRESSED);
    assert_true(GROUP_COUNTED(evictions) > FITS_PLAIN && COUNTED(compressed_items) > FITS_PLAIN);
    for (uint32_t id = 0; id < 1500; id++)
        assert_true(app_has(&orders, id));
    settings.reserves = NULL;
}

/* Operations */

TEST(changing_a_compressed_items_fields_keeps_its_value) {
    const struct application large = {"page:", FAMILY_MARKUP, 100 * KB};
    for (const struct application *app = &users; app; app = app == &users ? &large : NULL) {
        uint32_t keys = (uint32_t)(2 * LIMIT / app->size);
        open_compressing(LIMIT);
        app_run(app, keys, 5 * keys);
        uint32_t id = app_find_compressed(app, 0);
        struct get_req touch = {.key = app_key(app, id), .touch = true, .peek = true};
        touch.exptime = clock_wall_us() / 1000000 + 20 * YEAR; /* which needs another field */
        assert_int_equal(cache_get(ctx, &touch, &seen), CACHE_OK);
        assert_int_equal(seen.item.length, app->size);
        struct delete_req mark = {.key = touch.key, .invalidate = true, .new_cas = 77};
        assert_int_equal(cache_delete(ctx, &mark), CACHE_OK);
        assert_true(app_packing(app, id) && app_has(app, id));
        assert_true(seen.item.cas == 77 && seen.item.stale && seen.item.expires != 0);

        assert_int_equal(cache_delete(ctx, &(struct delete_req){.key = touch.key, .empty = true}),
                         CACHE_OK);
        assert_int_equal(get_and_copy((struct get_req){.key = touch.key}), CACHE_OK);
        assert_int_equal(seen_value.len, 0);
        assert_intact();
        close_cache();
    }
}

TEST(a_padded_number_that_was_compressed_can_be_counted) {
    char padded[120];
    memset(padded, ' ', sizeof padded);
    padded[0] = '7';
    open_compressing(2 * MB);
    for (uint32_t id = 0; id < 30000; id++) {
        assert_int_equal(STORE(id, .value = {padded, sizeof padded}), CACHE_OK);
        GET(id);
        settle();
    }
    for (uint32_t id = 29900; id < 30000; id++) {
        assert_int_equal(ARITH(id, .delta = 1), CACHE_OK);
        assert_int_equal(result.number, 8);
    }
    assert_true(COUNTED(compressed_items) > 1000);
}

TEST(a_compressed_value_waits_for_room_for_its_plain_length) {
    const struct application large = {"page:", FAMILY_MARKUP, 100 * KB};
    open_compressing(LIMIT);
    app_run(&large, 80, 400);
    struct get_req req = {.key = app_key(&large, app_find_compressed(&large, 0)),
                          .with_value = true};
    struct cache_client client = {.room = 50 * KB};
    cache_begin(ctx, &client);
    assert_int_equal(cache_get(ctx, &req, &seen), CACHE_WAIT);
    assert_true(client.wait.reason == WAIT_BUFFER && client.wait.bytes == large.size);
    cache_client_end(ctx, &client);
}

/* What it costs */

/* The application's own requests would run each trial to its end, so these are made directly. */
TEST(the_learner_trains_a_dictionary_in_many_steps) {
    uint64_t random = 1;
    unsigned steps = 0;
    open_compressing(LIMIT);
    for (unsigned requests = 0; COUNTED(dictionaries) == 0; requests += 64) {
        assert_true(requests < 10 * FITS_COMPRESSED);
        for (int i = 0; i < 64; i++) {
            uint32_t id = random_below(&random, FITS_COMPRESSED);
            struct store_req req = {.key = app_key(&users, id), .value = app_value(&users, id)};
            if (get_and_copy((struct get_req){.key = req.key}) != CACHE_OK)
                assert_int_equal(cache_store(ctx, &req, &result), CACHE_OK);
        }
        for (steps = 0; learn_step(ctx);)
            steps++;
    }
    /* The dictionary has 16 KB, and no step may choose more than a KB of that. */
    assert_in_range(steps, 16, 1000);
}

/* Each timed call seems to take one tick. With this many calls, chance moves the estimate by about
 * 3%. */
TEST(the_time_spent_on_short_values_is_estimated_from_a_sample) {
    const uint64_t tick_ns = 1000;
    test_clock_tick_per_reading(tick_ns);
    fill_with_users();
    test_clock_tick_per_reading(0);
    uint64_t compressions = COUNTED(compressions), expansions = COUNTED(decompressions);
    assert_true(compressions > FITS_PLAIN && expansions > FITS_PLAIN);
    assert_in_range(COUNTED(compress_seconds) / tick_ns, compressions * 3 / 4,
                    compressions * 5 / 4);
    assert_in_range(COUNTED(decompress_seconds) / tick_ns, expansions * 3 / 4, expansions * 5 / 4);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CACHE_TEST(nothing_is_compressed_while_there_is_room),
        CACHE_TEST(values_of_any_length_are_compressed_in_place_of_evicting),
        CACHE_TEST(a_flood_that_nobody_reads_is_evicted_as_it_is),
        CACHE_TEST(compressing_stops_when_reading_does),
        CACHE_TEST(hot_keys_do_not_make_a_flood_worth_compressing),
        CACHE_TEST(a_flood_under_its_own_prefix_stays_plain_beside_values_that_are_read),
        CACHE_TEST(values_that_do_not_shrink_are_left_alone),
        CACHE_TEST(the_hottest_items_become_plain_again),
        CACHE_TEST(a_value_that_is_read_again_soon_is_not_expanded_again),
        CACHE_TEST(a_copy_that_the_ring_has_overwritten_is_not_found),
        CACHE_TEST(the_recent_copy_of_an_overwritten_value_is_never_served),
        CACHE_TEST(plain_items_take_a_small_share_however_many_have_been_hot),
        CACHE_TEST(a_key_that_is_written_often_is_not_compressed_each_time),
        CACHE_TEST(long_values_that_take_much_memory_get_the_thorough_level),
        CACHE_TEST(several_kinds_are_learned_at_once_under_one_prefix),
        CACHE_TEST(prefixes_whose_values_look_alike_share_a_dictionary),
        CACHE_TEST(many_rare_prefixes_are_compressed_together),
        CACHE_TEST(it_learns_again_when_the_values_change),
        CACHE_TEST(a_dictionary_goes_with_its_last_item),
        CACHE_TEST(no_value_meets_a_dictionary_from_before_a_flush),
        CACHE_TEST(users_who_may_not_read_each_others_keys_share_no_dictionary),
        CACHE_TEST(turning_it_off_leaves_items_readable),
        CACHE_TEST(without_evictions_items_are_compressed_before_a_store_is_refused),
        CACHE_TEST(without_evictions_a_full_cache_still_takes_new_values_for_its_compressed_keys),
        CACHE_TEST(the_guarantee_holds),
        CACHE_TEST(reserves_hold),
        CACHE_TEST(changing_a_compressed_items_fields_keeps_its_value),
        CACHE_TEST(a_padded_number_that_was_compressed_can_be_counted),
        CACHE_TEST(a_compressed_value_waits_for_room_for_its_plain_length),
        CACHE_TEST(the_learner_trains_a_dictionary_in_many_steps),
        CACHE_TEST(the_time_spent_on_short_values_is_estimated_from_a_sample),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

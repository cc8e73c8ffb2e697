/* When new values are compressed: after their store, or not at all under overload. */
#include "engine/compress/backlog.h"
#include "t/unit/users.h"

/* Until the cache evicts although it compresses. Ids from 100000 are left unused. */
static void fill_until_short(void) {
    open_compressing(LIMIT);
    app_run(&users, 4 * FITS_COMPRESSED, 5 * FITS_COMPRESSED);
    assert_true(GROUP_COUNTED(evictions) > 0 && COUNTED(compressed_items) > FITS_COMPRESSED);
}

static uint32_t count_compressed_from(uint32_t first, uint32_t count) {
    return app_count_compressed(&users, first + count) - app_count_compressed(&users, first);
}

/* The backlog */

TEST(a_new_value_is_compressed_after_its_store_and_not_during_it) {
    fill_until_short();
    uint32_t compressed = 0;
    for (uint32_t id = 100000; id < 100200; id++) {
        store_in_a_row(id, 1);
        assert_int_equal(app_packing(&users, id), 0);
        do_chores();
        compressed += app_packing(&users, id) != 0;
    }
    assert_in_range(compressed, 190, 200);
}

TEST(stores_that_leave_no_time_for_chores_are_compressed_a_little_later) {
    fill_until_short();
    store_in_a_row(100000, 1000);
    assert_in_range(count_compressed_from(100000, 1000), 900, 999);
    assert_int_equal(COUNTED(compressions_skipped), 0);
}

/* Otherwise keys would age several times too fast, and lose their protection early. */
TEST(the_policy_counts_new_items_at_their_compressed_size) {
    fill_until_short();
    uint32_t generation = policy.generation;
    flood(&users, 100000, (uint32_t)GROUP_COUNTED(curr_items) / 4);
    assert_in_range(policy.generation - generation, 5, 10); /* A quarter of the memory is 8. */
}

TEST(a_backlog_from_before_a_flush_keeps_no_old_dictionary) {
    fill_until_short();
    store_in_a_row(100000, 10);
    assert_false(backlog_is_empty(ctx));
    assert_true(cache_flush(ctx, 0));
    store_in_a_row(100000, 10);
    do_chores();
    pass_seconds(2);
    settle();
    assert_true(app_has(&users, 100000));
    assert_int_equal(COUNTED(dictionaries), 0);
}

/* Overload */

TEST(an_overloaded_thread_compresses_only_in_its_chores) {
    fill_until_short();
    cache_set_overloaded(ctx, true);
    uint64_t compressions = COUNTED(compressions);
    store_in_a_row(100000, 1000);
    assert_int_equal(COUNTED(compressions), compressions);
    assert_in_range(COUNTED(compressions_skipped), 900, 999);
    do_chores();
    assert_int_equal(COUNTED(compressions) - compressions, 1000 - COUNTED(compressions_skipped));

    cache_set_overloaded(ctx, false);
    store_in_a_row(200000, 1000);
    assert_in_range(count_compressed_from(200000, 1000), 900, 999);
}

TEST(an_overloaded_thread_that_only_reads_keeps_its_items) {
    fill_until_short();
    cache_set_overloaded(ctx, true);
    uint64_t items = GROUP_COUNTED(curr_items), promoted = COUNTED(decompressed_items);
    for (uint32_t id = 0; id < 12000; id++) {
        for (int hit = 0; hit < 200; hit++)
            get_and_copy((struct get_req){.key = app_key(&users, id)});
    }
    assert_true((COUNTED(decompressed_items) - promoted) * RECORD > LIMIT / 4);
    assert_true(GROUP_COUNTED(curr_items) > items * 4 / 5); /* Hot items take their usual share. */
}

TEST(an_overloaded_thread_evicts_nothing_from_a_cache_that_holds_all_its_keys) {
    fill_with_users();
    flood(&users, 0, FITS_COMPRESSED);
    cache_set_overloaded(ctx, true);
    uint64_t evictions = GROUP_COUNTED(evictions), random = 0;
    for (uint32_t i = 0; i < 40 * FITS_COMPRESSED; i++) {
        uint32_t id = random_below(&random, FITS_COMPRESSED);
        if (i % 10 == 0)
            store_in_a_row(id, 1);
        else
            assert_int_equal(get_and_copy((struct get_req){.key = app_key(&users, id)}), CACHE_OK);
    }
    assert_int_equal(GROUP_COUNTED(evictions), evictions);
    assert_true(COUNTED(decompressed_items) > 1000);
}

TEST(an_overloaded_thread_that_also_stores_makes_much_used_items_plain_at_once) {
    fill_until_short();
    uint32_t id = app_find_compressed(&users, 0);
    cache_set_overloaded(ctx, true);
    assert_true(app_has(&users, id)); /* which protects it */
    store_in_a_row(100000, 400);
    for (int hit = 0; hit < POLICY_USES; hit++)
        assert_int_equal(get_and_copy((struct get_req){.key = app_key(&users, id)}), CACHE_OK);
    assert_int_equal(app_packing(&users, id), 0);
}

TEST(without_evictions_an_overloaded_thread_compresses_as_ever) {
    fill_with_users();
    settings.evictions = false;
    cache_set_overloaded(ctx, true);
    store_in_a_row(100000, 1000);
    assert_int_equal(COUNTED(compressions_skipped), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CACHE_TEST(a_new_value_is_compressed_after_its_store_and_not_during_it),
        CACHE_TEST(stores_that_leave_no_time_for_chores_are_compressed_a_little_later),
        CACHE_TEST(the_policy_counts_new_items_at_their_compressed_size),
        CACHE_TEST(a_backlog_from_before_a_flush_keeps_no_old_dictionary),
        CACHE_TEST(an_overloaded_thread_compresses_only_in_its_chores),
        CACHE_TEST(an_overloaded_thread_that_only_reads_keeps_its_items),
        CACHE_TEST(an_overloaded_thread_evicts_nothing_from_a_cache_that_holds_all_its_keys),
        CACHE_TEST(an_overloaded_thread_that_also_stores_makes_much_used_items_plain_at_once),
        CACHE_TEST(without_evictions_an_overloaded_thread_compresses_as_ever),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

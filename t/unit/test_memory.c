/* The table, the pages and eviction: what stays, what goes, and how much memory that takes. */
#include "assoc.h"
#include "t/unit/fixture.h"
#include <sys/resource.h>

/* Ids from here on belong to keys that only take up room. */
#define FILLER 1000000
#define LARGEST (MB - 100)

/* Stores until the first eviction or refusal, and returns how many keys that took. */
static uint32_t fill(uint32_t first, size_t size, int64_t exptime) {
    uint64_t lost = GROUP_COUNTED(evictions);
    for (uint32_t id = first;; id++) {
        if (STORE(id, .value = value_of(id, size), .exptime = exptime) != CACHE_OK ||
            (id % 64 == 0 && GROUP_COUNTED(evictions) > lost))
            return id - first;
    }
}

static void delete_range(uint32_t first, uint32_t count) {
    for (uint32_t id = first; id < first + count; id++)
        DELETE(id);
}

/* Reads the keys as a cache's client does, storing those that miss. Returns the percentage hit. */
static uint32_t use_range(uint32_t first, uint32_t count, size_t size) {
    uint32_t hits = 0;
    for (uint32_t id = first; id < first + count; id++) {
        if (has(id))
            hits++;
        else
            put(id, size);
    }
    return 100 * hits / count;
}

/* Pins */

static void check_and_unpin(const struct cache_value *pin, struct str value) {
    for (struct cache_value rest = *pin; rest.segment.at; cache_value_next(&rest)) {
        assert_memory_equal(rest.segment.at, value.at, rest.segment.len);
        value = str_skip(value, rest.segment.len);
    }
    assert_int_equal(value.len, 0);
    cache_unpin(ctx, pin);
}

TEST(pins_outlast_replacement_deletion_and_eviction) {
    struct cache_hit hits[6];
    open_cache(2 * MB);
    put_range(0, 3, 50 * KB);
    for (uint32_t i = 0; i < COUNT_OF(hits); i++) {
        struct get_req req = {.key = key_of(i % 3), .with_value = true, .peek = true};
        assert_int_equal(cache_get(ctx, &req, &hits[i]), CACHE_OK);
    }
    assert_int_equal(STORE(0, .value = value_of(99, 50 * KB)), CACHE_OK);
    assert_int_equal(DELETE(1), CACHE_OK);
    for (uint32_t id = FILLER; GET(2, .peek = true) == CACHE_OK; id++) {
        assert_true(id < 2 * FILLER);
        put(id, 100 + id % 1000);
        assert_true(has(id));
    }
    for (uint32_t i = 0; i < COUNT_OF(hits); i++) {
        put(FILLER + i, LARGEST);
        check_and_unpin(&hits[i].value, value_of(i % 3, 50 * KB));
    }
}

/* The table */

static void store_from_upload(uint32_t id, struct str value, int64_t exptime) {
    struct cache_upload upload;
    struct store_req req = {.key = key_of(id), .value = value, .exptime = exptime};
    assert_true(cache_upload_begin(ctx, &req, &upload));
    for (struct cache_value to = cache_upload_value(&upload); to.segment.at;
         cache_value_next(&to)) {
        memcpy((char *)to.segment.at, value.at, to.segment.len);
        value = str_skip(value, to.segment.len);
    }
    req.value.at = NULL;
    req.upload = &upload;
    assert_int_equal(cache_store(ctx, &req, &result), CACHE_OK);
    assert_true((upload.item == NULL) == (exptime == 0));
    cache_upload_end(ctx, &upload);
}

TEST(an_upload_becomes_the_item_or_is_copied_if_that_needs_another_field) {
    open_cache(8 * MB);
    for (uint32_t id = 0; id < 200; id++) {
        store_from_upload(id % 150, value_of(id % 150, 70 * KB + id * 1001),
                          id % 2 ? 0 : UINT32_MAX);
        assert_true(has(id % 150));
    }
}

TEST(the_table_grows_and_shrinks_around_its_keys) {
    open_cache(16 * MB);
    put_range(0, 60000, 8);
    settle();
    uint64_t grown = usage()->table_bytes;
    assert_in_range(usage()->table_slots, 60000, 8 * 60000);
    assert_int_equal(count_hits(0, 60000), 60000);
    assert_intact();
    delete_range(500, 60000);
    settle();
    assert_true(usage()->table_bytes < grown / 4);
    assert_int_equal(count_hits(0, 60000), 500);
}

#define WALKED 1000
#define CHURNED 30000

static bool count_visit(void *visits, const struct cache_item *item) {
    uint32_t id;
    memcpy(&id, item->key.at, sizeof id);
    ((uint8_t *)visits)[id]++;
    return false;
}

/* Time passes with each step of upkeep, so that a rebuild takes a while. */
TEST(the_table_is_not_rebuilt_again_and_again_while_items_grow) {
    open_cache(8 * MB);
    put_range(0, 200000, 20);
    settle();
    uint64_t first_slots = usage()->table_slots;
    unsigned steps = 0, rebuilding = 0;
    for (uint32_t id = 0; id < 100000; id++) {
        put(FILLER + id, 20 + id / 500);
        if (id % 20 == 0) {
            pass_ms(20);
            cache_upkeep(ctx);
            steps++;
            rebuilding += usage()->table_resizing;
        }
    }
    assert_true(usage()->table_slots < first_slots);
    assert_in_range(rebuilding, 1, steps / 7);
}

TEST(a_table_that_has_just_grown_waits_before_it_shrinks_a_little) {
    open_cache(8 * MB);
    put_range(0, 200000, 20);
    settle();
    uint64_t grown = usage()->table_slots;
    put_range(FILLER, 200000, 45);
    settle();
    assert_int_equal(usage()->table_slots, grown);
    pass_seconds(31);
    settle();
    assert_true(usage()->table_slots < grown);
}

TEST(keys_that_stray_are_found_and_leave_no_trace) {
    open_cache(4 * MB);
    const struct stripe *stripe = stripe_for(key_of(0)->hash);
    put_range(FILLER, 20000, 8);
    settle();
    /* These crowd one stripe until it is full, and has to grow. */
    uint32_t ids[600];
    for (uint32_t id = 0, count = 0; count < COUNT_OF(ids); id++) {
        if (stripe_for(key_of(id)->hash) == stripe) {
            put(ids[count++] = id, 8);
            assert_true(has(ids[count / 2]));
        }
    }
    assert_intact();
    delete_range(FILLER, 20000);
    for (size_t i = 0; i < COUNT_OF(ids); i++)
        assert_int_equal(DELETE(ids[i]), CACHE_OK);
    for (size_t i = 0; i < assoc_bucket_count(); i++) {
        for (unsigned i = 0; i < HASH_OVERFLOWS; i++)
            assert_int_equal(overflow_reach(table.buckets[i].overflows[i]), 0);
    }
}

TEST(a_walk_shows_each_key_once_while_the_table_changes) {
    static uint8_t visits[WALKED + CHURNED];
    struct cache_cursor cursor = {0};
    unsigned grew = 0;
    unsigned shrank = 0;
    open_cache(4 * MB);
    put_range(0, WALKED, 8);
    for (unsigned step = 0; cache_walk(ctx, &cursor, count_visit, visits); step++) {
        uint64_t slots = usage()->table_slots;
        if (step % 16 == 0)
            put_range(WALKED, CHURNED, 8);
        else if (step % 16 == 13)
            delete_range(WALKED, CHURNED);
        put_range(0, WALKED, 8 + step % 2 * 100); /* each moves to another class */
        settle();
        grew += usage()->table_slots > slots;
        shrank += usage()->table_slots < slots;
    }
    assert_true(grew > 0 && shrank > 0);
    assert_int_equal(GROUP_COUNTED(evictions), 0);
    for (uint32_t id = 0; id < COUNT_OF(visits); id++)
        assert_in_range(visits[id], id < WALKED, 1);
}

/* Pages */

static void check_moves(size_t size) {
    static uint64_t cas[FILLER / 10];
    settings.evictions = false;
    open_cache(2 * MB);
    uint32_t count = fill(0, size, HOUR);
    for (uint32_t id = 0; id < count; id++) {
        assert_true(has(id));
        cas[id] = seen.item.cas;
        if (id % 3 != 0)
            DELETE(id);
    }
    assert_true(fill(FILLER, 300, 0) * 300 > MB / 2);
    assert_true(COUNTED(slabs_moved) > 0);
    for (uint32_t id = 0; id < count; id += 3) {
        assert_true(has(id));
        assert_int_equal(seen.item.length, size);
        assert_int_equal(seen.item.cas, cas[id]);
    }
    pass_seconds(HOUR + 3);
    settle();
    assert_int_equal(GROUP_COUNTED(crawler_reclaimed), howmany(count, 3));
}

TEST(a_moved_item_keeps_value_cas_and_expiry) {
    check_moves(100);
    assert_true(COUNTED(slab_reassign_rescues) > 0);
}

TEST(a_moved_piece_keeps_its_place_in_the_value) {
    check_moves(1600);
    assert_true(COUNTED(slab_reassign_chunk_rescues) > 0);
}

TEST(any_store_succeeds_reads_back_and_keeps_to_the_limit) {
    uint64_t random = 1;
    open_cache(2 * MB);
    put_range(FILLER, 60000, 0); /* the table at its largest */
    for (uint32_t step = 0; step < 5000; step++) {
        uint32_t id = random_below(&random, 2000);
        size_t size = random_below(&random, 2U << random_below(&random, 16));
        put(id, step % 200 < 3 ? LARGEST : size);
        assert_true(has(id));
        assert_in_range(memory_in_use(), 0, 2 * MB);
    }
}

TEST(the_headers_of_large_values_hold_no_pages_of_the_smallest_classes) {
    open_cache(16 * MB);
    for (uint32_t id = 0; id < 2000; id++)
        put(id, 2 * KB + id);
    for (unsigned cls = 0; slabs.chunk_size[cls] < 128; cls++)
        assert_int_equal(slabs_usage(cls).pages, 0);
    for (uint32_t id = 0; id < 2000; id++)
        assert_true(has(id));
}

TEST(a_lower_limit_gives_memory_back_and_a_higher_one_is_used) {
    open_cache(16 * MB);
    assert_in_range(memory_in_use(), 0, MB);
    fill(0, 200, 0);
    cache_set_limit(3 * MB);
    put(FILLER, LARGEST);
    settle();
    assert_in_range(memory_in_use(), 2 * MB, 3 * MB);
    assert_in_range(GROUP_COUNTED(bytes), 2 * MB, 3 * MB);
    assert_intact();
    cache_set_limit(12 * MB);
    fill(FILLER, 1000, 0);
    assert_in_range(memory_in_use(), 11 * MB, 12 * MB);
}

TEST(a_limit_below_the_size_of_the_table_fails_no_store) {
    open_cache(32 * MB);
    put_range(0, 200000, 0);
    assert_true(usage()->table_bytes > cache_limit_min());
    cache_set_limit(cache_limit_min());
    for (uint32_t id = FILLER; id < FILLER + 3; id++)
        put(id, LARGEST);
    settle();
    assert_in_range(memory_in_use(), 0, cache_limit_min());
}

static void open_vast_cache(size_t limit) {
    struct rlimit address_space;
    getrlimit(RLIMIT_AS, &address_space);
    if (address_space.rlim_cur < 2 * limit) /* as under qemu */
        skip();
    open_cache(limit);
}

TEST(a_vast_cache_takes_memory_only_as_needed) {
    open_vast_cache(64 * GB);
    put_range(0, 100, 100 * KB);
    assert_int_equal(count_hits(0, 100), 100);
    assert_in_range(memory_in_use(), 0, 32 * MB);
}

TEST(a_slot_can_refer_to_any_part_of_a_vast_cache) {
    struct bucket bucket = {0};
    struct item *items[BUCKET_SLOTS];
    open_vast_cache(200 * GB); /* more than the finest references reach */
    for (unsigned i = 0; i < BUCKET_SLOTS; i++) {
        items[i] = (struct item *)(arena.start + (arena.capacity >> i) - slabs.chunk_size[0]);
        assoc_replace((struct slot){&bucket, i}, items[i]);
    }
    for (unsigned i = 0; i < BUCKET_SLOTS; i++)
        assert_ptr_equal(bucket_item(&bucket, i), items[i]);
}

static void check_size_shift(size_t from, size_t to) {
    open_cache(4 * MB);
    uint32_t old = fill(FILLER, from, 0);
    count_hits(FILLER, old);
    uint32_t count = (uint32_t)(2 * MB / (to + 40));
    uint32_t percent = 0;
    for (int round = 0; round < 12 && percent < 90; round++)
        percent = use_range(0, count, to);
    assert_in_range(percent, 90, 100);
}

TEST(memory_follows_a_shift_to_large_values) {
    check_size_shift(100, 10 * KB);
}

TEST(memory_follows_a_shift_to_small_values) {
    check_size_shift(10 * KB, 100);
}

TEST(without_evictions_a_full_cache_refuses_and_loses_nothing) {
    settings.evictions = false;
    open_cache(2 * MB);
    uint32_t count = fill(0, 100, 0);
    assert_true(count * 100 > MB);
    assert_int_equal(STORE(FILLER, .value = value_of(0, 50 * KB)), CACHE_NO_MEMORY);
    assert_int_equal(STORE(0, .value = value_of(0, 50 * KB), .mode = STORE_APPEND),
                     CACHE_NO_MEMORY);
    settle();
    assert_int_equal(count_hits(0, count), count);
    assert_int_equal(STORE(0, .value = value_of(0, 50 * KB)), CACHE_NO_MEMORY);
    assert_false(has(0));
    assert_true(cache_flush(ctx, 0));
    put(0, LARGEST);
    assert_int_equal(GROUP_COUNTED(evictions), 0);
}

/* Dead items */

TEST(dead_items_go_before_live_ones) {
    open_cache(4 * MB);
    for (uint32_t id = 0; id < 10000; id++)
        assert_int_equal(STORE(id, .value = value_of(id, 300), .exptime = id % 2 ? 2 : HOUR),
                         CACHE_OK);
    pass_seconds(3);
    put_range(FILLER, 1500, 1000);
    assert_true(GROUP_COUNTED(reclaimed) > 0);
    assert_int_equal(GROUP_COUNTED(evictions), 0);
    assert_int_equal(count_hits(0, 10000), 5000);
}

TEST(dead_items_are_freed_unread) {
    open_cache(4 * MB);
    for (uint32_t id = 0; id < 4000; id++)
        assert_int_equal(STORE(id, .value = value_of(id, id % 900), .exptime = id % 2), CACHE_OK);
    pass_seconds(3);
    settle();
    assert_int_equal(GROUP_COUNTED(curr_items), 2000);
    assert_true(cache_flush(ctx, 0));
    pass_seconds(2);
    settle();
    assert_int_equal(GROUP_COUNTED(curr_items), 0);
    assert_int_equal(GROUP_COUNTED(expired_unfetched), 4000);
}

/* Eviction */

TEST(room_is_made_ahead_so_that_hardly_a_store_has_to_wait_for_it) {
    const uint32_t stores = 100000;
    open_cache(8 * MB);
    uint64_t random = 1;
    for (uint32_t id = 0; id < stores; id++)
        put(id, 10 + random_below(&random, 700));
    assert_true(GROUP_COUNTED(evictions) > stores / 2 && COUNTED(slabs_moved) > 0);
    assert_in_range(COUNTED(direct_reclaims), 0, stores / 200);
    assert_true(usage()->used_bytes > 7 * MB);
}

TEST(a_thread_that_catches_up_between_stores_hardly_evicts_during_them) {
    const uint32_t stores = 40000;
    open_cache(4 * MB);
    uint64_t random = 1, during_stores = 0;
    for (uint32_t id = 0; id < stores; id++) {
        uint64_t before = GROUP_COUNTED(evictions);
        put(id, 10 + random_below(&random, 700));
        during_stores += GROUP_COUNTED(evictions) - before;
        do_chores();
        before = GROUP_COUNTED(evictions);
        do_chores(); /* with no store since the last */
        assert_int_equal(GROUP_COUNTED(evictions), before);
    }
    assert_true(GROUP_COUNTED(evictions) > stores / 2);
    assert_in_range(during_stores, 0, GROUP_COUNTED(evictions) / 2);
}

TEST(items_of_one_size_take_the_chunks_of_their_victims) {
    open_cache(8 * MB);
    put_range(0, 100000, 300);
    uint64_t moved = COUNTED(slab_reassign_rescues);
    put_range(FILLER, 50000, 300);
    assert_in_range(COUNTED(slab_reassign_rescues) - moved, 0, 500);
}

TEST(items_that_are_read_outlive_a_stream_of_unread_ones) {
    open_cache(2 * MB);
    put_range(0, 500, 300);
    for (uint32_t round = 0; round < 30; round++) {
        assert_in_range(use_range(0, 500, 300), 98, 100);
        put_range(FILLER + round * 2000, 2000, 300);
    }
    assert_true(GROUP_COUNTED(evictions) > 50000);
}

TEST(keys_read_once_half_a_cache_later_are_hits) {
    open_cache(2 * MB);
    uint32_t capacity = fill(0, 300, 0);
    uint32_t hits = 0;
    for (uint32_t id = capacity; id < 11 * capacity; id++) {
        put(id, 300);
        hits += has(id - capacity / 2) && id >= 6 * capacity;
    }
    assert_in_range(100 * hits, 97 * 5 * capacity, 100 * 5 * capacity);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CACHE_TEST(pins_outlast_replacement_deletion_and_eviction),
        CACHE_TEST(an_upload_becomes_the_item_or_is_copied_if_that_needs_another_field),
        CACHE_TEST(the_table_grows_and_shrinks_around_its_keys),
        CACHE_TEST(the_table_is_not_rebuilt_again_and_again_while_items_grow),
        CACHE_TEST(a_table_that_has_just_grown_waits_before_it_shrinks_a_little),
        CACHE_TEST(keys_that_stray_are_found_and_leave_no_trace),
        CACHE_TEST(a_walk_shows_each_key_once_while_the_table_changes),
        CACHE_TEST(a_moved_item_keeps_value_cas_and_expiry),
        CACHE_TEST(a_moved_piece_keeps_its_place_in_the_value),
        CACHE_TEST(any_store_succeeds_reads_back_and_keeps_to_the_limit),
        CACHE_TEST(the_headers_of_large_values_hold_no_pages_of_the_smallest_classes),
        CACHE_TEST(a_lower_limit_gives_memory_back_and_a_higher_one_is_used),
        CACHE_TEST(a_limit_below_the_size_of_the_table_fails_no_store),
        CACHE_TEST(a_vast_cache_takes_memory_only_as_needed),
        CACHE_TEST(a_slot_can_refer_to_any_part_of_a_vast_cache),
        CACHE_TEST(memory_follows_a_shift_to_large_values),
        CACHE_TEST(memory_follows_a_shift_to_small_values),
        CACHE_TEST(without_evictions_a_full_cache_refuses_and_loses_nothing),
        CACHE_TEST(dead_items_go_before_live_ones),
        CACHE_TEST(dead_items_are_freed_unread),
        CACHE_TEST(room_is_made_ahead_so_that_hardly_a_store_has_to_wait_for_it),
        CACHE_TEST(a_thread_that_catches_up_between_stores_hardly_evicts_during_them),
        CACHE_TEST(items_of_one_size_take_the_chunks_of_their_victims),
        CACHE_TEST(items_that_are_read_outlive_a_stream_of_unread_ones),
        CACHE_TEST(keys_read_once_half_a_cache_later_are_hits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

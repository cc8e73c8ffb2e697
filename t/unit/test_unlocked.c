/* Gets that take no lock: that they really take none, and that they never show a torn value. */
#include <pthread.h>

#include "items.h"
#include "t/unit/fixture.h"

#define KEYS 4
#define WRITES 150000
#define FILLER 1000

static uint32_t version_of(uint32_t id) {
    return lock_version(&stripe_for(key_of(id)->hash)->lock);
}

static void make_hot(uint32_t id) {
    for (int i = 0; i < 10; i++)
        assert_true(has(id));
}

TEST(a_hot_key_is_read_without_its_lock) {
    open_cache(8 * MB);
    put(1, 100);
    make_hot(1);
    uint32_t version = version_of(1);
    for (int i = 0; i < 1000; i++)
        assert_true(has(1));
    assert_int_equal(version_of(1), version);
    assert_int_equal(GROUP_COUNTED(get_hits), 1010);
}

TEST(a_hot_key_still_records_its_use_and_dies_in_time) {
    open_cache(8 * MB);
    assert_int_equal(STORE(1, .value = value_of(1, 10), .exptime = 100), CACHE_OK);
    put(2, 10);
    make_hot(1);
    pass_seconds(50);
    assert_true(has(1) && seen.item.idle == 50);
    assert_true(has(1) && seen.item.idle == 0);
    pass_seconds(51);
    assert_false(has(1));
    make_hot(2);
    assert_true(cache_flush(ctx, 0));
    assert_false(has(2));
}

/* The key's name is in the caller's `id`. */
static struct cache_key prefetched(const uint32_t *id) {
    struct cache_key key = cache_key((struct str){(const char *)id, sizeof *id});
    cache_prefetch(ctx, &(struct cache_key *){&key}, 1);
    return key;
}

TEST(a_glimpse_counts_only_if_nothing_changed_before_it_is_confirmed) {
    struct cache_hit hit;
    struct cache_glimpse glimpse;
    uint32_t id = 1;
    open_cache(8 * MB);
    put(id, 100);
    for (int round = 0; round < 2; round++) { /* the key is cold, and then hot */
        uint64_t hits = GROUP_COUNTED(get_hits);
        struct cache_key key = prefetched(&id);
        assert_true(cache_glimpse(ctx, &key, &hit, &glimpse));
        put(id, 100);
        assert_false(cache_confirm(ctx, &key, &hit, &glimpse));
        assert_int_equal(GROUP_COUNTED(get_hits), hits);

        assert_true(cache_glimpse(ctx, &key, &hit, &glimpse));
        assert_true(cache_confirm(ctx, &key, &hit, &glimpse));
        assert_str(hit.value.segment, value_of(id, 100));
        assert_int_equal(GROUP_COUNTED(get_hits), hits + 1);
        make_hot(id);
    }
}

/* Meanwhile half of the keys go, other keys take their slots, and the table is rebuilt. */
TEST(a_hint_that_is_out_of_date_misleads_no_operation) {
    enum { HINTED = 2000, MORE = 30000 };
    static uint32_t ids[HINTED];
    static struct cache_key keys[HINTED];
    open_cache(8 * MB);
    put_range(0, HINTED, 50);
    size_t with_hint = 0;
    for (uint32_t id = 0; id < HINTED; id++) {
        ids[id] = id;
        keys[id] = prefetched(&ids[id]);
        with_hint += keys[id].hint != NULL;
    }
    assert_true(with_hint > HINTED / 2);
    for (uint32_t id = 0; id < HINTED; id += 2)
        assert_int_equal(DELETE(id), CACHE_OK);
    put_range(HINTED, MORE, 50);

    for (uint32_t id = 0; id < HINTED; id++) {
        bool kept = id % 2 == 1;
        assert_int_equal(get_and_copy((struct get_req){.key = &keys[id]}),
                         kept ? CACHE_OK : CACHE_NOT_FOUND);
        if (kept)
            assert_str(seen_value, value_of(id, 50));
        assert_int_equal(cache_delete(ctx, &(struct delete_req){.key = &keys[id]}),
                         kept ? CACHE_OK : CACHE_NOT_FOUND);
    }
    assert_int_equal(count_hits(HINTED, MORE), MORE);
}

static _Atomic bool writing;

/* Each value is one byte over and over, which also gives its length and its flags. */
static size_t length_for(uint8_t byte) {
    return byte % 8 == 0 ? 20 + byte : 400;
}

/* Overwrites the keys in place and in new chunks, and makes pages move and go back to the system.
 */
static void *write_values(void *context) {
    struct cache_ctx *own = context;
    char value[400];
    for (uint32_t i = 0; i < WRITES; i++) {
        uint8_t byte = (uint8_t)(1 + i % 251);
        memset(value, byte, sizeof value);
        struct store_req req = {.key = key_of(i % 3 ? i % KEYS : FILLER + i),
                                .value = {value, length_for(byte)},
                                .flags = byte};
        CHECK(cache_store(own, &req, &(struct cache_result){0}) == CACHE_OK);
        if (i % 10000 == 0)
            cache_set_limit(i % 20000 ? 2 * MB : 4 * MB);
        if (i % 64 == 0)
            cache_upkeep(own);
    }
    writing = false;
    return NULL;
}

TEST(a_value_that_is_being_overwritten_is_never_torn) {
    pthread_t writer;
    open_cache(4 * MB);
    writing = true;
    assert_int_equal(pthread_create(&writer, NULL, write_values, cache_context(1)), 0);
    uint64_t hits = 0;
    uint64_t torn = 0;
    for (uint32_t i = 0; writing || hits == 0; i++) {
        if (GET(i % KEYS) != CACHE_OK)
            continue;
        uint8_t byte = (uint8_t)seen_value.at[0];
        hits++;
        torn += seen.item.flags != byte || seen_value.len != length_for(byte) ||
                memcmp(seen_value.at, seen_value.at + 1, seen_value.len - 1) != 0;
    }
    pthread_join(writer, NULL);
    assert_int_equal(torn, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CACHE_TEST(a_hot_key_is_read_without_its_lock),
        CACHE_TEST(a_hot_key_still_records_its_use_and_dies_in_time),
        CACHE_TEST(a_glimpse_counts_only_if_nothing_changed_before_it_is_confirmed),
        CACHE_TEST(a_hint_that_is_out_of_date_misleads_no_operation),
        CACHE_TEST(a_value_that_is_being_overwritten_is_never_torn),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* Random operations, each compared with what a plain map would do. */
#include "t/unit/application.h"

#define KEYS 1000
#define STEPS 20000

struct record {
    struct buf value;
    uint64_t cas;      /* kept after the key has gone: the next must be higher */
    uint64_t deadline; /* in whole seconds of `now`, or 0 */
    uint32_t flags;
    bool present;
};

static struct record map[KEYS];
static uint64_t now;
static uint64_t random_state;

static uint32_t roll(uint32_t bound) {
    return random_below(&random_state, bound);
}

static uint64_t deadline_of(int64_t exptime) {
    return exptime ? now + (uint64_t)exptime : 0;
}

static int64_t random_exptime(void) {
    return roll(3) ? 0 : 1 + roll(20);
}

static struct str random_value(void) {
    uint32_t id = roll(UINT32_MAX);
    return roll(4) ? value_of(id, roll(2U << roll(17))) : str_skip(STR("1234567"), id % 7);
}

static void forget_if_evicted(struct cache_ctx *evictor, const struct cache_event *event) {
    uint32_t id;
    (void)evictor;
    memcpy(&id, event->key.at, sizeof id);
    map[id].present = false;
}

static void record_change(struct record *record, struct str before, struct str after) {
    struct buf value = {0};
    buf_put(&value, before);
    buf_put(&value, after);
    buf_free(&record->value);
    record->value = value;
    assert_true(result.cas > record->cas);
    record->cas = result.cas;
    record->present = true;
}

static enum cache_status expected_of(const struct record *record, const struct store_req *req) {
    if (req->compare && !record->present)
        return CACHE_NOT_FOUND;
    if (req->compare)
        return req->cas == record->cas ? CACHE_OK : CACHE_EXISTS;
    bool allowed = req->mode == STORE_SET || record->present != (req->mode == STORE_ADD);
    return allowed ? CACHE_OK : CACHE_NOT_STORED;
}

/* Here and below the map is consulted after the operation, which may evict its own key. */
static void store(uint32_t id, struct record *record) {
    struct store_req req = {.key = key_of(id), .value = random_value()};
    req.mode = roll(STORE_PREPEND + 1);
    req.flags = roll(2) ? 0 : roll(UINT32_MAX);
    req.exptime = random_exptime();
    req.compare = req.mode == STORE_REPLACE && roll(2);
    req.cas = record->cas - roll(2);
    enum cache_status status = cache_store(ctx, &req, &result);
    assert_int_equal(status, expected_of(record, &req));
    if (status != CACHE_OK)
        return;
    if (req.mode == STORE_APPEND) {
        record_change(record, buf_str(&record->value), req.value);
    } else if (req.mode == STORE_PREPEND) {
        record_change(record, req.value, buf_str(&record->value));
    } else {
        record_change(record, req.value, STR(""));
        record->flags = req.flags;
        record->deadline = deadline_of(req.exptime);
    }
}

static void get(uint32_t id, struct record *record) {
    bool touch = roll(4) == 0;
    int64_t exptime = random_exptime();
    enum cache_status status = GET(id, .touch = touch, .exptime = exptime);
    assert_int_equal(status, record->present ? CACHE_OK : CACHE_NOT_FOUND);
    if (status != CACHE_OK)
        return;
    if (touch)
        record->deadline = deadline_of(exptime);
    assert_str(seen_value, buf_str(&record->value));
    assert_int_equal(seen.item.flags, record->flags);
    assert_int_equal(seen.item.cas, record->cas);
    assert_int_equal(seen.item.expires != 0, record->deadline != 0);
}

static void increment(uint32_t id, struct record *record) {
    uint64_t delta = roll(UINT32_MAX);
    uint64_t number;
    char digits[U64_DIGITS];
    enum cache_status status = ARITH(id, .delta = delta);
    if (!record->present) {
        assert_int_equal(status, CACHE_NOT_FOUND);
    } else if (!str_to_u64(buf_str(&record->value), &number)) {
        assert_int_equal(status, CACHE_NOT_NUMERIC);
    } else {
        assert_int_equal(status, CACHE_OK);
        size_t length = (size_t)(format_u64(digits, number + delta) - digits);
        record_change(record, (struct str){digits, length}, STR(""));
    }
}

static void erase(uint32_t id, struct record *record) {
    assert_int_equal(DELETE(id), record->present ? CACHE_OK : CACHE_NOT_FOUND);
    record->present = false;
}

/* An item lives for up to a tick past its deadline, so it is gone by the second after. */
static void pass_a_second(void) {
    pass_seconds(1);
    now++;
    bool flush = roll(40) == 0 && cache_flush(ctx, 0);
    for (struct record *record = map; record < map + KEYS; record++)
        record->present &= !flush && (record->deadline == 0 || now <= record->deadline);
    if (roll(2))
        settle();
    assert_intact();
}

static void run_model(size_t limit, uint64_t seed) {
    static void (*const operations[])(uint32_t, struct record *) = {
        store, store, store, store, store, get, get, get, increment, erase};
    random_state = seed;
    open_cache(limit);
    cache_observe(forget_if_evicted, EVENT_EVICT);
    for (int step = 0; step < STEPS; step++) {
        uint32_t id = roll(KEYS);
        ctx = cache_context(roll(FIXTURE_THREADS));
        cache_begin(ctx, NULL);
        operations[roll(COUNT_OF(operations))](id, &map[id]);
        if (settings.compress && step % 16 == 0)
            cache_upkeep(ctx);
        if (roll(200) == 0)
            pass_a_second();
    }
    for (uint32_t id = 0; id < KEYS; id++) {
        get(id, &map[id]);
        buf_free(&map[id].value);
        map[id] = (struct record){0};
    }
}

TEST(a_roomy_cache_is_a_map) {
    run_model(256 * MB, 1);
    assert_int_equal(GROUP_COUNTED(evictions), 0);
}

TEST(a_full_cache_is_a_map_less_what_it_evicts) {
    run_model(2 * MB, 2);
    assert_true(GROUP_COUNTED(evictions) > 0);
}

#ifdef HAVE_ZSTD
TEST(so_is_a_full_cache_that_compresses) {
    settings.compress = true;
    run_model(2 * MB, 3);
    assert_true(GROUP_COUNTED(evictions) > 0);
    assert_true(COUNTED(compressions) > 100 && COUNTED(decompressions) > 100);
    assert_true(COUNTED(decompressed_items) > 10);
    assert_no_dictionary_leaks();
}
#endif

#ifdef HAVE_AIO
/* The file has room for all that lives, so nothing is dropped unannounced. */
TEST(so_is_one_that_keeps_most_items_on_flash) {
    use_flash(64 * MB);
    option_reset(option_of(&settings.compress), &settings);
    settings.ext_item_size = settings.ext_item_age = 0;
    settings.ext_compact_under = 1000;
    run_model(2 * MB, 4);
    assert_true(COUNTED(get_extstore) > 1000 && COUNTED(recache_from_extstore) > 1000);
    assert_true(COUNTED(extstore_compact_rescues) > 0);
}
#endif

int main(void) {
    const struct CMUnitTest tests[] = {
        CACHE_TEST(a_roomy_cache_is_a_map),
        CACHE_TEST(a_full_cache_is_a_map_less_what_it_evicts),
#ifdef HAVE_ZSTD
        CACHE_TEST(so_is_a_full_cache_that_compresses),
#endif
#ifdef HAVE_AIO
        CACHE_TEST(so_is_one_that_keeps_most_items_on_flash),
#endif
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* Threads race on a few keys while the cache evicts, resizes its table and moves pages. */
#include <pthread.h>
#include <time.h>
#include <unistd.h>

#include "t/unit/application.h"
#include "t/unit/history.h"

/* Each racer has a lane for its calls. It and the housekeeper have one more, for their evictions.
 */
#define RACERS (HISTORY_LANES / 2)
#define KEYS 256
#define STEPS 30000
#define STEPS_PER_PHASE 5000

static struct history histories[KEYS];
static _Atomic unsigned finished;

struct racer {
    pthread_t thread;
    unsigned lane;
    struct cache_ctx *ctx;
    uint64_t random;
    uint64_t last_cas[KEYS];
};

/* A shared counter would order the threads, and so hide their races from the sanitizer. */
static uint64_t instant(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

/* An eviction is announced after it has happened, and before the evicting call returns. */
static _Thread_local uint64_t step_began;
static _Thread_local unsigned eviction_lane = 2 * RACERS;

static void record_eviction(struct cache_ctx *evictor, const struct cache_event *event) {
    uint32_t id;
    (void)evictor;
    memcpy(&id, event->key.at, sizeof id);
    if (id >= KEYS)
        return;
    history_add(&histories[id], eviction_lane,
                &(struct call){.kind = CALL_EVICT, .began = step_began, .ended = instant()});
}

/* The value is read after the lock has gone, as a reply is. */
static enum cache_status read_key(struct racer *racer, uint32_t id, struct call *call) {
    struct cache_key key = *key_of(id);
    struct get_req req = {.key = &key, .with_value = true};
    req.touch = call->kind == CALL_EXPIRE || random_below(&racer->random, 4) == 0;
    req.exptime = call->kind == CALL_EXPIRE ? -1 : clock_wall_us() / 1000000 + 20 * YEAR;
    if (random_below(&racer->random, 2) == 0)
        cache_prefetch(racer->ctx, &(struct cache_key *){&key}, 1);
    struct cache_hit hit;
    enum cache_status status = cache_get(racer->ctx, &req, &hit);
    if (status == CACHE_OK) {
        call->cas = hit.item.cas;
        for (struct cache_value rest = hit.value; rest.segment.at; cache_value_next(&rest))
            call->digest = digest_more(call->digest, rest.segment);
        cache_unpin(racer->ctx, &hit.value);
    }
    return status;
}

static enum cache_status change_key(struct racer *racer, uint32_t id, struct call *call) {
    struct cache_result changed = {0};
    struct store_req store = {.key = key_of(id),
                              .value = call->value,
                              .mode = call->kind == CALL_APPEND ? STORE_APPEND : STORE_SET,
                              .compare = call->kind == CALL_CAS,
                              .cas = call->compared};
    enum cache_status status =
        call->kind == CALL_INCR
            ? cache_arith(racer->ctx, &(struct arith_req){.key = store.key, .delta = 1}, &changed)
            : cache_store(racer->ctx, &store, &changed);
    call->cas = changed.cas;
    call->number = changed.number;
    return status;
}

static void make_call(struct racer *racer) {
    static const enum call_kind kinds[] = {
        CALL_GET, CALL_GET, CALL_GET,    CALL_GET,  CALL_GET,  CALL_SET,    CALL_SET,   CALL_SET,
        CALL_CAS, CALL_CAS, CALL_APPEND, CALL_INCR, CALL_INCR, CALL_DELETE, CALL_EXPIRE};
    uint64_t *random = &racer->random;
    /* A few keys are fought over, and the rest are left alone for long enough to be evicted. */
    uint32_t id = random_below(random, random_below(random, 16) ? 4 : KEYS);
    struct call call = {.kind = kinds[random_below(random, COUNT_OF(kinds))],
                        .compared = racer->last_cas[id]};
    uint32_t size = 1 + random_below(random, 2U << random_below(random, 12));
    call.value = value_of((uint32_t)next_random(random), size);
    if (call.kind == CALL_SET && size % 3 == 0)
        call.value = STR("98");

    step_began = call.began = instant();
    if (call.kind == CALL_GET || call.kind == CALL_EXPIRE)
        call.status = read_key(racer, id, &call);
    else if (call.kind == CALL_DELETE)
        call.status = cache_delete(racer->ctx, &(struct delete_req){.key = key_of(id)});
    else
        call.status = change_key(racer, id, &call);
    call.ended = instant();
    racer->last_cas[id] = call.cas;
    history_add(&histories[id], racer->lane, &call);
}

static void flush(struct racer *racer) {
    struct call call = {.kind = CALL_FLUSH, .began = instant()};
    CHECK(cache_flush(racer->ctx, 0));
    call.ended = instant();
    for (uint32_t id = 0; id < KEYS; id++)
        history_add(&histories[id], racer->lane, &call);
}

/* Other keys, whose size changes with the phase, so that pages and table must follow. */
static void add_pressure(struct racer *racer, unsigned step) {
    static const size_t sizes[] = {8, 300, 1500, 40, 700, 3000};
    size_t size = step % 997 == 0 ? 200 * KB : sizes[step / STEPS_PER_PHASE % COUNT_OF(sizes)];
    /* With flash they overwrite each other, which leaves pages to be compacted. */
    uint32_t number = settings.ext_path ? random_below(&racer->random, STEPS_PER_PHASE) : step;
    struct store_req req = {.key = key_of(KEYS + number * RACERS + racer->lane),
                            .value = value_of(step, size),
                            .exptime = step % 8 == 0};
    step_began = instant();
    CHECK(cache_store(racer->ctx, &req, &(struct cache_result){0}) == CACHE_OK);
    if (settings.compress) /* Only what is read is compressed. */
        cache_get(racer->ctx, &(struct get_req){.key = req.key}, &(struct cache_hit){0});
}

static void *race(void *context) {
    struct racer *racer = context;
    eviction_lane = RACERS + racer->lane;
    for (unsigned step = 1; step <= STEPS; step++) {
        cache_begin(racer->ctx, NULL);
        make_call(racer);
        add_pressure(racer, step);
        step_began = instant();
        if (step % 2 == 0 && cache_has_chores(racer->ctx))
            cache_do_chore(racer->ctx);
        if (step % (3 * STEPS_PER_PHASE) == 100 * (1 + racer->lane))
            flush(racer);
    }
    finished++;
    return NULL;
}

static bool spare(void *context, const struct cache_item *item) {
    (void)context, (void)item;
    return false;
}

/* Does what the background thread and an operator would. */
static void keep_house(void) {
    struct cache_cursor cursor = {0};
    for (uint64_t turn = 0; finished < RACERS; turn++) {
        /* At the quicker pace, a read from a busy disk would seem to have timed out. */
        test_clock_advance(settings.ext_path ? 1 : 10);
        step_began = instant();
        cache_upkeep(ctx);
        if (!cache_walk(ctx, &cursor, spare, NULL))
            cursor = (struct cache_cursor){0};
        if (turn % 64 == 0)
            cache_set_limit(turn % 128 ? 3 * MB : 2 * MB);
        usage();
        usleep(200);
    }
}

static void race_and_check(void) {
    static struct racer racers[RACERS];
    finished = 0;
    open_cache(2 * MB);
    cache_observe(record_eviction, EVENT_EVICT);
    uint64_t first_slots = usage()->table_slots;
    for (unsigned lane = 0; lane < RACERS; lane++) {
        racers[lane] = (struct racer){.lane = lane, .ctx = cache_context(1 + lane), .random = lane};
        assert_int_equal(pthread_create(&racers[lane].thread, NULL, race, &racers[lane]), 0);
    }
    keep_house();
    for (unsigned lane = 0; lane < RACERS; lane++)
        pthread_join(racers[lane].thread, NULL);

    unsigned evicted_keys = 0;
    for (uint32_t id = 0; id < KEYS; id++) {
        if (!history_is_linearizable(&histories[id]))
            fail_msg("no order explains the history of key %u", id);
        for (unsigned lane = RACERS; lane < HISTORY_LANES; lane++)
            evicted_keys += history_call(&histories[id], lane, 0) != NULL;
        history_free(&histories[id]);
    }
    if (settings.ext_path) /* which keeps RAM from filling */
        return;
    assert_true(evicted_keys > 0);
    assert_true(usage()->table_slots > first_slots);
    assert_true(COUNTED(slabs_moved) > 0 && COUNTED(slab_reassign_rescues) > 0);
}

TEST(racing_threads_see_one_order_of_events) {
    race_and_check();
}

#ifdef HAVE_ZSTD
TEST(so_they_do_while_items_are_compressed_and_expanded) {
    settings.compress = true;
    race_and_check();
    assert_true(COUNTED(compressions) > 0 && COUNTED(decompressed_items) > 0);
    assert_no_dictionary_leaks();
}
#endif

#ifdef HAVE_AIO
/* File and index have room for all that lives, so nothing is dropped unannounced. */
TEST(so_they_do_while_items_move_to_flash_and_back) {
    use_flash(256 * MB);
    settings.item_size_max = 256 * KB;
    settings.ext_page_size = 2 * MB;
    settings.ext_item_age = 0;
    settings.ext_compact_under = 1000;
    race_and_check();
    assert_int_equal(COUNTED(extstore_objects_evicted), 0);
    assert_true(COUNTED(get_extstore) > 0 && COUNTED(recache_from_extstore) > 0);
    assert_true(COUNTED(extstore_compact_rescues) > 0);
}
#endif

/* A true history, with a fault planted in the call at `index` unless `plant` is NULL. */
static bool passes_with(size_t index, void (*plant)(struct call *)) {
    struct call calls[] = {
        {CALL_SET, CACHE_OK, 1, 2, .value = STR("7"), .cas = 1},
        {CALL_INCR, CACHE_OK, 3, 8, .cas = 3, .number = 9},
        {CALL_INCR, CACHE_OK, 4, 7, .cas = 2, .number = 8},
        {CALL_GET, CACHE_OK, 9, 10, .cas = 3, .digest = digest_more(0, STR("9"))},
        {CALL_CAS, CACHE_EXISTS, 11, 12, .compared = 2, .cas = 4},
        {CALL_FLUSH, CACHE_OK, 13, 14, .cas = 0},
        {CALL_SET, CACHE_OK, 15, 16, .cas = 5},
    };
    struct history history = {0};
    if (plant)
        plant(&calls[index]);
    for (size_t i = 0; i < COUNT_OF(calls); i++)
        history_add(&history, i % RACERS, &calls[i]);
    bool passes = history_is_linearizable(&history);
    history_free(&history);
    return passes;
}

static void read_older_value(struct call *call) {
    call->cas = 2;
    call->digest = digest_more(0, STR("8"));
}

static void tear_value(struct call *call) {
    call->digest++;
}

static void lower_cas(struct call *call) {
    call->cas -= 2;
}

static void miss(struct call *call) {
    call->status = CACHE_NOT_FOUND;
}

static void succeed(struct call *call) {
    call->status = CACHE_OK;
}

static void lose_increment(struct call *call) {
    call->number++;
}

static void end_early(struct call *call) {
    call->ended = call->began;
}

static void survive_flush(struct call *call) {
    call->kind = CALL_APPEND;
}

TEST(the_checker_catches_planted_faults) {
    assert_true(passes_with(0, NULL));
    assert_false(passes_with(1, end_early));
    assert_false(passes_with(2, lose_increment));
    assert_false(passes_with(3, read_older_value));
    assert_false(passes_with(3, tear_value));
    assert_false(passes_with(3, lower_cas));
    assert_false(passes_with(3, miss));
    assert_false(passes_with(4, succeed));
    assert_false(passes_with(6, survive_flush));
    assert_false(passes_with(6, lower_cas));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CACHE_TEST(racing_threads_see_one_order_of_events),
#ifdef HAVE_ZSTD
        CACHE_TEST(so_they_do_while_items_are_compressed_and_expanded),
#endif
#ifdef HAVE_AIO
        CACHE_TEST(so_they_do_while_items_move_to_flash_and_back),
#endif
        CACHE_TEST(the_checker_catches_planted_faults),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* The two short cuts of a batch: decoding the inputs of several sessions at once, and serving a row
 * of hits in one loop. Neither may change what a client sees. */
#include "assoc.h"
#include "engine/loans.h"
#include "request.h"
#include "t/unit/fixture.h"

#define SESSIONS 8
#define AMPLE MB

static struct reply reply;
static struct batch_room batches;
static struct session sessions[SESSIONS];

static void ignore_wake(struct waker *waker) {
    (void)waker;
}

static int open_sessions(void **state) {
    static struct waker waker = {ignore_wake};
    fixture_setup(state);
    open_cache(8 * MB);
    for (int i = 0; i < SESSIONS; i++)
        session_init(&sessions[i], ctx, &reply, &batches, i, &waker, PROTOCOL_AUTO);
    return 0;
}

static int close_sessions(void **state) {
    for (int i = 0; i < SESSIONS; i++)
        session_end(&sessions[i]);
    reply_free(&reply, ctx);
    return fixture_teardown(state);
}

static void store(struct str name, struct store_req req) {
    struct cache_key key = cache_key(name);
    req.key = &key;
    assert_int_equal(cache_store(ctx, &req, &result), CACHE_OK);
}

/* Good until the next call. */
static struct str take_reply(void) {
    static struct buf taken;
    taken.len = 0;
    reply_flatten(&reply, ctx, &taken);
    reply_clear(&reply, ctx);
    return buf_str(&taken);
}

/* Several sessions as one batch */

static size_t prepare(size_t first, const struct str *inputs, size_t count) {
    struct session *pointers[SESSIONS] = {0};
    for (size_t i = first; i < count; i++)
        pointers[i] = &sessions[i];
    size_t taken = sessions_prepare(pointers + first, inputs + first, count - first);
    for (size_t i = first; i < count; i++)
        assert_int_equal(sessions[i].prepared != NULL, i < first + taken);
    return taken;
}

static enum wait_reason run(size_t index, struct str *input, size_t room) {
    cache_begin(ctx, &sessions[index].client);
    return session_run(&sessions[index], input, room);
}

/* Runs the session, which must answer all of its input with `expected`. */
static void expect_answer(size_t index, struct str input, struct str expected) {
    assert_int_equal(run(index, &input, AMPLE), WAIT_INPUT);
    assert_int_equal(input.len, 0);
    assert_str(take_reply(), expected);
}

/* Every key was looked up for the prefetch before any of these changes was made. */
TEST(each_prepared_session_gets_its_own_replies_and_sees_the_changes_before_it) {
    const struct str inputs[] = {
        STR("get a b\r\n"),
        STR("set a 5 0 3\r\nnew\r\ndelete b\r\n"),
        STR("get a b c\r\n"),
        STR("add c 0 0 1\r\n7\r\n"),
        STR("incr c 1\r\nmg a v f\r\n"),
        STR("get c\r\n"),
    };
    const struct str answers[COUNT_OF(inputs)] = {
        STR("VALUE a 0 1\r\nA\r\nVALUE b 0 1\r\nB\r\nEND\r\n"),
        STR("STORED\r\nDELETED\r\n"),
        STR("VALUE a 5 3\r\nnew\r\nEND\r\n"),
        STR("STORED\r\n"),
        STR("8\r\nVA 3 f5\r\nnew\r\n"),
        STR("VALUE c 0 1\r\n8\r\nEND\r\n"),
    };
    store(STR("a"), (struct store_req){.value = STR("A")});
    store(STR("b"), (struct store_req){.value = STR("B")});
    assert_int_equal(prepare(0, inputs, COUNT_OF(inputs)), COUNT_OF(inputs));
    assert_int_equal(GROUP_COUNTED(get_hits) + COUNTED(get_misses), 0);
    for (size_t i = 0; i < COUNT_OF(inputs); i++)
        expect_answer(i, inputs[i], answers[i]);
}

TEST(a_prepared_session_that_stops_early_keeps_its_rest_and_holds_up_no_other) {
    enum { HALF_LINE, HALF_VALUE, FAULTY, WAITING, QUITTING, PLAIN, COUNT };
    struct str inputs[COUNT] = {
        [HALF_LINE] = STR("get a"),
        [HALF_VALUE] = STR("set b 0 0 5\r\nBB"),
        [FAULTY] = STR("nonsense\r\nget a\r\n"),
        [WAITING] = STR("get a large a\r\ndelete a\r\n"),
        [QUITTING] = STR("mn\r\nquit\r\ndelete a\r\n"),
        [PLAIN] = STR("get a b\r\n"),
    };
    const struct str hit = STR("VALUE a 0 1\r\nA\r\n");
    const struct str large = value_of(1, 100000);
    store(STR("a"), (struct store_req){.value = STR("A")});
    store(STR("large"), (struct store_req){.value = large});
    loans_recall(ctx); /* so that the large value cannot be pinned, and needs room in the reply */
    assert_int_equal(prepare(0, inputs, COUNT), COUNT);

    assert_int_equal(run(HALF_LINE, &inputs[HALF_LINE], AMPLE), WAIT_INPUT);
    assert_str(inputs[HALF_LINE], STR("get a"));
    assert_str(take_reply(), STR(""));

    assert_int_equal(run(HALF_VALUE, &inputs[HALF_VALUE], AMPLE), WAIT_INPUT);
    assert_str(inputs[HALF_VALUE], STR("set b 0 0 5\r\nBB"));
    assert_int_equal(sessions[HALF_VALUE].missing.length, 5);
    assert_str(take_reply(), STR(""));

    expect_answer(FAULTY, inputs[FAULTY], STR("ERROR\r\nVALUE a 0 1\r\nA\r\nEND\r\n"));

    assert_int_equal(run(WAITING, &inputs[WAITING], large.len / 2), WAIT_BUFFER);
    assert_str(take_reply(), hit);

    assert_int_equal(run(QUITTING, &inputs[QUITTING], AMPLE), WAIT_NONE);
    assert_true(sessions[QUITTING].closing);
    assert_str(take_reply(), STR("MN\r\n"));

    expect_answer(PLAIN, inputs[PLAIN], STR("VALUE a 0 1\r\nA\r\nEND\r\n"));

    /* The incomplete ones go on in the next batch, and the one that waited goes on by itself. */
    inputs[HALF_LINE] = STR("get ab\r\n");
    inputs[HALF_VALUE] = STR("set b 0 0 5\r\nBBBBB\r\nmg b v\r\n");
    assert_int_equal(prepare(0, inputs, 2), 2);
    expect_answer(HALF_LINE, inputs[HALF_LINE], STR("END\r\n"));
    expect_answer(HALF_VALUE, inputs[HALF_VALUE], STR("STORED\r\nVA 5\r\nBBBBB\r\n"));

    struct buf rest = {0};
    buf_put(&rest, STR("VALUE large 0 100000\r\n"));
    buf_put(&rest, large);
    buf_put(&rest, STR("\r\nVALUE a 0 1\r\nA\r\nEND\r\nDELETED\r\n"));
    expect_answer(WAITING, inputs[WAITING], buf_str(&rest));
    buf_free(&rest);
}

TEST(a_session_with_more_keys_than_fit_ends_the_batch_and_loses_none) {
    struct buf line = {0}, answer = {0};
    buf_put(&line, STR("get"));
    for (int i = 0; i < 2 * CACHE_BATCH; i++) {
        size_t start = line.len + 1;
        buf_printf(&line, " k%d", i);
        store(str_skip(buf_str(&line), start), (struct store_req){.value = STR("v"), .flags = i});
        buf_printf(&answer, "VALUE k%d %d 1\r\nv\r\n", i, i);
    }
    buf_put(&line, STR("\r\n"));
    buf_put(&answer, STR("END\r\n"));
    const struct str inputs[] = {STR("mn\r\n"), buf_str(&line), STR("mg k3 f\r\n")};

    assert_int_equal(prepare(0, inputs, 3), 2);
    expect_answer(0, inputs[0], STR("MN\r\n"));
    expect_answer(1, inputs[1], buf_str(&answer));
    assert_int_equal(prepare(2, inputs, 3), 1);
    expect_answer(2, inputs[2], STR("HD f3\r\n"));
    buf_free(&line);
    buf_free(&answer);
}

/* A row of hits */

#define ROW 12

static struct request row[ROW];

static struct slot slot_of(const struct cache_key *key) {
    struct slot slot;
    assert_non_null(assoc_find(stripe_for(key->hash), key->hash, key->name, &slot));
    return slot;
}

/* Makes `row` four gets of three keys each, and stores those keys, which begin with `initial`. The
 * hints are set here, because a prefetch gives none where two keys happen to share a tag. */
static void make_row(char initial) {
    static char names[ROW][2];
    for (uint32_t i = 0; i < ROW; i++) {
        names[i][0] = initial;
        names[i][1] = (char)('a' + i);
        row[i] = (struct request){
            .run = text_get, .key = cache_key((struct str){names[i], 2}), .ends_list = i % 3 == 2};
        store(row[i].key.name,
              (struct store_req){.value = value_of(i, 3 * i * i), .flags = i % 2 ? -i : 0});
    }
    for (size_t i = 0; i < ROW; i++)
        row[i].key.hint = slot_as_hint(slot_of(&row[i].key));
    sessions[0].reply_limit = REPLY_BYTES_MAX;
    assert_non_null(buf_reserve(&reply.bytes, REPLY_BYTES_MAX));
}

/* All that serving the row leaves behind. */
struct traces {
    struct buf bytes;
    struct stat_totals totals;
    uint16_t histories[ROW];
};

/* Serves the row so often that its keys go from unread to hot. `locked` is the ordinary way, in
 * which each key is read under its lock because an observer wants to be told. */
static void serve_often(bool locked, struct traces *traces) {
    make_row('k');
    pass_seconds(5);
    for (int round = 0; round < 10; round++) {
        if (!locked)
            assert_int_equal(text_serve_hits(&sessions[0], row, ROW), ROW);
        for (size_t i = 0; locked && i < ROW; i++)
            text_get(&sessions[0], &row[i]);
    }
    buf_put(&traces->bytes, take_reply());
    traces->totals = *totals();
    for (size_t i = 0; i < ROW; i++) {
        struct cache_hit hit;
        traces->histories[i] = *slot_history(slot_of(&row[i].key));
        assert_int_equal(cache_get(ctx, &(struct get_req){.key = &row[i].key, .peek = true}, &hit),
                         CACHE_OK);
        assert_true(hit.item.fetched && hit.item.idle == 0);
    }
}

static void ignore_event(struct cache_ctx *context, const struct cache_event *event) {
    (void)context, (void)event;
}

TEST(a_row_of_hits_gives_the_bytes_and_counts_of_gets_under_the_lock) {
    static struct traces quick, ordinary;
    serve_often(false, &quick);
    assert_int_equal(quick.totals.groups[0][GROUP_COUNTER_get_hits], 10 * ROW);
    assert_int_equal(close_sessions(NULL) | open_sessions(NULL), 0);
    cache_observe(ignore_event, EVENT_LOOKUP);
    serve_often(true, &ordinary);
    cache_observe(ignore_event, 0);

    assert_str(buf_str(&quick.bytes), buf_str(&ordinary.bytes));
    assert_memory_equal(&quick.totals, &ordinary.totals, sizeof quick.totals);
    assert_memory_equal(quick.histories, ordinary.histories, sizeof quick.histories);
    buf_free(&quick.bytes);
    buf_free(&ordinary.bytes);
}

/* Exactly the first `count` of the row must be served, counted and answered. */
static void expect_served(size_t count) {
    struct buf quick = {0};
    uint64_t hits = GROUP_COUNTED(get_hits);
    assert_int_equal(text_serve_hits(&sessions[0], row, ROW), count);
    assert_int_equal(GROUP_COUNTED(get_hits) - hits, count);
    assert_int_equal(COUNTED(get_misses), 0);
    buf_put(&quick, take_reply());
    for (size_t i = 0; i < count; i++)
        text_get(&sessions[0], &row[i]);
    assert_str(buf_str(&quick), take_reply());
    buf_free(&quick);
}

TEST(a_row_of_hits_stops_at_a_request_that_is_no_plain_hit) {
    make_row('a');
    row[7].run = NULL; /* any other command */
    expect_served(7);

    make_row('b');
    row[6].key.hint = NULL;
    expect_served(6);

    make_row('c');
    assert_int_equal(cache_delete(ctx, &(struct delete_req){.key = &row[5].key}), CACHE_OK);
    expect_served(5);

    make_row('d');
    store(row[4].key.name, (struct store_req){.value = value_of(4, 100000)});
    expect_served(4);

    make_row('e');
    store(row[3].key.name, (struct store_req){.value = STR("brief"), .exptime = 1});
    pass_seconds(3);
    expect_served(3);

    make_row('f');
    cache_observe(ignore_event, EVENT_GET);
    expect_served(0);
    cache_observe(ignore_event, 0);

    make_row('g');
    assert_true(cache_flush(ctx, 0));
    expect_served(0);
}

TEST(a_row_of_hits_leaves_the_last_key_of_a_timed_command) {
    make_row('k');
    sessions[0].timing.since_ns = 1;
    expect_served(2);
}

TEST(a_row_of_hits_stops_once_the_reply_is_full) {
    make_row('k');
    for (size_t i = 0; i < 4; i++)
        text_get(&sessions[0], &row[i]);
    size_t four_hits = take_reply().len;
    for (size_t spare = 0; spare <= 1; spare++) {
        make_row('k');
        sessions[0].reply_limit = four_hits + spare;
        expect_served(4 + spare);
    }
}

TEST(a_row_of_hits_stops_before_the_end_of_the_buffer) {
    make_row('k');
    reply_free(&reply, ctx);
    assert_non_null(buf_reserve(&reply.bytes, 4 * CACHE_GLIMPSE_MAX));
    size_t served, capacity = reply.bytes.cap;
    do
        served = text_serve_hits(&sessions[0], row, ROW);
    while (served == ROW && reply.bytes.cap == capacity);
    assert_in_range(served, 1, ROW - 1);
    assert_in_range(reply.bytes.len, capacity - 2 * CACHE_GLIMPSE_MAX, capacity);
}

#define SESSION_TEST(name) cmocka_unit_test_setup_teardown(name, open_sessions, close_sessions)

int main(void) {
    const struct CMUnitTest tests[] = {
        SESSION_TEST(each_prepared_session_gets_its_own_replies_and_sees_the_changes_before_it),
        SESSION_TEST(a_prepared_session_that_stops_early_keeps_its_rest_and_holds_up_no_other),
        SESSION_TEST(a_session_with_more_keys_than_fit_ends_the_batch_and_loses_none),
        SESSION_TEST(a_row_of_hits_gives_the_bytes_and_counts_of_gets_under_the_lock),
        SESSION_TEST(a_row_of_hits_stops_at_a_request_that_is_no_plain_hit),
        SESSION_TEST(a_row_of_hits_leaves_the_last_key_of_a_timed_command),
        SESSION_TEST(a_row_of_hits_stops_once_the_reply_is_full),
        SESSION_TEST(a_row_of_hits_stops_before_the_end_of_the_buffer),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* One worker, driven a round of its event loop at a time, so that the order of its work shows. */
#include <sys/socket.h>
#include <unistd.h>

#include "admin/dump.h"
#include "conn.h"
#include "items.h"
#include "t/unit/fixture.h"

static struct worker worker;

static int start_worker(void **state) {
    fixture_setup(state);
    open_cache(8 * MB);
    worker = (struct worker){.base = event_base_new(), .ctx = ctx, .stats = cache_stats(ctx)};
    return conns_init(&worker) ? 0 : -1;
}

static int stop_worker(void **state) {
    conn_close_all(&worker);
    conns_free(&worker);
    event_base_free(worker.base);
    return fixture_teardown(state);
}

static int connect_client(void) {
    static const struct listener listener = {.transport = TRANSPORT_UNIX};
    int ends[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
    conn_count++;
    conn_open(&worker, &(struct arrival){.fd = ends[1], .listener = &listener});
    return ends[0];
}

static void say(int client, struct str bytes) {
    assert_int_equal(send(client, bytes.at, bytes.len, 0), bytes.len);
}

static void expect(int client, struct str reply) {
    char received[64];
    ssize_t count = recv(client, received, sizeof received, 0);
    assert_str(((struct str){received, (size_t)MAX(count, 0)}), reply);
}

static void run_round(void) {
    assert_int_equal(event_base_loop(worker.base, EVLOOP_ONCE), 0);
}

static uint64_t read_before_first_lookup;

static void note_bytes_read(struct cache_ctx *context, const struct cache_event *event) {
    (void)context, (void)event;
    if (read_before_first_lookup == 0)
        read_before_first_lookup = COUNTED(bytes_read);
}

TEST(short_requests_of_ready_clients_are_all_read_before_any_runs) {
    const struct str request = STR("mg k v\r\n");
    int clients[PARKED_MAX + 3];
    for (size_t i = 0; i < COUNT_OF(clients); i++)
        clients[i] = connect_client();
    for (size_t i = 0; i < COUNT_OF(clients); i++)
        say(clients[i], request);
    cache_observe(note_bytes_read, EVENT_LOOKUP);
    run_round();
    cache_observe(note_bytes_read, 0);
    assert_int_equal(read_before_first_lookup, PARKED_MAX * request.len);
    for (size_t i = 0; i < COUNT_OF(clients); i++) {
        expect(clients[i], STR("EN\r\n"));
        close(clients[i]);
    }
}

TEST(a_busy_pipeline_lets_another_client_in) {
    const unsigned keys = 30000;
    int busy = connect_client();
    int other = connect_client();
    say(busy, STR("mn\r\nmn\r\n"));
    run_round();
    expect(busy, STR("MN\r\nMN\r\n"));

    struct buf line = {0};
    buf_put(&line, STR("get"));
    for (unsigned i = 0; i < keys; i++)
        buf_put(&line, STR(" k"));
    buf_put(&line, STR("\r\n"));
    say(busy, buf_str(&line));
    buf_free(&line);
    say(other, STR("mn\r\n"));
    run_round();
    expect(other, STR("MN\r\n"));
    assert_in_range(COUNTED(get_misses), 1, keys - 1);
    while (COUNTED(get_misses) < keys)
        run_round();
    expect(busy, STR("END\r\n"));
    close(busy);
    close(other);
}

static bool any_stripe_is_locked(void) {
    for (uint32_t i = 0; i < stripes.count; i++) {
        if (stripe_is_locked(&stripes.all[i]))
            return true;
    }
    return false;
}

static unsigned events_seen;

static void check_no_stripe_is_locked(struct cache_ctx *context, const struct cache_event *event) {
    (void)context, (void)event;
    events_seen++;
    assert_false(any_stripe_is_locked());
}

TEST(observers_run_with_no_stripe_locked) {
    cache_observe(check_no_stripe_is_locked, ~0U);
    put_range(0, 500, 20 * KB);
    assert_true(has(499));
    assert_int_equal(DELETE(499), CACHE_OK);
    assert_true(cache_flush(ctx, 0));
    pass_seconds(2);
    settle();
    cache_observe(check_no_stripe_is_locked, 0);
    assert_true(GROUP_COUNTED(evictions) > 0 && events_seen > 2000);
}

static _Thread_local bool watching_buffers;
static unsigned buffers_grown, buffers_grown_under_a_lock;

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's names */
void *__real_realloc(void *memory, size_t size);

void *__wrap_realloc(void *memory, size_t size) {
    if (watching_buffers) {
        buffers_grown++;
        buffers_grown_under_a_lock += any_stripe_is_locked();
    }
    return __real_realloc(memory, size);
}
/* NOLINTEND(bugprone-reserved-identifier) */

/* The reply's buffer grows as lines are written to it, which shows when that happens. */
TEST(a_dump_writes_its_lines_with_no_stripe_locked) {
    put_range(0, 1000, 10);
    int client = connect_client();
    say(client, STR("lru_crawler metadump all\r\n"));
    watching_buffers = true;
    do
        run_round();
    while (dump_is_running());
    watching_buffers = false;
    assert_true(COUNTED(bytes_written) > 50 * 1000 && buffers_grown > 0);
    assert_int_equal(buffers_grown_under_a_lock, 0);
    close(client);
}

#define WORKER_TEST(name) cmocka_unit_test_setup_teardown(name, start_worker, stop_worker)

int main(void) {
    const struct CMUnitTest tests[] = {
        WORKER_TEST(short_requests_of_ready_clients_are_all_read_before_any_runs),
        WORKER_TEST(a_busy_pipeline_lets_another_client_in),
        WORKER_TEST(observers_run_with_no_stripe_locked),
        WORKER_TEST(a_dump_writes_its_lines_with_no_stripe_locked),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

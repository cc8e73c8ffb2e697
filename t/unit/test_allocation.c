/* Fails the first allocation, then the second, and so on until a run needs no more. The linker
 * sends our own calls here; those of shared libraries go their usual way. */
#include <errno.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "conn.h"
#include "t/unit/application.h"

#define TURNS_MAX 100000

static unsigned countdown; /* the allocation that takes it to zero fails */
static size_t mapped_bytes;

static bool must_fail(void) {
    if (countdown == 0 || --countdown > 0)
        return false;
    errno = ENOMEM;
    return true;
}

#define WRAP(type, name, parameters, arguments, failure)                                           \
    type __real_##name parameters;                                                                 \
    __attribute__((used)) type __wrap_##name parameters {                                          \
        return must_fail() ? (failure) : __real_##name arguments;                                  \
    }

WRAP(void *, malloc, (size_t size), (size), NULL)
WRAP(void *, calloc, (size_t count, size_t size), (count, size), NULL)
WRAP(void *, realloc, (void *old, size_t size), (old, size), NULL)
WRAP(void *, aligned_alloc, (size_t alignment, size_t size), (alignment, size), NULL)
WRAP(int, mprotect, (void *at, size_t size, int access), (at, size, access), -1)

void *__real_mmap(void *at, size_t size, int access, int flags, int fd, off_t offset);
int __real_munmap(void *at, size_t size);

__attribute__((used)) void *__wrap_mmap(void *at, size_t size, int access, int flags, int fd,
                                        off_t offset) {
    void *mapping = must_fail() ? MAP_FAILED : __real_mmap(at, size, access, flags, fd, offset);
    mapped_bytes += mapping == MAP_FAILED ? 0 : size;
    return mapping;
}

__attribute__((used)) int __wrap_munmap(void *at, size_t size) {
    mapped_bytes -= size;
    return __real_munmap(at, size);
}

/* Some failures are survived: the arena makes do with less address space. */
TEST(opening_fails_cleanly) {
    unsigned refusals = 0;
    for (unsigned failing = 1, spare = 0; spare == 0; failing++) {
        countdown = failing;
        ctx = cache_open(FIXTURE_THREADS) ? cache_context(0) : NULL;
        spare = countdown;
        countdown = 0;
        if (ctx) {
            put(1, 100 * KB);
            assert_intact();
        } else {
            assert_int_equal(spare, 0);
            refusals++;
        }
        close_cache();
        assert_int_equal(mapped_bytes, 0);
    }
    assert_true(refusals > 0);
}

#ifdef HAVE_ZSTD
/* Any request may fail for lack of memory, but none gives a wrong value. */
static void fetch_or_fail(const struct application *app, uint32_t id) {
    struct store_req store = {.key = app_key(app, id), .value = app_value(app, id)};
    enum cache_status status = get_and_copy((struct get_req){.key = store.key});
    if (status == CACHE_OK) {
        assert_str(seen_value, store.value);
        store.mode = STORE_APPEND;
        store.value.len = 0;
    }
    if (status != CACHE_OK || id % 8 == 0)
        cache_store(ctx, &store, &result);
    settle();
}

/* The values are long, so that buffers for them are allocated over and over. */
TEST(compression_survives_any_failure) {
    const struct application pages = {"page:", FAMILY_MARKUP, 40 * KB};
    app_value(&pages, 0);
    unsigned failing = 1;
    for (unsigned spare = 0; spare == 0; failing++) {
        open_compressing(2 * MB);
        for (uint32_t id = 0; id < 40; id++)
            app_put(&pages, id);
        countdown = failing;
        for (uint32_t i = 0; i < 75; i++)
            fetch_or_fail(&pages, (i * 7 + 30) % 60);
        spare = countdown;
        countdown = 0;
        assert_true(spare == 0 || (COUNTED(compressions) > 0 && COUNTED(decompressions) > 0));
        assert_intact();
        assert_no_dictionary_leaks();
        close_cache();
        assert_int_equal(mapped_bytes, 0);
    }
    assert_true(failing > 20);
}
#endif

/* A conversation */

struct exchange {
    struct buf request, reply;
    char key;
    struct str stores; /* the key's new value, if `at` is set */
};

static struct exchange script[16];
static size_t script_length;
static struct worker worker;
static int client;

static struct exchange *add_exchange(const char *request, const char *reply) {
    CHECK(script_length < COUNT_OF(script));
    struct exchange *exchange = &script[script_length++];
    buf_put(&exchange->request, str_of(request));
    buf_put(&exchange->reply, str_of(reply));
    return exchange;
}

static void put_block(struct buf *out, struct str value) {
    buf_printf(out, "%zu\r\n%.*s\r\n", value.len, (int)value.len, value.at);
}

static void add_set_and_get(char key, size_t size) {
    struct exchange *set = add_exchange("", "STORED\r\n");
    set->key = key;
    set->stores = value_of((uint32_t)script_length, size);
    buf_printf(&set->request, "set %c 0 0 ", key);
    put_block(&set->request, set->stores);

    struct exchange *get = add_exchange("", "");
    buf_printf(&get->request, "get %c\r\nmg %c v\r\n", key, key);
    buf_printf(&get->reply, "VALUE %c 0 ", key);
    put_block(&get->reply, set->stores);
    buf_put(&get->reply, STR("END\r\nVA "));
    put_block(&get->reply, set->stores);
}

static void connect_client(void) {
    static const struct listener listener = {.transport = TRANSPORT_UNIX};
    int ends[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
    client = ends[0];
    conn_count++;
    conn_open(&worker, &(struct arrival){.fd = ends[1], .listener = &listener});
}

/* Returns whether the whole reply came. If not, the connection closed after a true part of it. */
static bool converse(const struct exchange *exchange) {
    static char received[64 * KB];
    struct str unsent = buf_str(&exchange->request);
    struct str due = buf_str(&exchange->reply);
    for (int turn = 0; due.len > 0; turn++) {
        assert_true(turn < TURNS_MAX);
        ssize_t sent = send(client, unsent.at, unsent.len, MSG_NOSIGNAL);
        unsent = str_skip(unsent, (size_t)MAX(sent, 0));
        event_base_loop(worker.base, EVLOOP_ONCE | EVLOOP_NONBLOCK);
        ssize_t count = recv(client, received, sizeof received, 0);
        if (count == 0 || (count < 0 && errno != EAGAIN)) {
            assert_int_equal(COUNTED(malloc_fails), 1);
            return false;
        }
        struct str part = {received, (size_t)MAX(count, 0)};
        assert_true(str_starts_with(due, part));
        due = str_skip(due, part.len);
    }
    return true;
}

/* A key holds its last acknowledged value or the one that was under way, unless it was evicted. */
static void check_key(char name, size_t acknowledged) {
    struct cache_key key = cache_key((struct str){&name, 1});
    struct str last = {0};
    for (size_t i = 0; i < acknowledged; i++)
        last = script[i].key == name ? script[i].stores : last;
    if (get_and_copy((struct get_req){.key = &key}) != CACHE_OK) {
        assert_true(!last.at || GROUP_COUNTED(evictions) > 0);
        return;
    }
    const struct exchange *cut = &script[acknowledged];
    assert_true((last.at && str_eq(seen_value, last)) ||
                (cut->key == name && str_eq(seen_value, cut->stores)));
}

/* Returns whether there was an allocation of that number to fail. */
static bool run_script(unsigned failing) {
    open_cache(4 * MB);
    worker.ctx = ctx;
    worker.stats = cache_stats(ctx);
    countdown = failing;
    connect_client();
    size_t done = 0;
    while (done < script_length && converse(&script[done]))
        done++;
    bool failed = countdown == 0;
    countdown = 0;
    assert_true(failed || done == script_length);

    close(client);
    conn_close_all(&worker);
    busy_pool_free(&worker.busy_pool);
    reply_free(&worker.reply, ctx);
    assert_int_equal(conn_count, 0);
    assert_int_equal(budget_used(), 0);
    for (const char *key = "abc"; *key; key++)
        check_key(*key, done);
    assert_intact();
    close_cache();
    assert_int_equal(mapped_bytes, 0);
    return failed;
}

static void fail_each_allocation(void) {
    settings.buffer_memory = GB;
    worker = (struct worker){.base = event_base_new()};
    assert_true(conns_init(&worker));
    unsigned failing = 1;
    while (run_script(failing))
        failing++;
    assert_true(failing > 5);
    conns_free(&worker);
    event_base_free(worker.base);
    for (; script_length > 0; script[script_length] = (struct exchange){0}) {
        buf_free(&script[--script_length].request);
        buf_free(&script[script_length].reply);
    }
}

TEST(small_requests_are_answered_truly_or_cut_off) {
    add_set_and_get('a', 5);
    add_set_and_get('a', 3000);
    add_exchange(
        "ma n N0 J41\r\nincr n 1\r\nappend n 0 0 1\r\n!\r\ngat 9 n\r\ndelete n\r\nwhat\r\n",
        "HD\r\n42\r\nSTORED\r\nVALUE n 0 3\r\n42!\r\nEND\r\nDELETED\r\nERROR\r\n");
    struct exchange *growth = add_exchange("", "MN\r\n");
    for (int i = 0; i < 500; i++)
        buf_printf(&growth->request, "ms key%d 1 q\r\nx\r\n", i);
    buf_put(&growth->request, STR("mn\r\n"));
    add_set_and_get('b', 0);
    fail_each_allocation();
}

TEST(large_values_are_answered_truly_or_cut_off) {
    add_set_and_get('a', 20 * KB);
    add_set_and_get('a', 700 * KB);
    add_set_and_get('b', 240 * KB); /* small enough to be read straight into the cache */
    add_set_and_get('b', 700 * KB);
    add_set_and_get('c', 700 * KB);
    fail_each_allocation();
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CACHE_TEST(opening_fails_cleanly),
#ifdef HAVE_ZSTD
        CACHE_TEST(compression_survives_any_failure),
#endif
        CACHE_TEST(small_requests_are_answered_truly_or_cut_off),
        CACHE_TEST(large_values_are_answered_truly_or_cut_off),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

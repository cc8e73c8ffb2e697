/* Plays the client's side of conversations with a fresh cache.
 *
 * An input is a byte that chooses the daemon's options, a byte that limits the size of a read (0
 * for no limit), and then what the client sends. In that, ESCAPE and two more bytes are an action
 * and its amount. corpus.py writes the same format. */
#include <stdlib.h>

#include "admin/admin.h"
#include "admin/auth.h"
#include "net/datagram.h"
#include "request.h"
#include "t/fuzz/fuzz.h"
#include "t/unit/test_clock.h"

#define ESCAPE STR("\xfe\xfd")
#define CLIENT_ID 7

/* These keep one input quick. */
#define REPEATED_BYTES_MAX (144 * KB)
#define SMALL_READS_MAX 256
#define TURNS_MAX 64
#define UPKEEP_STEPS_MAX 16

enum action {
    CUT,       /* what has been written so far arrives */
    REPEAT,    /* the last byte, amount cubed over 16 more times */
    ADVANCE,   /* time passes, amount to the fourth in milliseconds, and upkeep runs */
    STEP_WALL, /* by amount cubed in seconds, with amount signed */
    RECONNECT,
    ACTIONS
};

static const char *const command_lines[] = {
    "-m 2",
    "-m 2 -I 2k",
    "-m 2 -M",
    "-m 2 -C -F -X -W",
    "-m 4 -A -D : -o track_sizes",
    ("-m 2 -Y " FUZZ_FILE),
    ("-m 2 -Y " FUZZ_FILE " --grant ada=write:k --grant ada=read:r --slow-time 0"),
};

struct client {
    struct session session;
    struct waker *waker;
    enum protocol_choice protocol;
    struct buf written; /* and not yet arrived */
    struct buf arrived; /* and not yet taken */
    size_t read_size, small_reads, repeated, turns;
};

static struct reply reply;
static struct batch_room batches;

static void list_connections(connection_visitor *visit, void *context) {
    visit(context, &(struct connection_info){CLIENT_ID, "tcp:a", "tcp:b", "conn_parse_cmd", 0});
}

static bool refresh_certs(struct buf *why) {
    buf_put(why, STR("no certificate"));
    return false;
}

static void ignore_stop(void) {}

static void ignore_wake(struct waker *waker) {
    (void)waker;
}

static size_t buffer_bytes(void) {
    return 0;
}

static bool is_accepting(void) {
    return true;
}

static void start_daemon(uint8_t choice) {
    daemon_services = (struct daemon_services){.list_connections = list_connections,
                                               .refresh_certs = refresh_certs,
                                               .stop = ignore_stop,
                                               .buffer_bytes = buffer_bytes,
                                               .is_accepting = is_accepting,
                                               .event_library_version = "none"};
    fuzz_fill_file(STR("ada:secret\n"));
    CHECK(fuzz_command_line(str_of(command_lines[choice % COUNT_OF(command_lines)]), ' '));
    CHECK(auth_start() && cache_open(1) && admin_start());
}

static bool check_granted(void *context, const struct cache_item *item) {
    (void)context;
    CHECK(str_starts_with(item->key, STR("k")));
    return false;
}

static void stop_daemon(void) {
    struct cache_cursor cursor = {0};
    cache_begin(cache_context(0), NULL);
    while (settings.grants && cache_walk(cache_context(0), &cursor, check_granted, NULL))
        continue;
    const char *fault = cache_verify();
    if (fault)
        check_failed(fault, __FILE__, __LINE__);
    admin_stop();
    cache_close();
    auth_stop();
}

static void connect_client(struct client *client) {
    client->arrived.len = 0;
    session_init(&client->session, cache_context(0), &reply, &batches, CLIENT_ID, client->waker,
                 client->protocol);
}

/* Reads every byte, as a socket would. */
static void send_reply(void) {
    struct buf sent = {0};
    size_t size = reply_size(&reply);
    reply_flatten(&reply, cache_context(0), &sent);
    CHECK(sent.len == size);
    buf_free(&sent);
    reply_clear(&reply, cache_context(0));
}

/* Until somebody has logged in, nothing may reach the cache. */
static void check_gate(void) {
    if (!auth_required())
        return;
    const struct stats *own = cache_stats(cache_context(0));
    if (own->counters[COUNTER_auth_cmds] == own->counters[COUNTER_auth_errors])
        CHECK(own->counters[COUNTER_total_items] + own->counters[COUNTER_get_misses] +
                  own->counters[COUNTER_delete_misses] + own->counters[COUNTER_cmd_flush] ==
              0);
}

/* Every other turn has little room, so that requests are suspended and resumed. */
static enum wait_reason take_turn(struct client *client, bool short_of_room) {
    struct session *session = &client->session;
    char *copy = fuzz_exact_copy(buf_str(&client->arrived));
    struct str input = {copy, client->arrived.len};
    cache_begin(session->ctx, &session->client);
    enum wait_reason reason = session_run(session, &input, short_of_room ? 100 : SIZE_MAX);
    CHECK(input.len <= client->arrived.len && input.at + input.len == copy + client->arrived.len);
    if (reason == WAIT_INPUT && session->missing.length > 0) {
        struct missing_value value = session->missing;
        /* Waiting for bytes that are already there would hang the connection. */
        CHECK(value.offset <= input.len && value.offset + value.length > input.len);
        if (value.length > UPLOAD_BYTES_MIN)
            session_begin_upload(session, input, short_of_room);
    }
    buf_consume(&client->arrived, client->arrived.len - input.len);
    if (upload_missing(&session->upload) > 0)
        client->arrived.len -= session->upload.filled;
    free(copy);
    send_reply();
    check_gate();
    return reason;
}

/* Moves the start of `bytes` to an upload that is under way. */
static void fill_upload(struct upload *upload, struct str *bytes) {
    while (upload_missing(upload) > 0 && bytes->len > 0) {
        struct iovec segment = {0};
        if (upload_is_out_of_room(upload))
            CHECK(buf_resize(&upload->buffer, upload->length));
        CHECK(upload_segments(upload, &segment, 1) == 1);
        size_t count = MIN(segment.iov_len, bytes->len);
        memcpy(segment.iov_base, bytes->at, count);
        upload_advance(upload, count);
        *bytes = str_skip(*bytes, count);
    }
}

static void arrive(struct client *client, struct str bytes) {
    fill_upload(&client->session.upload, &bytes);
    if (upload_missing(&client->session.upload) > 0)
        return;
    buf_put(&client->arrived, bytes);
    enum wait_reason reason = WAIT_TURN;
    for (int turn = 0; turn < TURNS_MAX && (reason == WAIT_TURN || reason == WAIT_BUFFER); turn++)
        reason = take_turn(client, client->turns++ % 2);
    if (client->session.closing) {
        session_end(&client->session);
        connect_client(client);
    }
}

static void deliver(struct client *client) {
    struct str rest = buf_str(&client->written);
    while (client->read_size > 0 && rest.len > client->read_size &&
           client->small_reads++ < SMALL_READS_MAX) {
        arrive(client, (struct str){rest.at, client->read_size});
        rest = str_skip(rest, client->read_size);
    }
    arrive(client, rest);
    client->written.len = 0;
}

static void repeat_last_byte(struct client *client, size_t count) {
    struct buf *written = &client->written;
    count = MIN(count, REPEATED_BYTES_MAX - client->repeated);
    char *room = written->len > 0 ? buf_reserve(written, count) : NULL;
    if (room) {
        memset(room, room[-1], count);
        written->len += count;
        client->repeated += count;
    }
}

static void act(struct client *client, enum action action, uint8_t amount) {
    uint64_t cubed = (uint64_t)amount * amount * amount;
    if (action == REPEAT) {
        repeat_last_byte(client, cubed / 16);
        return;
    }
    deliver(client);
    if (action == ADVANCE) {
        test_clock_advance(cubed * amount);
        for (int step = 0; step < UPKEEP_STEPS_MAX && cache_upkeep(cache_context(0));)
            step++;
    } else if (action == STEP_WALL) {
        int64_t root = amount > INT8_MAX ? amount - 256 : amount;
        test_clock_step_wall(root * root * root * 1000);
    } else if (action == RECONNECT) {
        session_end(&client->session);
        connect_client(client);
    }
}

static void converse(struct str input, enum protocol_choice protocol) {
    if (input.len < 2)
        return;
    /* The monotonic clock only grows, but every input sees the same date. */
    test_clock_step_wall(INT64_C(1800000000000) - clock_wall_us() / 1000);
    start_daemon((uint8_t)input.at[0]);
    struct client client = {.waker = &(struct waker){ignore_wake},
                            .protocol = protocol,
                            .read_size = (uint8_t)input.at[1]};
    connect_client(&client);
    input = str_skip(input, 2);
    for (const char *escape; (escape = memmem(input.at, input.len, ESCAPE.at, ESCAPE.len));) {
        size_t before = (size_t)(escape - input.at);
        if (input.len < before + ESCAPE.len + 2)
            break;
        buf_put(&client.written, (struct str){input.at, before});
        act(&client, (uint8_t)escape[ESCAPE.len] % ACTIONS, (uint8_t)escape[ESCAPE.len + 1]);
        input = str_skip(input, before + ESCAPE.len + 2);
    }
    buf_put(&client.written, input);
    deliver(&client);
    session_end(&client.session);
    buf_free(&client.written);
    buf_free(&client.arrived);
    stop_daemon();
}

void fuzz_text(struct str input) {
    converse(input, PROTOCOL_ASCII);
}

void fuzz_binary(struct str input) {
    converse(input, PROTOCOL_BINARY);
}

/* The input is one datagram, sent to a cache in which "k" needs a hundred to answer. */
void fuzz_udp(struct str input) {
    static const char value[100 * DATAGRAM_PAYLOAD_MAX];
    struct frame frame;
    if (!datagram_take_frame(&input, &frame))
        return;
    start_daemon(0);
    struct cache_key key = cache_key(STR("k"));
    struct store_req store = {.key = &key, .value = {value, sizeof value}, .mode = STORE_SET};
    CHECK(cache_store(cache_context(0), &store, &(struct cache_result){0}) == CACHE_OK);

    struct client client = {.protocol = PROTOCOL_AUTO};
    struct buf out = {0};
    connect_client(&client);
    datagram_answer(&client.session, frame, input, &out);
    CHECK(out.len <= DATAGRAM_REPLY_MAX + DATAGRAM_PAYLOAD_MAX && reply_size(&reply) == 0);
    if (out.len > 0) {
        struct frame last = datagram_reply_frame(frame, out.len - 1, out.len);
        CHECK(be16toh(last.sequence) + 1 == be16toh(last.count));
    }
    buf_free(&out);
    stop_daemon();
}

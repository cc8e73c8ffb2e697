/* replay: plays a trace against a server, checks every value, and reports what was missed. */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "bench/data.h"
#include "bench/link.h"
#include "bench/lru.h"
#include "bench/options.h"
#include "bench/records.h"

static const char summary[] =
    "Plays the trace on standard input against a server on loopback, and prints JSON.\n"
    "A line is KEY_ID KEY_SIZE VALUE_SIZE [ACTION [TTL]]. The actions are\n"
    "  fetch  get, and set on a miss (the default)\n"
    "  get    get alone\n"
    "  set    set alone, which does not count as a request\n"
    "Keys shorter than 8 bytes are lengthened. A value over 1,000,000 bytes is always a miss.";

/* Requests go out a window at a time: one multiget, then the sets that follow from it. */
enum { WINDOW = 64, LARGEST_STORED = 1000000 };

enum action { FETCH, GET, SET };
static const char *const action_names[] = {"fetch", "get", "set"};

struct request {
    uint64_t id, key_size, value_size, ttl;
    enum action action;
    bool hit;
};

struct player {
    struct link link;
    struct buf out;
    struct request window[WINDOW];
    size_t waiting;
    uint64_t requests, misses, bytes, missed_bytes, failed_stores;
    struct lru lru; /* unused if its limit is 0 */
    struct band {
        uint64_t requests, misses, lru_misses;
    } bands[SIZE_BANDS];
};

static const char *values_path;

static struct str request_value(const struct request *request) {
    return values_path ? record_of(request->id) : noise_of(request->id, request->value_size);
}

static void put_request_key(struct buf *out, const struct request *request) {
    put_key(out, value_of(0, MAX(request->key_size, KEY_DIGITS) - KEY_DIGITS), request->id);
}

static bool has_key(const struct request *request, struct str key) {
    static struct buf own;
    own.len = 0;
    put_request_key(&own, request);
    return str_eq(buf_str(&own), key);
}

/* Takes the value that `line` announces. Values come in the order asked, so its request is `next`
 * or a later one; returns the request after that. */
static struct request *take_value(struct player *player, struct str line, struct request *next) {
    struct str rest = line;
    bool is_value = str_eq(str_token(&rest), STR("VALUE"));
    struct str key = str_token(&rest);
    const struct request *end = player->window + player->waiting;
    while (next < end && (next->action == SET || !has_key(next, key)))
        next++;
    uint64_t size;
    if (!is_value || next == end || !str_eq(str_token(&rest), STR("0")) ||
        !str_to_u64(str_token(&rest), &size) || size != next->value_size)
        wrong_reply(line);

    struct str block = link_take(&player->link, size + 2);
    if (!str_starts_with(block, request_value(next)))
        wrong_reply(block);
    next->hit = true;
    return next + 1;
}

/* The closing key is never stored. It makes a window of nothing but sets a valid request too. */
static void get_window(struct player *player) {
    buf_put(&player->out, STR("get "));
    for (size_t i = 0; i < player->waiting; i++) {
        if (player->window[i].action != SET) {
            put_request_key(&player->out, &player->window[i]);
            buf_put(&player->out, STR(" "));
        }
    }
    buf_put(&player->out, STR("-\r\n"));
    link_send(&player->link, &player->out);

    struct request *next = player->window;
    for (struct str line; !str_eq(line = link_line(&player->link), STR("END"));) {
        if (str_starts_with(line, STR("SERVER_ERROR")))
            player->failed_stores++;
        else if (!str_eq(line, STR("STORED")))
            next = take_value(player, line, next);
    }
}

static void put_set(struct buf *out, const struct request *request) {
    buf_put(out, STR("set "));
    put_request_key(out, request);
    buf_put(out, STR(" 0 "));
    buf_put_u64(out, request->ttl);
    buf_put(out, STR(" "));
    buf_put_u64(out, request->value_size);
    buf_put(out, STR("\r\n"));
    buf_put(out, request_value(request));
    buf_put(out, STR("\r\n"));
}

/* Leaves the sets in `out`, to go with the next window's get. */
static void play_window(struct player *player) {
    get_window(player);
    for (size_t i = 0; i < player->waiting; i++) {
        const struct request *request = &player->window[i];
        if (request->hit)
            continue;
        if (request->action != SET) {
            player->misses++;
            player->bands[size_band(request->value_size)].misses++;
            player->missed_bytes += request->value_size;
        }
        if (request->action != GET && request->value_size <= LARGEST_STORED)
            put_set(&player->out, request);
    }
    player->waiting = 0;
}

/* The LRU takes every action for a fetch, and knows no TTL. */
static void play_on_lru(struct player *player, const struct request *request) {
    size_t bytes = MAX(request->key_size, KEY_DIGITS) + request->value_size;
    bool hit = request->value_size <= LARGEST_STORED && lru_fetch(&player->lru, request->id, bytes);
    player->bands[size_band(request->value_size)].lru_misses += !hit && request->action != SET;
}

static void submit(struct player *player, struct request request) {
    if (values_path)
        request.value_size = record_of(request.id).len;
    if (player->lru.limit > 0)
        play_on_lru(player, &request);
    if (request.action != SET) {
        player->requests++;
        player->bytes += request.value_size;
        player->bands[size_band(request.value_size)].requests++;
        /* One at a time, a key that an earlier request of the window stores would be a hit. */
        for (size_t i = 0; i < player->waiting && request.value_size <= LARGEST_STORED; i++)
            if (player->window[i].id == request.id && player->window[i].action != GET)
                return;
    }
    player->window[player->waiting++] = request;
    if (player->waiting == WINDOW)
        play_window(player);
}

static bool parse_request(struct str line, struct request *request) {
    if (!str_to_u64(str_token(&line), &request->id) ||
        !str_to_u64(str_token(&line), &request->key_size) || request->key_size > LONGEST_KEY ||
        !str_to_u64(str_token(&line), &request->value_size))
        return false;
    struct str action = str_token(&line);
    while (action.len > 0 && !str_is(action, action_names[request->action]))
        if (++request->action == COUNT_OF(action_names))
            return false;
    struct str ttl = str_token(&line);
    return (ttl.len == 0 || str_to_u64(ttl, &request->ttl)) && str_token(&line).len == 0;
}

/* Returns false at the end of the trace. */
static bool read_request(struct request *request) {
    static char *text;
    static size_t room, line_number;
    while (getline(&text, &room, stdin) >= 0) {
        for (char *tab = text; (tab = strchr(tab, '\t'));)
            *tab = ' ';
        struct str line = str_of(text);
        if (++line_number == 1 && str_starts_with(line, BYTE_ORDER_MARK))
            line = str_skip(line, 3);
        line = str_trim(line);
        if (line.len == 0)
            continue;
        *request = (struct request){0};
        if (!parse_request(line, request))
            errx(1, "line %zu is not KEY_ID KEY_SIZE VALUE_SIZE [ACTION [TTL]]", line_number);
        return true;
    }
    if (ferror(stdin))
        err(1, "cannot read the trace");
    return false;
}

static void sleep_until(double due) {
    double early = due - seconds_on(CLOCK_MONOTONIC);
    if (early > 0.001)
        usleep((useconds_t)(MIN(early, 0.999) * 1e6));
}

static void print_bands(const struct player *player) {
    for (unsigned i = 0; i < SIZE_BANDS; i++) {
        const struct band *band = &player->bands[i];
        printf("\"requests_%u\": %zu, \"misses_%u\": %zu, \"lru_misses_%u\": %zu, ", i,
               (size_t)band->requests, i, (size_t)band->misses, i, (size_t)band->lru_misses);
    }
}

int main(int argc, char **argv) {
    struct endpoint server = {.port = 11211};
    size_t copies = 1, rate = 0, lru_mb = 0;
    const struct bench_option options[] = {
        {"port", "the server's port", .count = &server.port},
        {"copies", "interleaved copies of the trace, each with its own keys", .count = &copies},
        {"rate", "most lines a second, for a trace with TTLs", .count = &rate},
        {"values", "a file of values to use, whatever sizes the trace gives", .text = &values_path},
        {"lru", "megabytes of a plain LRU to compare with, by size of value", .count = &lru_mb},
        {0},
    };
    options_parse(argc, argv, summary, options);
    if (copies == 0)
        errx(2, "--copies must be at least 1");
    data_init();
    if (values_path)
        records_load(values_path);

    static struct player player;
    player.lru.limit = (double)(lru_mb * MB);
    player.link = link_open(&server);
    double start = seconds_on(CLOCK_MONOTONIC);
    struct request request;
    for (size_t played = 0; read_request(&request); played++) {
        if (request.id >= UINT32_MAX / copies)
            errx(1, "key ids times copies must fit in 32 bits");
        if (rate > 0)
            sleep_until(start + (double)played / (double)rate);
        request.id *= copies;
        for (size_t copy = 0; copy < copies; copy++, request.id++)
            submit(&player, request);
    }
    play_window(&player);
    get_window(&player); /* sends the last sets and waits for their replies */

    printf("{");
    if (lru_mb > 0)
        print_bands(&player);
    printf("\"requests\": %zu, \"miss_ratio\": %.5f, \"byte_miss_ratio\": %.5f, "
           "\"failed_stores\": %zu, \"seconds\": %.3f}\n",
           (size_t)player.requests, (double)player.misses / (double)MAX(player.requests, 1),
           (double)player.missed_bytes / (double)MAX(player.bytes, 1), (size_t)player.failed_stores,
           seconds_on(CLOCK_MONOTONIC) - start);
    return 0;
}

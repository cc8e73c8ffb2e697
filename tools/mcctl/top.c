/* top.c: the top command. Once a second it samples every server and redraws the screen. */
#include <langinfo.h>
#include <locale.h>
#include <math.h>
#include <ncurses.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/encode.h"
#include "tools/mcctl/console.h"
#include "tools/mcctl/options.h"
#include "tools/mcctl/query.h"

#define SAMPLE_SECONDS 1.0
#define HISTORY 256
#define HOT_KEYS 20
#define LEVELS 8 /* heights that a column of a graph can have */
#define GRAPH_COLUMN 22
#define FIGURE_WIDTH 9

enum figure { REQUESTS, HIT_RATIO, MEMORY, EVICTIONS, ITEMS, CONNECTIONS, FIGURES };
#define GRAPHS (EVICTIONS + 1)

static const struct {
    const char *label;
    const char *heading;
    enum unit { COUNT, PERCENT, BYTES } unit;
} figure_info[FIGURES] = {
    [REQUESTS] = {"requests/s", "REQ/S", COUNT}, [HIT_RATIO] = {"hit ratio", "HITS", PERCENT},
    [MEMORY] = {"memory", "MEMORY", BYTES},      [EVICTIONS] = {"evictions/s", "EVICT/S", COUNT},
    [ITEMS] = {"items", "ITEMS", COUNT},         [CONNECTIONS] = {"connections", "CONNS", COUNT},
};

/* Of a server or of the pool. */
struct sample {
    double figures[FIGURES];
    double hits;
    double lookups;
    double memory_limit;
};

struct member {
    struct wire wire;
    struct server_stats stats;
    double sampled_at; /* 0 while it is down */
    struct sample sample;
};

struct hot_key {
    char key[3 * MAX_KEY + 1]; /* escaped */
    double rate;
};

/* The pool's busiest keys by one measure, busiest first. */
struct ranking {
    const char *stat_prefix;
    const char *heading;
    enum unit unit;
    struct hot_key keys[HOT_KEYS];
    size_t count;
};

static struct member *members;
static struct sample history[HISTORY]; /* of the pool, newest first */
static size_t history_len;
static struct ranking rankings[] = {
    {.stat_prefix = "requests:", .heading = "HOT KEYS, REQUESTS/S", .unit = COUNT},
    {.stat_prefix = "bytes:", .heading = "HOT KEYS, BYTES/S", .unit = BYTES},
};

static uint64_t request_count(const struct server_stats *stats) {
    return stats->cmd_get + stats->cmd_set + stats->cmd_touch + stats->delete_hits +
           stats->delete_misses + stats->incr_hits + stats->incr_misses + stats->decr_hits +
           stats->decr_misses;
}

/* A counter goes back after `stats reset`. */
static double growth(uint64_t before, uint64_t after) {
    return after > before ? (double)(after - before) : 0;
}

static double hit_ratio(const struct sample *sample) {
    return sample->lookups > 0 ? sample->hits / sample->lookups : NAN;
}

static void rank(struct ranking *ranking, struct str encoded_key, double rate) {
    size_t place = ranking->count;
    while (place > 0 && ranking->keys[place - 1].rate < rate)
        place--;
    char key[MAX_KEY];
    ssize_t length = percent_decode(encoded_key, key, sizeof(key));
    if (place == HOT_KEYS || length <= 0)
        return;
    ranking->count = MIN(ranking->count + 1, HOT_KEYS);
    struct hot_key *slot = &ranking->keys[place];
    memmove(slot + 1, slot, (ranking->count - 1 - place) * sizeof(*slot));

    struct buf escaped = {0};
    percent_escape(&escaped, (struct str){key, (size_t)length});
    snprintf(slot->key, sizeof(slot->key), "%.*s", (int)escaped.len, buf_str(&escaped).at);
    slot->rate = rate;
    buf_free(&escaped);
}

static void sample_hot_keys(struct wire *wire) {
    stats_request(wire, "hotkeys");
    for (struct str name, value; stats_next(wire, &name, &value);) {
        struct str key = str_token(&value);
        double rate = strtod(printable(value), NULL);
        for (size_t i = 0; i < COUNT_OF(rankings); i++)
            if (str_starts_with(name, str_of(rankings[i].stat_prefix)))
                rank(&rankings[i], key, rate);
    }
}

static void sample_member(struct member *member) {
    struct wire *wire = &member->wire;
    if (wire_failed(wire)) {
        const struct server *server = wire->server;
        wire_close(wire);
        wire_open(wire, server, WIRE_MAY_FAIL);
    }
    struct server_stats now = query_stats(wire);
    struct server_stats then = member->sampled_at > 0 ? member->stats : now;
    double seconds = seconds_now() - member->sampled_at;
    struct sample *sample = &member->sample;
    sample->hits = growth(then.get_hits, now.get_hits);
    sample->lookups = sample->hits + growth(then.get_misses, now.get_misses);
    sample->memory_limit = (double)now.limit_maxbytes;
    sample->figures[REQUESTS] = growth(request_count(&then), request_count(&now)) / seconds;
    sample->figures[HIT_RATIO] = hit_ratio(sample);
    sample->figures[MEMORY] = (double)now.bytes;
    sample->figures[EVICTIONS] = growth(then.evictions, now.evictions) / seconds;
    sample->figures[ITEMS] = (double)now.curr_items;
    sample->figures[CONNECTIONS] = (double)now.curr_connections;
    member->stats = now;
    member->sampled_at = wire_failed(wire) ? 0 : seconds_now();
    if (now.is_quickslab)
        sample_hot_keys(wire);
}

static void sample_pool(void) {
    struct sample pool = {0};
    for (size_t i = 0; i < COUNT_OF(rankings); i++)
        rankings[i].count = 0;
    for (struct member *member = members; member < members + options.servers.count; member++) {
        sample_member(member);
        for (int figure = 0; figure < FIGURES; figure++)
            pool.figures[figure] += member->sample.figures[figure];
        pool.hits += member->sample.hits;
        pool.lookups += member->sample.lookups;
        pool.memory_limit += member->sample.memory_limit;
    }
    pool.figures[HIT_RATIO] = hit_ratio(&pool);
    history_len = MIN(history_len + 1, HISTORY);
    memmove(history + 1, history, (history_len - 1) * sizeof(*history));
    history[0] = pool;
}

/* Valid until the next call. */
static const char *format_figure(double value, enum unit unit) {
    static const char *const prefixes[] = {"", "k", "M", "G", "T"};
    static char text[32];
    if (isnan(value))
        return "-";
    double base = unit == BYTES ? 1024 : 1000;
    size_t power = 0;
    for (; value >= 1000 && power + 1 < COUNT_OF(prefixes); power++)
        value /= base;
    if (unit == PERCENT)
        snprintf(text, sizeof(text), "%.1f%%", value * 100);
    else
        snprintf(text, sizeof(text), "%.*f%s%s", power > 0, value, prefixes[power],
                 unit == BYTES ? "B" : "");
    return text;
}

/* Draws ASCII text, cut off at the edges of the screen. */
PRINTF_LIKE(3) static void draw(int row, int column, const char *format, ...) {
    char text[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    if (column < COLS)
        mvaddnstr(row, column, text, COLS - column);
}

static void highlight(int row) {
    mvchgat(row, 0, -1, A_REVERSE, 0, NULL);
}

/* The value that fills a graph to the top. */
static double full_scale(enum figure figure, size_t samples) {
    double scale = figure == MEMORY ? history[0].memory_limit : 1;
    for (size_t age = 0; age < samples; age++)
        scale = fmax(scale, history[age].figures[figure]);
    return scale;
}

static void draw_graph(int row, enum figure figure) {
    static const char *const blocks[LEVELS] = {"▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
    static const char *const plain[LEVELS] = {"_", ".", ",", "-", "=", "+", "*", "#"};
    const char *const *levels = strcmp(nl_langinfo(CODESET), "UTF-8") == 0 ? blocks : plain;
    enum unit unit = figure_info[figure].unit;
    int width = CLAMP(COLS - GRAPH_COLUMN - FIGURE_WIDTH - 4, 0, HISTORY);
    size_t samples = MIN(history_len, (size_t)width);
    double scale = full_scale(figure, samples);

    draw(row, 0, "%-12s%*s", figure_info[figure].label, FIGURE_WIDTH - 1,
         format_figure(history[0].figures[figure], unit));
    draw(row, GRAPH_COLUMN + width + 1, "of %s", format_figure(scale, unit));
    attron(COLOR_PAIR(figure + 1));
    for (size_t age = 0; age < samples; age++) {
        double value = history[age].figures[figure];
        if (!isnan(value))
            mvaddstr(row, GRAPH_COLUMN + width - 1 - (int)age,
                     levels[lround(value / fmax(scale, 1) * (LEVELS - 1))]);
    }
    attroff(COLOR_PAIR(figure + 1));
}

/* Returns the first row below the table. */
static int draw_members(int row) {
    int left = (int)strlen("SERVER");
    for (size_t i = 0; i < options.servers.count; i++)
        left = MAX(left, (int)strlen(options.servers.at[i].name));
    draw(row, 0, "SERVER");
    for (int figure = 0; figure < FIGURES; figure++)
        draw(row, left + figure * FIGURE_WIDTH, "%*s", FIGURE_WIDTH, figure_info[figure].heading);
    highlight(row++);

    for (struct member *member = members; member < members + options.servers.count; member++) {
        draw(row, 0, "%s", member->wire.server->name);
        if (wire_failed(&member->wire))
            draw(row, left + 2, "down: %s", member->wire.problem);
        for (int figure = 0; figure < FIGURES && !wire_failed(&member->wire); figure++)
            draw(row, left + figure * FIGURE_WIDTH, "%*s", FIGURE_WIDTH,
                 format_figure(member->sample.figures[figure], figure_info[figure].unit));
        row++;
    }
    return row;
}

static void draw_hot_keys(int row) {
    int width = COLS / (int)COUNT_OF(rankings);
    for (int side = 0; side < (int)COUNT_OF(rankings); side++) {
        const struct ranking *ranking = &rankings[side];
        draw(row, side * width, "%s", ranking->heading);
        for (int i = 0; i < (int)ranking->count; i++)
            draw(row + 1 + i, side * width, "%7s  %.*s",
                 format_figure(ranking->keys[i].rate, ranking->unit), MAX(width - 10, 0),
                 ranking->keys[i].key);
    }
    highlight(row);
    if (rankings[0].count == 0)
        draw(row + 1, 0, "None. They come from quickslab servers that run without -X.");
}

static void draw_screen(void) {
    erase();
    draw(0, 0, "mcctl top: %zu server%s, %s items. Press q to quit.", options.servers.count,
         options.servers.count == 1 ? "" : "s", format_figure(history[0].figures[ITEMS], COUNT));
    for (int figure = 0; figure < GRAPHS; figure++)
        draw_graph(2 + figure, figure);
    draw_hot_keys(draw_members(2 + GRAPHS + 1) + 1);
    refresh();
}

static void start_screen(void) {
    static const short colours[GRAPHS] = {COLOR_CYAN, COLOR_GREEN, COLOR_YELLOW, COLOR_RED};
    setlocale(LC_CTYPE, "");
    initscr();
    cbreak();
    noecho();
    curs_set(0);
    start_color();
    use_default_colors();
    for (int figure = 0; figure < GRAPHS; figure++)
        init_pair((short)(figure + 1), colours[figure], -1);
}

int run_top(void) {
    /* A server that is down at the start is probably a mistake in the list. Later it is news. */
    members = allocated(calloc(options.servers.count, sizeof(*members)));
    for (size_t i = 0; i < options.servers.count; i++) {
        wire_open(&members[i].wire, &options.servers.at[i], WIRE_MUST_WORK);
        members[i].wire.mode = WIRE_MAY_FAIL;
    }
    if (!isatty(STDIN_FILENO) || !isatty(STDOUT_FILENO))
        die("top needs a terminal");

    start_screen();
    double sample_at = 0;
    do {
        if (seconds_now() >= sample_at) {
            sample_pool();
            sample_at = seconds_now() + SAMPLE_SECONDS;
        }
        draw_screen();
        timeout((int)ceil(fmax(sample_at - seconds_now(), 0) * 1000));
    } while (getch() != 'q' && isatty(STDIN_FILENO));
    endwin();
    return EXIT_SUCCESS;
}

/* top.c: the top command. Once a second it reads every server, and redraws the screen or writes a
 * line of JSON. */
#include <langinfo.h>
#include <locale.h>
#include <math.h>
#include <ncurses.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

#include "tools/mcctl/json.h"
#include "tools/mcctl/options.h"
#include "tools/mcctl/vitals.h"

#define READING_SECONDS 1.0
#define HISTORY 256
#define LEVELS 8 /* heights that a column of a graph can have */
#define LABEL_WIDTH 12
#define GRAPH_COLUMN 22
#define FIGURE_WIDTH 9

struct display {
    enum vital vital;
    enum unit unit;
    const char *label;
};

static const struct display graphs[] = {
    {VITAL_requests_per_second, UNIT_COUNT, "requests/s"},
    {VITAL_hit_ratio, UNIT_PERCENT, "hit ratio"},
    {VITAL_memory_bytes, UNIT_BYTES, "memory"},
    {VITAL_evictions_per_second, UNIT_COUNT, "evictions/s"},
};

static const struct display table_columns[] = {
    {VITAL_requests_per_second, UNIT_COUNT, "REQ/S"},
    {VITAL_hit_ratio, UNIT_PERCENT, "HITS"},
    {VITAL_memory_bytes, UNIT_BYTES, "MEMORY"},
    {VITAL_evictions_per_second, UNIT_COUNT, "EVICT/S"},
    {VITAL_items, UNIT_COUNT, "ITEMS"},
    {VITAL_connections, UNIT_COUNT, "CONNS"},
    {VITAL_latency_p99_us, UNIT_MICROSECONDS, "P99"},
    {VITAL_compressed_bytes_saved, UNIT_BYTES, "SAVED"},
    {VITAL_flash_bytes, UNIT_BYTES, "FLASH"},
};

static struct pool pool;
static struct reading latest;          /* of the pool */
static struct vitals history[HISTORY]; /* of the pool, newest first */
static size_t history_len;

static void take_reading(void) {
    latest = vitals_read(&pool);
    history_len = MIN(history_len + 1, HISTORY);
    memmove(history + 1, history, (history_len - 1) * sizeof(*history));
    history[0] = latest.vitals;
}

#define LATEST(name) latest.vitals.of[VITAL_##name]
#define SHOWN(name, unit) format_figure(LATEST(name), UNIT_##unit).text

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
static double full_scale(enum vital vital, size_t readings) {
    double scale = vital == VITAL_memory_bytes ? LATEST(memory_limit_bytes) : 1;
    for (size_t age = 0; age < readings; age++)
        scale = fmax(scale, history[age].of[vital]);
    return scale;
}

static void draw_graph(int row, int index) {
    static const char *const blocks[LEVELS] = {"▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
    static const char *const plain[LEVELS] = {"_", ".", ",", "-", "=", "+", "*", "#"};
    const char *const *levels = strcmp(nl_langinfo(CODESET), "UTF-8") == 0 ? blocks : plain;
    const struct display *graph = &graphs[index];
    int width = CLAMP(COLS - GRAPH_COLUMN - FIGURE_WIDTH - 4, 0, HISTORY);
    size_t readings = MIN(history_len, (size_t)width);
    double scale = full_scale(graph->vital, readings);

    draw(row, 0, "%-*s%*s", LABEL_WIDTH, graph->label, FIGURE_WIDTH - 1,
         format_figure(latest.vitals.of[graph->vital], graph->unit).text);
    draw(row, GRAPH_COLUMN + width + 1, "of %s", format_figure(scale, graph->unit).text);
    attron(COLOR_PAIR(index + 1));
    for (size_t age = 0; age < readings; age++) {
        double value = history[age].of[graph->vital];
        if (value >= 0) /* and so not NAN */
            mvaddstr(row, GRAPH_COLUMN + width - 1 - (int)age,
                     levels[lround(value / fmax(scale, 1) * (LEVELS - 1))]);
    }
    attroff(COLOR_PAIR(index + 1));
}

/* Each function from here on takes the row to start at, and returns the first that it left free. */

/* A line for each of the features that some server reports. */
static int draw_features(int row) {
    if (!isnan(LATEST(latency_p50_us)))
        draw(row++, 0, "%-*s p50 %s, p99 %s, p99.9 %s%s; %s slow/s", LABEL_WIDTH, "latency",
             SHOWN(latency_p50_us, MICROSECONDS), SHOWN(latency_p99_us, MICROSECONDS),
             SHOWN(latency_p999_us, MICROSECONDS), options.servers.count > 1 ? " at worst" : "",
             SHOWN(slow_commands_per_second, COUNT));
    if (!isnan(LATEST(compressed_items)))
        draw(row++, 0, "%-*s %s items, %s saved; %.1fs spent, now %s of a core", LABEL_WIDTH,
             "compression", SHOWN(compressed_items, COUNT), SHOWN(compressed_bytes_saved, BYTES),
             LATEST(compression_seconds), SHOWN(compression_cores, PERCENT));
    if (!isnan(LATEST(flash_limit_bytes)))
        draw(row++, 0, "%-*s %s items, %s of %s; %s reads/s, %s/s written", LABEL_WIDTH, "flash",
             SHOWN(flash_items, COUNT), SHOWN(flash_bytes, BYTES), SHOWN(flash_limit_bytes, BYTES),
             SHOWN(flash_reads_per_second, COUNT), SHOWN(flash_written_bytes_per_second, BYTES));
    return row;
}

static void draw_member(int row, const struct member *member, int left, int columns_shown) {
    const struct reading *reading = member->result;
    draw(row, 0, "%s", member->wire.server->name);
    if (wire_failed(&member->wire)) {
        draw(row, left + 2, "down: %s", member->wire.problem);
        return;
    }
    for (int i = 0; i < columns_shown; i++)
        draw(row, left + i * FIGURE_WIDTH, "%*s", FIGURE_WIDTH,
             format_figure(reading->vitals.of[table_columns[i].vital], table_columns[i].unit).text);
}

/* Servers that are down come first, since a long list runs off the screen. */
static int draw_members(int row) {
    int left = pool_name_width(&pool);
    int columns_shown = MIN((COLS - left) / FIGURE_WIDTH, (int)COUNT_OF(table_columns));
    draw(row, 0, "SERVER");
    for (int i = 0; i < columns_shown; i++)
        draw(row, left + i * FIGURE_WIDTH, "%*s", FIGURE_WIDTH, table_columns[i].label);
    highlight(row++);
    for (int is_up = 0; is_up <= 1; is_up++)
        for (const struct member *member = pool.members; member < pool.end; member++)
            if (wire_failed(&member->wire) != is_up)
                draw_member(row++, member, left, columns_shown);
    return row;
}

static void draw_hot_keys(int row) {
    static const char *const headings[] = {"HOT KEYS, REQUESTS/S", "HOT KEYS, BYTES/S"};
    int width = COLS / MEASURES;
    for (int measure = 0; measure < MEASURES; measure++) {
        const struct ranking *ranking = &latest.rankings[measure];
        draw(row, measure * width, "%s", headings[measure]);
        for (int i = 0; i < (int)ranking->count; i++) {
            const struct hot_key *hot = &ranking->keys[i];
            draw(row + 1 + i, measure * width, "%7s  %.*s",
                 format_figure(hot->rate, measure == BY_BYTES ? UNIT_BYTES : UNIT_COUNT).text,
                 MAX(width - 10, 0), escaped((struct str){hot->key, hot->key_len}));
        }
    }
    highlight(row);
    if (latest.rankings[BY_REQUESTS].count == 0)
        draw(row + 1, 0, "None. They come from quickslab servers that run without -X.");
}

static void draw_screen(void) {
    erase();
    draw(0, 0, "mcctl top: %zu server%s, %s items. Press q to quit.", options.servers.count,
         options.servers.count == 1 ? "" : "s", SHOWN(items, COUNT));
    int row = 2;
    for (int i = 0; i < (int)COUNT_OF(graphs); i++)
        draw_graph(row++, i);
    row = draw_features(row);
    row = draw_members(row + 1);
    draw_hot_keys(row + 1);
    refresh();
}

static void start_screen(void) {
    static const short colours[COUNT_OF(graphs)] = {COLOR_CYAN, COLOR_GREEN, COLOR_YELLOW,
                                                    COLOR_RED};
    setlocale(LC_CTYPE, "");
    initscr();
    cbreak();
    noecho();
    curs_set(0);
    start_color();
    use_default_colors();
    for (int i = 0; i < (int)COUNT_OF(graphs); i++)
        init_pair((short)(i + 1), colours[i], -1);
}

static void run_on_screen(void) {
    start_screen();
    double read_at = seconds_now() + READING_SECONDS;
    do {
        if (seconds_now() >= read_at) {
            take_reading();
            read_at = seconds_now() + READING_SECONDS;
        }
        draw_screen();
        timeout((int)ceil(fmax(read_at - seconds_now(), 0) * 1000));
    } while (getch() != 'q' && isatty(STDIN_FILENO));
    endwin();
}

static void run_as_json(void) {
    do {
        poll(NULL, 0, (int)(READING_SECONDS * 1000));
        take_reading();
        json_open_object(NULL);
        vitals_write_json(&latest);
        pool_write_json(&pool, vitals_write_json);
        json_close();
        check_output();
    } while (!options.once);
}

int run_top(void) {
    if (options.once && !options.json)
        die("top takes --once only with --json");
    pool = vitals_new_pool(&options.servers);
    take_reading(); /* the one that the first rates start from */
    if (options.json) {
        run_as_json();
        return pool_close(&pool);
    }
    bool has_terminal = isatty(STDIN_FILENO) && isatty(STDOUT_FILENO);
    if (has_terminal)
        run_on_screen();
    pool_close(&pool); /* A server that is down is news on the screen, and no failure of top's. */
    if (!has_terminal)
        die("top needs a terminal, or --json");
    return EXIT_SUCCESS;
}

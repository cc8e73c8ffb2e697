#include "tools/mcctl/console.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/encode.h"
#include "tools/mcctl/options.h"

#define ERASE_LINE "\r\033[K"
#define REDRAW_SECONDS 0.1

static bool progress_is_shown;

void erase_progress(void) {
    if (progress_is_shown)
        fputs(ERASE_LINE, stderr);
    progress_is_shown = false;
}

static void print_line(FILE *stream, const char *prefix, const char *format, va_list arguments) {
    erase_progress();
    fputs(prefix, stream);
    vfprintf(stream, format, arguments);
    fputc('\n', stream);
    fflush(stream);
}

void die(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    print_line(stderr, "mcctl: ", format, arguments);
    va_end(arguments);
    exit(EXIT_FAILURE);
}

void warn_user(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    print_line(stderr, "mcctl: warning: ", format, arguments);
    va_end(arguments);
}

void note_user(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    print_line(stderr, "mcctl: ", format, arguments);
    va_end(arguments);
}

void tell_user(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    print_line(options.json ? stderr : stdout, "", format, arguments);
    va_end(arguments);
}

void check_output(void) {
    if (!ferror(stdout))
        return;
    /* errno may have changed since, so write again to learn the cause. */
    putchar('\n');
    fflush(stdout);
    if (errno == EPIPE)
        exit(EXIT_SUCCESS); /* The reader has seen enough, as with `| head`. */
    die("cannot write the output: %s", strerror(errno));
}

struct figure format_figure(double value, enum unit unit) {
    static const struct {
        double step;
        const char *suffixes[5];
    } scales[] = {
        [UNIT_COUNT] = {1000, {"", "k", "M", "G", "T"}},
        [UNIT_BYTES] = {1024, {"B", "kB", "MB", "GB", "TB"}},
        [UNIT_MICROSECONDS] = {1000, {"us", "ms", "s"}},
        [UNIT_PERCENT] = {1, {"%"}},
    };
    struct figure figure = {"-"};
    const char *const *suffixes = scales[unit].suffixes;
    size_t power = 0;
    for (; value >= 1000 && power + 1 < COUNT_OF(scales->suffixes) && suffixes[power + 1]; power++)
        value /= scales[unit].step;
    if (!isnan(value))
        snprintf(figure.text, sizeof(figure.text), "%.*f%s", power > 0 || unit == UNIT_PERCENT,
                 unit == UNIT_PERCENT ? value * 100 : value, suffixes[power]);
    return figure;
}

const char *escaped(struct str key) {
    static struct buf text;
    text.len = 0;
    percent_escape(&text, key);
    buf_put(&text, (struct str){"", 1});
    return allocated(text.failed ? NULL : text.data);
}

void print_bar(FILE *stream, double share, int width) {
    long filled = lround(share * width);
    for (int column = 0; column < width; column++)
        fputc(column < filled ? '#' : '.', stream);
}

void show_progress(const char *what, uint64_t done, uint64_t total) {
    static double drawn_at;
    if (seconds_now() - drawn_at < REDRAW_SECONDS)
        return;
    drawn_at = seconds_now();
    if (!isatty(STDERR_FILENO))
        return;

    double share = done < total ? (double)done / (double)total : 1;
    fprintf(stderr, ERASE_LINE "%s [", what);
    print_bar(stderr, share, 30);
    fprintf(stderr, "] %3.0f%%  %" PRIu64 " items", share * 100, done);
    progress_is_shown = true;
}

const char *printable(struct str text) {
    static _Thread_local char shown[120];
    size_t length = MIN(text.len, sizeof(shown) - 1);
    for (size_t i = 0; i < length; i++)
        shown[i] = isascii(text.at[i]) && isprint(text.at[i]) ? text.at[i] : '?';
    shown[length] = '\0';
    return shown;
}

#include "tools/mcctl/console.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"

#define ERASE_LINE "\r\033[K"
#define REDRAW_SECONDS 0.1

static bool progress_is_shown;

static void print_line(FILE *stream, const char *prefix, const char *format, va_list arguments) {
    if (progress_is_shown)
        fputs(ERASE_LINE, stderr);
    progress_is_shown = false;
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

void tell_user(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    print_line(stdout, "", format, arguments);
    va_end(arguments);
}

void put_bar(struct buf *out, double share, int width) {
    long filled = lround(share * width);
    for (int column = 0; column < width; column++)
        buf_put(out, column < filled ? STR("#") : STR("."));
}

void show_progress(const char *what, uint64_t done, uint64_t total) {
    static double drawn_at;
    if (seconds_now() - drawn_at < REDRAW_SECONDS)
        return;
    drawn_at = seconds_now();
    if (!isatty(STDERR_FILENO))
        return;

    double share = done < total ? (double)done / (double)total : 1;
    struct buf line = {0};
    buf_printf(&line, ERASE_LINE "%s [", what);
    put_bar(&line, share, 30);
    buf_printf(&line, "] %3.0f%%  %" PRIu64 " items", share * 100, done);
    fwrite(line.data, 1, line.len, stderr);
    buf_free(&line);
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

struct str next_typed_line(struct str *text) {
    *text = str_trim(str_starts_with(*text, BYTE_ORDER_MARK) ? str_skip(*text, BYTE_ORDER_MARK.len)
                                                             : *text);
    struct str line = {text->at, 0};
    while (line.len < text->len && line.at[line.len] != '\r' && line.at[line.len] != '\n')
        line.len++;
    *text = str_skip(*text, line.len);
    return str_trim(line);
}

bool has_control_byte(struct str text) {
    for (size_t i = 0; i < text.len; i++)
        if (iscntrl((unsigned char)text.at[i]))
            return true;
    return false;
}

void *allocated(void *pointer) {
    if (!pointer)
        die("out of memory");
    return pointer;
}

double seconds_now(void) {
    return (double)clock_ms() / 1000;
}

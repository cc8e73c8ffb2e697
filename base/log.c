#include "base/log.h"

#include <stdio.h>

#include "base/clock.h"
#include "base/encode.h"

#define LOGGED_BYTES_MAX 256
#define QUIET_MS 60000

static void write_line(struct str bytes, const char *format, va_list arguments) {
    struct buf line = {0};
    buf_put(&line, STR("memcached: "));
    buf_vprintf(&line, format, arguments);
    bytes.len = MIN(bytes.len, LOGGED_BYTES_MAX);
    while (bytes.len > 0) {
        buf_put(&line, STR(" "));
        percent_escape(&line, str_cut(&bytes, ' '));
    }
    buf_put(&line, STR("\n"));
    if (!line.failed)
        fwrite(line.data, 1, line.len, stderr);
    buf_free(&line);
}

void log_line(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    write_line(STR(""), format, arguments);
    va_end(arguments);
}

void log_bytes(struct str bytes, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    write_line(bytes, format, arguments);
    va_end(arguments);
}

bool log_allowed(struct log_limit *limit) {
    uint64_t now = clock_ms();
    uint64_t quiet_until = limit->quiet_until_ms;
    return now >= quiet_until &&
           atomic_compare_exchange_strong(&limit->quiet_until_ms, &quiet_until, now + QUIET_MS);
}

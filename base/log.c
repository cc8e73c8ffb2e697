#include "base/log.h"

#include <errno.h>
#include <pthread.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/encode.h"
#include "base/real_time.h"

#define LOGGED_BYTES_MAX 256
#define QUIET_MS 60000
#define QUEUED_BYTES_MAX MB
#define STOP_PATIENCE_NS 200000000

static struct {
    pthread_t thread;
    pthread_mutex_t lock; /* guards what follows, and is never held during a write */
    pthread_cond_t changed;
    struct buf queue;
    size_t lost; /* lines that the queue had no room for */
    bool running, stopping;
} writer = {.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};

static void write_all(struct str bytes) {
    while (bytes.len > 0) {
        ssize_t count = write(STDERR_FILENO, bytes.at, bytes.len);
        if (count < 0 && errno != EINTR)
            return;
        bytes = str_skip(bytes, (size_t)MAX(count, 0));
    }
}

static void *run_writer(void *context) {
    (void)context;
    pthread_mutex_lock(&writer.lock);
    while (writer.queue.len > 0 || writer.lost > 0 || !writer.stopping) {
        if (writer.queue.len == 0 && writer.lost == 0) {
            pthread_cond_wait(&writer.changed, &writer.lock);
            continue;
        }
        struct buf lines = writer.queue;
        size_t lost = writer.lost;
        writer.queue = (struct buf){0};
        writer.lost = 0;
        pthread_mutex_unlock(&writer.lock);
        if (lost > 0)
            buf_printf(&lines, "memcached: lost %zu lines, as the log was not read in time\n",
                       lost);
        write_all(buf_str(&lines));
        buf_free(&lines);
        pthread_mutex_lock(&writer.lock);
    }
    writer.running = writer.stopping = false;
    pthread_mutex_unlock(&writer.lock);
    return NULL;
}

bool log_start_writer(void) {
    pthread_mutex_lock(&writer.lock);
    int error = pthread_create(&writer.thread, NULL, run_writer, NULL);
    writer.running = error == 0;
    pthread_mutex_unlock(&writer.lock);
    if (error != 0)
        return log_failure("cannot start a thread: %s", strerror(error));
    pthread_setname_np(writer.thread, "mc-log");
    return true;
}

void log_stop_writer(void) {
    pthread_mutex_lock(&writer.lock);
    bool running = writer.stopping = writer.running;
    pthread_cond_signal(&writer.changed);
    pthread_mutex_unlock(&writer.lock);
    struct timespec deadline = timespec_of(system_clock_ns(CLOCK_REALTIME) + STOP_PATIENCE_NS);
    if (running && pthread_timedjoin_np(writer.thread, NULL, &deadline) != 0)
        pthread_detach(writer.thread);
}

/* After one loss it takes no more, so that the notice of the loss stands where the gap is. */
static void put_line(struct str line) {
    pthread_mutex_lock(&writer.lock);
    bool queued = writer.running;
    if (queued && writer.lost == 0 && writer.queue.len + line.len <= QUEUED_BYTES_MAX &&
        buf_reserve(&writer.queue, line.len))
        buf_put(&writer.queue, line);
    else
        writer.lost += queued;
    pthread_cond_signal(&writer.changed);
    pthread_mutex_unlock(&writer.lock);
    if (!queued)
        write_all(line);
}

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
        put_line(buf_str(&line));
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

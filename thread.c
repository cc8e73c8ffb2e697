#include "thread.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

#include "admin/admin.h"
#include "admin/prefix.h"
#include "base/log.h"
#include "base/real_time.h"
#include "net/conn_report.h"
#include "net/pace.h"
#include "net/udp.h"

#define NOTICES_PER_READ 32

/* Upkeep rests for longer than it works, so that a worker on the same core is not held up. */
#define UPKEEP_BURST_NS 100000
#define UPKEEP_REST_FACTOR 2
#define UPKEEP_IDLE_NS 125000000

struct notice {
    enum { NOTICE_ARRIVAL, NOTICE_STOP } kind;
    struct arrival arrival;
};

_Static_assert(sizeof(struct notice) <= PIPE_BUF, "a pipe must carry a notice in one piece");

static struct worker **workers;
static unsigned worker_count;

static struct {
    pthread_t thread;
    bool running;
    pthread_mutex_t lock; /* guards `stopping` */
    pthread_cond_t rest_ends;
    bool stopping;
} upkeep = {.lock = PTHREAD_MUTEX_INITIALIZER};

unsigned threads_count(void) {
    return (unsigned)settings.num_threads + 1;
}

/* Notices */

/* Waits if the pipe is full, which the main thread may. */
static void notify(struct worker *worker, const struct notice *notice) {
    while (write(worker->notify_pipe[1], notice, sizeof *notice) != sizeof *notice)
        poll(&(struct pollfd){worker->notify_pipe[1], POLLOUT, 0}, 1, -1);
}

void threads_hand_over(const struct arrival *arrival) {
    static unsigned next;
    notify(workers[next], &(struct notice){NOTICE_ARRIVAL, *arrival});
    next = (next + 1) % worker_count;
}

static void on_notices(int fd, short what, void *context) {
    (void)what;
    struct worker *worker = context;
    struct notice notices[NOTICES_PER_READ];
    ssize_t size = read(fd, notices, sizeof notices);
    for (ssize_t i = 0; i < size / (ssize_t)sizeof *notices; i++) {
        if (notices[i].kind == NOTICE_ARRIVAL)
            conn_open(worker, &notices[i].arrival);
        else
            event_base_loopbreak(worker->base);
    }
}

/* Workers */

static void *run_worker(void *context) {
    struct worker *worker = context;
    worker->wakeups.owner = pthread_self();
    struct pace pace = {0};
    bool has_chores = false;
    do {
        CHECK(event_base_loop(worker->base, EVLOOP_ONCE | (has_chores ? EVLOOP_NONBLOCK : 0)) == 0);
        has_chores = pace_after_round(&pace, worker->ctx);
    } while (!event_base_got_break(worker->base));
    conn_close_all(worker);
    return NULL;
}

static bool prepare_worker(struct worker *worker, unsigned number) {
    worker->ctx = cache_context(number);
    worker->stats = cache_stats(worker->ctx);
    worker->notify_pipe[0] = worker->notify_pipe[1] = -1;
    worker->base = event_base_new();
    if (worker->base && pipe2(worker->notify_pipe, O_NONBLOCK | O_CLOEXEC) == 0)
        worker->notify_event = event_new(worker->base, worker->notify_pipe[0], EV_READ | EV_PERSIST,
                                         on_notices, worker);
    if (!worker->notify_event || event_add(worker->notify_event, NULL) != 0 ||
        !conns_init(worker) ||
        !disk_init(&worker->disk, worker->base, worker->ctx, &worker->wakeups))
        return log_failure("cannot set up a worker: %m");
    return udp_start(worker);
}

static void free_worker(struct worker *worker) {
    udp_stop(worker);
    if (worker->notify_event)
        event_free(worker->notify_event);
    conns_free(worker);
    disk_free(&worker->disk);
    if (worker->base)
        event_base_free(worker->base);
    if (worker->notify_pipe[0] >= 0) {
        close(worker->notify_pipe[0]);
        close(worker->notify_pipe[1]);
    }
    free(worker);
}

void threads_list_connections(connection_visitor *visit, void *context) {
    for (unsigned i = 0; i < worker_count; i++)
        conn_list(workers[i], visit, context);
}

/* Upkeep */

/* Returns false if the thread is to stop. */
static bool rest_until(uint64_t deadline_ns) {
    struct timespec deadline = timespec_of(deadline_ns);
    pthread_mutex_lock(&upkeep.lock);
    if (!upkeep.stopping)
        pthread_cond_timedwait(&upkeep.rest_ends, &upkeep.lock, &deadline);
    bool stopping = upkeep.stopping;
    pthread_mutex_unlock(&upkeep.lock);
    return !stopping;
}

/* Takes no lock, so a call may be lost. The next rest ends soon enough in any case. */
static void end_rest(struct waker *waker) {
    (void)waker;
    pthread_cond_signal(&upkeep.rest_ends);
}

static void *run_upkeep(void *ctx) {
    uint64_t wake_ns;
    do {
        uint64_t began = real_time_ns();
        bool more;
        do {
            more = cache_upkeep(ctx);
            more |= admin_upkeep(ctx);
        } while (more && real_time_ns() < began + UPKEEP_BURST_NS);
        if (!more)
            budget_trim();
        uint64_t ended = real_time_ns();
        uint64_t rest =
            more ? MIN((ended - began) * UPKEEP_REST_FACTOR, UPKEEP_IDLE_NS) : UPKEEP_IDLE_NS;
        wake_ns = ended + rest;
    } while (rest_until(wake_ns));
    return NULL;
}

/* Starting and stopping */

static bool start_thread(pthread_t *thread, void *(*run)(void *), void *context, const char *name) {
    errno = pthread_create(thread, NULL, run, context);
    if (errno != 0)
        return log_failure("cannot start a thread: %m");
    pthread_setname_np(*thread, name);
    return true;
}

static void prepare_upkeep(void) {
    static struct waker waker = {end_rest};
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&upkeep.rest_ends, &monotonic);
    cache_set_upkeep_waker(&waker);
}

bool threads_start(void) {
    prepare_upkeep();
    unsigned wanted = (unsigned)settings.num_threads;
    workers = calloc(wanted, sizeof(struct worker *));
    if (!workers)
        return log_failure("out of memory");
    while (worker_count < wanted) {
        struct worker *worker = calloc(1, sizeof *worker);
        if (!worker)
            return log_failure("out of memory");
        workers[worker_count] = worker;
        if (!prepare_worker(worker, worker_count++))
            return false;
    }
    for (unsigned i = 0; i < worker_count; i++) {
        struct worker *worker = workers[i];
        CHECK(worker);
        worker->running = start_thread(&worker->thread, run_worker, worker, "mc-worker");
        if (!worker->running)
            return false;
    }
    upkeep.running = start_thread(&upkeep.thread, run_upkeep, cache_context(wanted), "mc-upkeep");
    return upkeep.running;
}

void threads_stop(void) {
    if (upkeep.running) {
        pthread_mutex_lock(&upkeep.lock);
        upkeep.stopping = true;
        pthread_cond_signal(&upkeep.rest_ends);
        pthread_mutex_unlock(&upkeep.lock);
        pthread_join(upkeep.thread, NULL);
    }
    for (unsigned i = 0; i < worker_count; i++) {
        if (workers[i]->running)
            notify(workers[i], &(struct notice){.kind = NOTICE_STOP});
    }
    for (unsigned i = 0; i < worker_count; i++) {
        if (workers[i]->running)
            pthread_join(workers[i]->thread, NULL);
    }
    flush_prefix_finish(cache_context(0));
    while (worker_count > 0)
        free_worker(workers[--worker_count]);
    free(workers);
}

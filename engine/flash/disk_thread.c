#include "engine/flash/disk_thread.h"

#include <errno.h>
#include <unistd.h>

#include "base/log.h"

#define NAP_US 1000
#define PATIENCE_NAPS 5000

static _Atomic uint64_t calls_begun, calls_ended;

/* The silence is counted across waits, so that a hung disk is waited for only once. */
static struct {
    uint64_t events; /* calls_begun + calls_ended when it began */
    unsigned naps;
} silence;

void disk_call_begin(void) {
    calls_begun++;
}

void disk_call_end(void) {
    calls_ended++;
}

/* Sleeps for a moment and returns true, unless the disk has hung. */
static bool nap(void) {
    uint64_t ended = calls_ended;
    uint64_t begun = calls_begun;
    if (begun == ended || begun + ended != silence.events) {
        silence.events = begun + ended;
        silence.naps = 0;
    }
    if (silence.naps == PATIENCE_NAPS)
        return false;
    usleep(NAP_US);
    if (++silence.naps == PATIENCE_NAPS)
        log_line("the flash drive has not answered for five seconds: stopping without it");
    return true;
}

bool disk_await(bool (*is_done)(void *context), void *context) {
    while (!is_done(context)) {
        if (!nap())
            return false;
    }
    return true;
}

bool disk_thread_start(struct disk_thread *thread, const char *name, void *(*run)(void *)) {
    thread->stopping = false;
    errno = pthread_create(&thread->id, NULL, run, NULL);
    if (errno != 0)
        return log_failure("cannot start a thread: %m");
    thread->running = true;
    pthread_setname_np(thread->id, name);
    return true;
}

static bool has_ended(void *context) {
    struct disk_thread *thread = context;
    thread->running = thread->running && pthread_tryjoin_np(thread->id, NULL) != 0;
    return !thread->running;
}

bool disk_thread_stop(struct disk_thread *thread, pthread_mutex_t *lock, pthread_cond_t *wakeup) {
    pthread_mutex_lock(lock);
    thread->stopping = true;
    pthread_cond_signal(wakeup);
    pthread_mutex_unlock(lock);
    return disk_await(has_ended, thread);
}

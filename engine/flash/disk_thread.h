/* disk_thread.h: starting and stopping the threads that make blocking calls to the disk.
 *
 * A failing drive may never return from such a call, and a thread that is in one cannot be stopped.
 * The server must still be able to save its cache and exit. So each blocking call is announced
 * here, and whoever waits for these threads gives up once the disk has hung: that is, once a call
 * has been under way for five seconds in which no other began or ended.
 *
 * Threads: any may announce calls. One at a time starts, stops and waits. */
#pragma once

#include <pthread.h>
#include <stdbool.h>

/* Ready for use when zeroed. */
struct disk_thread {
    pthread_t id;
    bool running;
    _Atomic bool stopping; /* the thread must return when it sees this */
};

/* Logs why it failed. */
bool disk_thread_start(struct disk_thread *thread, const char *name, void *(*run)(void *));

/* Sets `stopping`, signals `wakeup` under `lock`, and waits for the thread to end. Returns false if
 * the disk hangs instead. The thread may then go on at any time, so nothing that it uses may be
 * freed. Does nothing to a thread that is not running. */
bool disk_thread_stop(struct disk_thread *thread, pthread_mutex_t *lock, pthread_cond_t *wakeup);

/* These two go around each call that may block on the disk. They leave errno alone. */
void disk_call_begin(void);
void disk_call_end(void);

/* Asks `is_done` every millisecond until it is true. Returns false if the disk hangs first. */
bool disk_await(bool (*is_done)(void *context), void *context);

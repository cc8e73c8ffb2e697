#include "admin/offload.h"

#include <pthread.h>

#define THREADS_MAX 64

/* Guards the queue, the count, and each task's waker and state. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct list queue;
static unsigned thread_count;

static void *run_tasks(void *unused) {
    pthread_setname_np(pthread_self(), "mc-login");
    pthread_mutex_lock(&lock);
    for (struct offload_task *task; (task = LIST_MEMBER(queue.first, struct offload_task, link));) {
        list_remove(&queue, &task->link);
        task->state = TASK_RUNNING;
        pthread_mutex_unlock(&lock);
        task->run(task);
        pthread_mutex_lock(&lock);
        task->state = TASK_DONE;
        /* The lock keeps the client from going away while it is woken. */
        if (task->waker)
            wake(task->waker);
        else
            task->free(task);
    }
    thread_count--;
    pthread_mutex_unlock(&lock);
    return unused;
}

void offload_submit(struct offload_task *task, struct waker *waker) {
    pthread_t thread;
    pthread_mutex_lock(&lock);
    if (thread_count < THREADS_MAX && pthread_create(&thread, NULL, run_tasks, NULL) == 0) {
        pthread_detach(thread);
        thread_count++;
    }
    task->waker = waker;
    task->state = thread_count > 0 ? TASK_QUEUED : TASK_DONE;
    if (task->state == TASK_QUEUED)
        list_append(&queue, &task->link);
    pthread_mutex_unlock(&lock);
}

bool offload_is_done(const struct offload_task *task) {
    pthread_mutex_lock(&lock);
    bool done = task->state == TASK_DONE;
    pthread_mutex_unlock(&lock);
    return done;
}

void offload_release(struct offload_task *task) {
    pthread_mutex_lock(&lock);
    task->waker = NULL;
    if (task->state == TASK_QUEUED)
        list_remove(&queue, &task->link);
    bool running = task->state == TASK_RUNNING;
    pthread_mutex_unlock(&lock);
    if (!running)
        task->free(task);
}

bool offload_is_idle(void) {
    pthread_mutex_lock(&lock);
    bool idle = thread_count == 0;
    pthread_mutex_unlock(&lock);
    return idle;
}

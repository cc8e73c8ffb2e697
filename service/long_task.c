#include "service/long_task.h"

#include <pthread.h>
#include <sys/eventfd.h>
#include <unistd.h>

struct task {
    bool (*work)(void);
    bool result;
    bool done;  /* the main thread's alone */
    int wakeup; /* becomes readable when the work is done */
};

static void *run_work(void *context) {
    struct task *task = context;
    task->result = task->work();
    eventfd_write(task->wakeup, 1);
    return NULL;
}

static void on_done(int fd, short what, void *context) {
    (void)fd, (void)what;
    ((struct task *)context)->done = true;
}

bool long_task_run(struct event_base *base, bool (*work)(void)) {
    struct task task = {.work = work, .wakeup = eventfd(0, EFD_CLOEXEC)};
    struct event *event = event_new(base, task.wakeup, EV_READ, on_done, &task);
    pthread_t thread;
    if (task.wakeup >= 0 && event && event_add(event, NULL) == 0 &&
        pthread_create(&thread, NULL, run_work, &task) == 0) {
        while (!task.done && event_base_loop(base, EVLOOP_ONCE) == 0)
            continue;
        pthread_join(thread, NULL);
    } else { /* A lack of threads or descriptors is no reason to lose the cache. */
        task.result = work();
    }
    if (event)
        event_free(event);
    if (task.wakeup >= 0)
        close(task.wakeup);
    return task.result;
}

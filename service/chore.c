#include "service/chore.h"

#include <pthread.h>
#include <sys/eventfd.h>
#include <unistd.h>

struct chore {
    bool (*work)(void);
    bool result;
    bool done;  /* the main thread's alone */
    int wakeup; /* becomes readable when the work is done */
};

static void *run_work(void *context) {
    struct chore *chore = context;
    chore->result = chore->work();
    eventfd_write(chore->wakeup, 1);
    return NULL;
}

static void on_done(int fd, short what, void *context) {
    (void)fd, (void)what;
    ((struct chore *)context)->done = true;
}

bool chore_run(struct event_base *base, bool (*work)(void)) {
    struct chore chore = {.work = work, .wakeup = eventfd(0, EFD_CLOEXEC)};
    struct event *event = event_new(base, chore.wakeup, EV_READ, on_done, &chore);
    pthread_t thread;
    if (chore.wakeup >= 0 && event && event_add(event, NULL) == 0 &&
        pthread_create(&thread, NULL, run_work, &chore) == 0) {
        while (!chore.done && event_base_loop(base, EVLOOP_ONCE) == 0)
            continue;
        pthread_join(thread, NULL);
    } else { /* A lack of threads or descriptors is no reason to lose the cache. */
        chore.result = work();
    }
    if (event)
        event_free(event);
    if (chore.wakeup >= 0)
        close(chore.wakeup);
    return chore.result;
}

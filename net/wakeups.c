#include "net/wakeups.h"

#include <sys/eventfd.h>
#include <unistd.h>

static void call_owner(struct wakeups *wakeups) {
    if (!pthread_equal(pthread_self(), wakeups->owner) ||
        event_add(wakeups->timer, &(struct timeval){0}) != 0)
        eventfd_write(event_get_fd(wakeups->bell), 1);
}

void wakeups_add(struct wakeups *wakeups, struct wakeup *wakeup) {
    pthread_mutex_lock(&wakeups->lock);
    bool first = wakeups->count == 0;
    if (!wakeup->listed) {
        wakeup->listed = true;
        list_append(&wakeups->list, &wakeup->link);
        wakeups->count++;
    }
    pthread_mutex_unlock(&wakeups->lock);
    if (first)
        call_owner(wakeups);
}

/* Under the lock. */
static void unlist(struct wakeups *wakeups, struct wakeup *wakeup) {
    wakeup->listed = false;
    list_remove(&wakeups->list, &wakeup->link);
    wakeups->count--;
}

void wakeups_remove(struct wakeups *wakeups, struct wakeup *wakeup) {
    pthread_mutex_lock(&wakeups->lock);
    if (wakeup->listed)
        unlist(wakeups, wakeup);
    pthread_mutex_unlock(&wakeups->lock);
}

/* Those that are added meanwhile wait for the next round. */
static void resume_listed(int fd, short what, void *context) {
    struct wakeups *wakeups = context;
    if (what & EV_READ)
        eventfd_read(fd, &(eventfd_t){0});
    pthread_mutex_lock(&wakeups->lock);
    for (size_t left = wakeups->count; left > 0 && wakeups->count > 0; left--) {
        struct wakeup *wakeup = LIST_MEMBER(wakeups->list.first, struct wakeup, link);
        unlist(wakeups, wakeup);
        pthread_mutex_unlock(&wakeups->lock);
        wakeups->resume(wakeup);
        pthread_mutex_lock(&wakeups->lock);
    }
    bool more = wakeups->count > 0;
    pthread_mutex_unlock(&wakeups->lock);
    if (more)
        call_owner(wakeups);
}

void wakeups_resume_now(struct wakeups *wakeups) {
    event_del(wakeups->timer);
    resume_listed(-1, 0, wakeups);
}

bool wakeups_init(struct wakeups *wakeups, struct event_base *base,
                  void (*resume)(struct wakeup *wakeup)) {
    wakeups->resume = resume;
    wakeups->owner = pthread_self();
    pthread_mutex_init(&wakeups->lock, NULL);
    int fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    if (fd < 0)
        return false;
    wakeups->bell = event_new(base, fd, EV_READ | EV_PERSIST, resume_listed, wakeups);
    if (!wakeups->bell) {
        close(fd);
        return false;
    }
    wakeups->timer = evtimer_new(base, resume_listed, wakeups);
    return wakeups->timer && event_add(wakeups->bell, NULL) == 0;
}

void wakeups_free(struct wakeups *wakeups) {
    if (wakeups->timer)
        event_free(wakeups->timer);
    if (wakeups->bell) {
        int fd = event_get_fd(wakeups->bell);
        event_free(wakeups->bell);
        close(fd);
    }
}

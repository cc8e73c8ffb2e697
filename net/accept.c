#include "net/accept.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "thread.h"

#define RESUME_CHECK_US 10000

struct acceptor {
    struct acceptor *next;
    struct event *event;
};

static struct acceptor *acceptors;
static struct event *resume_timer;
static struct stats *stats;
static _Atomic bool paused;
static uint64_t paused_at_ms;

/* Given up for a moment when descriptors run out, so that a client can still be told why. */
static int spare_fd = -1;

static void take_spare_fd(void) {
    if (spare_fd < 0)
        spare_fd = open("/dev/null", O_RDONLY | O_CLOEXEC);
}

static bool at_limit(void) {
    return conn_count >= settings.maxconns;
}

static void turn_away(int fd) {
    static const char line[] = "ERROR Too many open connections\r\n";
    static struct log_limit limit;
    stat_inc(stats, rejected_connections);
    send(fd, line, sizeof line - 1, MSG_NOSIGNAL);
    /* Closing with a request unread would reset the connection, and the client might lose
     * the line. */
    char unread[1024];
    recv(fd, unread, sizeof unread, 0);
    close(fd);
    if (log_allowed(&limit))
        log_line("turned a client away: %s", at_limit() ? "-c is reached" : "out of descriptors");
}

static void pause_accepting(void) {
    for (struct acceptor *acceptor = acceptors; acceptor; acceptor = acceptor->next)
        event_del(acceptor->event);
    paused = true;
    paused_at_ms = clock_ms();
    stat_inc(stats, listen_disabled_num);
    event_add(resume_timer, &(struct timeval){.tv_usec = RESUME_CHECK_US});
}

static void on_resume_timer(int fd, short what, void *context) {
    (void)fd, (void)what, (void)context;
    if (at_limit() && !settings.maxconns_fast)
        return;
    event_del(resume_timer);
    take_spare_fd();
    stat_add(stats, time_in_listen_disabled_us, (clock_ms() - paused_at_ms) * 1000);
    paused = false;
    for (struct acceptor *acceptor = acceptors; acceptor; acceptor = acceptor->next)
        event_add(acceptor->event, NULL);
}

static int accept_client(struct arrival *arrival) {
    return accept4(arrival->listener->fd, &arrival->peer.any, &(socklen_t){sizeof arrival->peer},
                   SOCK_NONBLOCK | SOCK_CLOEXEC);
}

/* The client stays in the queue, and would wake us again at once. */
static void on_accept_failure(struct arrival *arrival) {
    if ((errno == EMFILE || errno == ENFILE) && spare_fd >= 0) {
        close(spare_fd);
        spare_fd = -1;
        int fd = accept_client(arrival);
        if (fd >= 0)
            turn_away(fd);
        take_spare_fd();
    } else if (errno != EAGAIN && errno != EINTR && errno != ECONNABORTED) {
        pause_accepting();
    }
}

/* One client a call: the event comes again if there are more, and that spares a failing accept. */
static void on_client(int fd, short what, void *listener) {
    (void)fd, (void)what;
    if (at_limit() && !settings.maxconns_fast) {
        pause_accepting();
        return;
    }
    struct arrival arrival = {.listener = listener};
    arrival.fd = accept_client(&arrival);
    if (arrival.fd < 0) {
        on_accept_failure(&arrival);
    } else if (at_limit()) {
        turn_away(arrival.fd);
    } else {
        if (arrival.listener->adopted && arrival.listener->transport == TRANSPORT_TCP)
            listen_prepare_tcp(arrival.fd);
        conn_count++;
        threads_hand_over(&arrival);
    }
}

bool accept_start(struct event_base *base, struct cache_ctx *ctx) {
    stats = cache_stats(ctx);
    take_spare_fd();
    resume_timer = event_new(base, -1, EV_PERSIST, on_resume_timer, NULL);
    for (struct listener *listener = listeners; listener; listener = listener->next) {
        if (listener->transport == TRANSPORT_UDP)
            continue;
        struct acceptor *acceptor = malloc(sizeof *acceptor);
        if (!acceptor)
            return log_failure("out of memory");
        *acceptor = (struct acceptor){
            acceptors, event_new(base, listener->fd, EV_READ | EV_PERSIST, on_client, listener)};
        acceptors = acceptor;
        if (!acceptor->event || event_add(acceptor->event, NULL) != 0)
            return log_failure("cannot watch %s", listener->name.data);
    }
    return resume_timer || log_failure("out of memory");
}

void accept_stop(void) {
    for (struct acceptor *next; acceptors; acceptors = next) {
        next = acceptors->next;
        if (acceptors->event)
            event_free(acceptors->event);
        free(acceptors);
    }
    if (resume_timer)
        event_free(resume_timer);
    if (spare_fd >= 0)
        close(spare_fd);
}

bool accept_is_on(void) {
    return !paused;
}

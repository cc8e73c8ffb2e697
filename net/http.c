/* evhttp limits a request's size, but neither how many clients it serves nor how long a slow one
 * may take. So we keep a small table of clients, and disconnect one when its time is up or when a
 * newer one needs its slot. */
#include "net/http.h"

#include <errno.h>
#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/http.h>
#include <event2/listener.h>
#include <sys/stat.h>

#include "admin/prometheus.h"
#include "base/log.h"
#include "net/address.h"

#define CLIENTS_MAX 16
#define CLIENT_SECONDS 10
#define HEADERS_MAX (8 * KB)
#define BACKLOG 64
#define RETRY_US 100000

static struct evhttp *http;
static bool ready;
static struct event *resume_event;
static struct bufferevent *newcomer; /* accepted and not yet in the table; we hold a reference */

/* evhttp closes a socket without telling us, and its number may be reused; the inode tells. */
static struct slot {
    int fd;
    ino_t inode;
    uint64_t arrival; /* 0 if it was never taken */
    struct event *deadline;
} slots[CLIENTS_MAX];

/* The table of clients */

static ino_t inode_of(int fd) {
    struct stat status;
    return fstat(fd, &status) == 0 && S_ISSOCK(status.st_mode) ? status.st_ino : 0;
}

static bool is_taken(const struct slot *slot) {
    return slot->inode != 0 && inode_of(slot->fd) == slot->inode;
}

/* Only shuts the socket down. evhttp then reads the end of the input, and frees the connection. */
static void disconnect(int fd, short what, void *context) {
    (void)fd, (void)what;
    const struct slot *slot = context;
    if (is_taken(slot))
        shutdown(slot->fd, SHUT_RDWR);
}

static struct slot *free_or_oldest_slot(void) {
    struct slot *oldest = slots;
    for (struct slot *slot = slots; slot < slots + CLIENTS_MAX; slot++) {
        if (!is_taken(slot))
            return slot;
        if (slot->arrival < oldest->arrival)
            oldest = slot;
    }
    return oldest;
}

static void register_newcomer(void) {
    static uint64_t arrivals;
    if (!newcomer)
        return;
    struct slot *slot = free_or_oldest_slot();
    disconnect(-1, 0, slot);
    slot->fd = bufferevent_getfd(newcomer);
    slot->inode = inode_of(slot->fd);
    slot->arrival = ++arrivals;
    event_add(slot->deadline, &(struct timeval){.tv_sec = CLIENT_SECONDS});
    bufferevent_decref(newcomer);
    newcomer = NULL;
}

/* Accepting */

static void set_accepting(struct evhttp_bound_socket *socket, void *on) {
    struct evconnlistener *listener = evhttp_bound_socket_get_listener(socket);
    if (*(const bool *)on)
        evconnlistener_enable(listener);
    else
        evconnlistener_disable(listener);
}

static void pause_for(long microseconds) {
    evhttp_foreach_bound_socket(http, set_accepting, &(bool){false});
    event_add(resume_event, &(struct timeval){.tv_usec = microseconds});
}

static void resume(int fd, short what, void *context) {
    (void)fd, (void)what, (void)context;
    register_newcomer();
    evhttp_foreach_bound_socket(http, set_accepting, &(bool){true});
}

/* Makes the stream for a new client. It gets its socket only after we return, so it enters the
 * table on the loop's next round. From libevent 2.2 on, only the flag makes that socket close. */
static struct bufferevent *on_arrival(struct event_base *base, void *context) {
    (void)context;
    register_newcomer();
    newcomer = bufferevent_socket_new(base, -1, BEV_OPT_CLOSE_ON_FREE);
    if (newcomer) {
        bufferevent_incref(newcomer);
        bufferevent_setwatermark(newcomer, EV_READ, 0, 2 * HEADERS_MAX);
    }
    pause_for(0);
    return newcomer;
}

/* When descriptors have run out, the client stays in the queue and would wake us again at once. */
static void on_accept_failure(struct evconnlistener *listener, void *context) {
    (void)listener, (void)context;
    pause_for(RETRY_US);
}

/* Pages */

static void send_page(struct evhttp_request *request, int status, const char *type,
                      struct str body) {
    struct evkeyvalq *headers = evhttp_request_get_output_headers(request);
    evhttp_add_header(headers, "Content-Type", type);
    evhttp_add_header(headers, "Connection", "close");
    if (evhttp_request_get_command(request) == EVHTTP_REQ_HEAD ||
        evbuffer_add(evhttp_request_get_output_buffer(request), body.at, body.len) == 0)
        evhttp_send_reply(request, status, NULL, NULL);
    else
        evhttp_send_error(request, HTTP_INTERNAL, NULL);
}

static void send_not_ready(struct evhttp_request *request) {
    send_page(request, HTTP_SERVUNAVAIL, "text/plain", STR("not ready\n"));
}

static void serve_metrics(struct evhttp_request *request, void *context) {
    (void)context;
    if (!ready) { /* the cache is being loaded or saved, and there are no workers to ask */
        send_not_ready(request);
        return;
    }
    struct buf text = {0};
    prometheus_render(&text);
    if (text.failed)
        evhttp_send_error(request, HTTP_INTERNAL, NULL);
    else
        send_page(request, HTTP_OK, PROMETHEUS_CONTENT_TYPE, buf_str(&text));
    buf_free(&text);
}

static void serve_health(struct evhttp_request *request, void *context) {
    (void)context;
    if (ready)
        send_page(request, HTTP_OK, "text/plain", STR("ok\n"));
    else
        send_not_ready(request);
}

void http_set_ready(bool is_ready) {
    ready = is_ready;
}

/* Starting and stopping */

static bool listen_at(struct event_base *base, const struct addrinfo *address) {
    unsigned flags = LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC | LEV_OPT_REUSEABLE |
                     (address->ai_family == AF_INET6 ? LEV_OPT_BIND_IPV6ONLY : 0);
    struct evconnlistener *listener = evconnlistener_new_bind(
        base, NULL, NULL, flags, BACKLOG, address->ai_addr, (int)address->ai_addrlen);
    if (!listener) /* a name may also stand for an address of a kind that this machine lacks */
        return errno == EAFNOSUPPORT || errno == EADDRNOTAVAIL;
    evconnlistener_set_error_cb(listener, on_accept_failure);
    if (evhttp_bind_listener(http, listener))
        return true;
    evconnlistener_free(listener);
    return false;
}

static void note_listening(struct evhttp_bound_socket *socket, void *listening) {
    (void)socket;
    *(bool *)listening = true;
}

static bool listen_at_all(struct event_base *base, const struct addrinfo *address) {
    bool listening = false;
    while (address && listen_at(base, address))
        address = address->ai_next;
    evhttp_foreach_bound_socket(http, note_listening, &listening);
    return (listening && !address) ||
           log_failure("cannot serve metrics at %s: %m", settings.metrics);
}

static bool create_server(struct event_base *base) {
    for (struct slot *slot = slots; slot < slots + CLIENTS_MAX; slot++) {
        slot->deadline = evtimer_new(base, disconnect, slot);
        if (!slot->deadline)
            return false;
    }
    resume_event = evtimer_new(base, resume, NULL);
    http = evhttp_new(base);
    if (!resume_event || !http)
        return false;
    evhttp_set_allowed_methods(http, EVHTTP_REQ_GET | EVHTTP_REQ_HEAD);
    evhttp_set_max_headers_size(http, HEADERS_MAX);
    evhttp_set_max_body_size(http, 0);
    evhttp_set_timeout(http, CLIENT_SECONDS);
    evhttp_set_bevcb(http, on_arrival, NULL);
    return evhttp_set_cb(http, "/metrics", serve_metrics, NULL) == 0 &&
           evhttp_set_cb(http, "/healthz", serve_health, NULL) == 0;
}

/* As with Prometheus's own exporters, :PORT is that port on every interface. */
static struct addrinfo *resolve(const char *text, struct buf *why) {
    struct buf where = {0};
    buf_printf(&where, "%s%s", text[0] == ':' && text[1] != ':' ? "*" : "", text);
    struct addrinfo *addresses = address_resolve(buf_str(&where), 0, SOCK_STREAM, why);
    buf_free(&where);
    if (!addresses || address_port((const union address *)addresses->ai_addr) != 0)
        return addresses;
    freeaddrinfo(addresses);
    buf_put(why, STR("expected HOST:PORT"));
    return NULL;
}

bool http_check(const struct settings *next, struct buf *why) {
    if (!next->metrics || (settings.metrics && strcmp(next->metrics, settings.metrics) == 0))
        return true;
    size_t mark = why->len;
    buf_printf(why, "--metrics %s: ", next->metrics);
    struct addrinfo *addresses = resolve(next->metrics, why);
    if (!addresses)
        return false;
    freeaddrinfo(addresses);
    why->len = mark;
    return true;
}

bool http_start(struct event_base *base) {
    if (!settings.metrics)
        return true;
    if (!create_server(base))
        return log_failure("out of memory");
    struct buf why = {0};
    struct addrinfo *addresses = resolve(settings.metrics, &why);
    if (!addresses)
        return log_cause("--metrics", &why);
    bool listening = listen_at_all(base, addresses);
    freeaddrinfo(addresses);
    return listening;
}

void http_stop(void) {
    register_newcomer();
    if (http)
        evhttp_free(http);
    if (resume_event)
        event_free(resume_event);
    for (struct slot *slot = slots; slot < slots + CLIENTS_MAX && slot->deadline; slot++)
        event_free(slot->deadline);
}

/* floor: a server that does no cache work, to show what the kernel alone costs. */
#include <arpa/inet.h>
#include <err.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "bench/data.h"
#include "bench/options.h"

static const char summary[] =
    "Listens on loopback and answers each line with a fixed number of meaningless bytes.";

enum { EVENTS = 256, READ_SIZE = 64 * KB };

static size_t port = 11211, reply_size = 5, megabytes;
static char *memory;
static size_t memory_size;

static int listen_on_loopback(void) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(port)};
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    int listener = socket(AF_INET, SOCK_STREAM, 0), on = 1;
    if (listener < 0 || setsockopt(listener, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) != 0 ||
        bind(listener, (struct sockaddr *)&address, sizeof address) != 0 ||
        listen(listener, SOMAXCONN) != 0)
        err(1, "cannot listen on port %zu", port);
    return listener;
}

static void watch(int poller, int fd) {
    struct epoll_event event = {.events = EPOLLIN, .data.fd = fd};
    if (fd < 0 || epoll_ctl(poller, EPOLL_CTL_ADD, fd, &event) != 0)
        err(1, "cannot take a connection");
}

/* Sends from a random place in `memory`. Blocks, since the load generator always reads. */
static bool send_replies(int fd, size_t count) {
    static uint64_t state;
    for (size_t owed = count * reply_size; owed > 0;) {
        size_t size = MIN(owed, memory_size);
        size_t offset = megabytes > 0 ? next_random(&state) % (memory_size - size + 1) : 0;
        ssize_t sent = send(fd, memory + offset, size, MSG_NOSIGNAL);
        if (sent <= 0)
            return false;
        owed -= sent;
    }
    return true;
}

static void serve(int fd) {
    static char requests[READ_SIZE];
    ssize_t size = recv(fd, requests, sizeof requests, 0);
    const char *end = requests + MAX(size, 0);
    size_t lines = 0;
    for (const char *at = requests; (at = memchr(at, '\n', end - at)); at++)
        lines++;
    if (size <= 0 || !send_replies(fd, lines))
        close(fd);
}

int main(int argc, char **argv) {
    const struct bench_option options[] = {
        {"port", "the port to listen on", .count = &port},
        {"reply-size", "bytes to send for each line", .count = &reply_size},
        {"memory", "MB to send from at random, as a cache would", .count = &megabytes},
        {0},
    };
    options_parse(argc, argv, summary, options);
    if (port > UINT16_MAX)
        errx(2, "--port may be 65535 at most");
    memory = calloc(MAX(megabytes, 1), MB);
    if (!memory)
        errx(1, "out of memory");
    memory_size = MAX(megabytes, 1) * MB;
    memset(memory, 'x', memory_size); /* untouched pages would all be the same page */

    int listener = listen_on_loopback(), poller = epoll_create1(0);
    watch(poller, listener);
    for (;;) {
        struct epoll_event ready[EVENTS];
        int count = epoll_wait(poller, ready, EVENTS, -1);
        for (int i = 0; i < count; i++) {
            if (ready[i].data.fd == listener)
                watch(poller, accept(listener, NULL, NULL));
            else
                serve(ready[i].data.fd);
        }
    }
}

#include "tools/mcctl/wire.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "tools/mcctl/options.h"
#include "tools/mcctl/tls.h"

#define READ_SIZE (64 * KB)
#define MAX_LINE (64 * KB)

static void record_failure(struct wire *wire, bool is_broken, const char *format,
                           va_list arguments) {
    if (wire_failed(wire))
        return;
    vsnprintf(wire->problem, sizeof(wire->problem), format, arguments);
    wire->is_broken = is_broken;
    if (wire->mode == WIRE_MUST_WORK || (wire->mode == WIRE_MAY_BREAK && !is_broken))
        die("%s: %s", wire->server->name, wire->problem);
}

void wire_fail(struct wire *wire, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    record_failure(wire, false, format, arguments);
    va_end(arguments);
}

PRINTF_LIKE(2) static void wire_break(struct wire *wire, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    record_failure(wire, true, format, arguments);
    va_end(arguments);
}

void wire_share_failure(struct wire *wire, const struct wire *other) {
    if (other->is_broken)
        wire_break(wire, "%s", other->problem);
    else if (wire_failed(other))
        wire_fail(wire, "%s", other->problem);
}

static bool became_ready(const struct wire *wire, int fd, short events) {
    struct pollfd waiting = {.fd = fd, .events = events};
    int ready;
    do
        ready = poll(&waiting, 1, (int)(wire->timeout * 1000));
    while (ready < 0 && errno == EINTR);
    return ready > 0;
}

static void await(struct wire *wire, short events) {
    if (!wire_failed(wire) && !became_ready(wire, wire->fd, events))
        wire_break(wire, "no answer within %g s", wire->timeout);
}

/* Takes the result of a read or write, and returns the bytes that it moved. */
static size_t bytes_moved(struct wire *wire, ssize_t result) {
    if (result == 0)
        wire_break(wire, "closed the connection");
    else if (result < 0 && errno == EPROTO && wire->tls)
        wire_break(wire, "TLS failed: %s", tls_problem(wire->tls));
    else if (result < 0 && errno != EAGAIN)
        wire_break(wire, "%s", strerror(errno));
    return result > 0 ? (size_t)result : 0;
}

static struct str unread(const struct wire *wire) {
    return str_skip(buf_str(&wire->in), wire->consumed);
}

/* Reads what has arrived. Returns 0 if anything had, or else the poll event to wait for. */
static short receive(struct wire *wire) {
    short wait_for = POLLIN;
    buf_consume(&wire->in, wire->consumed);
    wire->consumed = 0;
    char *room = allocated(buf_reserve(&wire->in, READ_SIZE));
    size_t count = bytes_moved(wire, wire->tls ? tls_read(wire->tls, room, READ_SIZE, &wait_for)
                                               : read(wire->fd, room, READ_SIZE));
    wire->in.len += count;
    if (count > 0)
        return 0;
    return wait_for;
}

void wire_flush(struct wire *wire) {
    if (wire->out.failed)
        die("out of memory");
    for (struct str rest = buf_str(&wire->out); rest.len > 0 && !wire_failed(wire);) {
        short wait_for = POLLOUT;
        size_t count = bytes_moved(wire, wire->tls ? tls_write(wire->tls, rest, &wait_for)
                                                   : write(wire->fd, rest.at, rest.len));
        rest = str_skip(rest, count);
        if (count > 0)
            continue;
        /* A server stops reading while its replies are unread, so take them meanwhile. That comes
         * after the wait, as a read may finish the TLS handshake that the write is waiting for. */
        await(wire, (short)(wait_for | POLLIN));
        if (!wire_failed(wire))
            receive(wire);
    }
    wire->out.len = 0;
}

static void await_more(struct wire *wire) {
    if (wire->out.len > 0) {
        wire_flush(wire);
        return;
    }
    short wait_for = receive(wire);
    if (wait_for)
        await(wire, wait_for);
}

static bool take_line(struct wire *wire, struct str *line) {
    struct str rest = unread(wire);
    const char *end = memchr(rest.at, '\n', rest.len);
    if (!end) {
        if (rest.len > MAX_LINE)
            wire_fail(wire, "does not speak the memcached text protocol");
        return false;
    }
    size_t length = (size_t)(end - rest.at);
    wire->consumed += length + 1;
    *line = (struct str){rest.at, length > 0 && end[-1] == '\r' ? length - 1 : length};
    return true;
}

struct str wire_line(struct wire *wire) {
    struct str line = STR("");
    while (!wire_failed(wire) && !take_line(wire, &line))
        await_more(wire);
    if (wire_failed(wire))
        wire->out.len = 0;
    return line;
}

bool wire_try_line(struct wire *wire, struct str *line) {
    while (!take_line(wire, line))
        if (wire_failed(wire) || receive(wire))
            return false;
    return true;
}

struct str wire_bytes(struct wire *wire, size_t size) {
    while (!wire_failed(wire) && unread(wire).len < size)
        await_more(wire);
    if (wire_failed(wire))
        return STR("");
    struct str bytes = {unread(wire).at, size};
    wire->consumed += size;
    return bytes;
}

struct str wire_block(struct wire *wire, size_t size) {
    struct str block = wire_bytes(wire, size + 2);
    if (!wire_failed(wire) && !str_eq(str_skip(block, size), STR("\r\n")))
        wire_fail(wire, "sent a value of the wrong length");
    return wire_failed(wire) ? STR("") : (struct str){block.at, size};
}

struct str wire_ask(struct wire *wire, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    buf_vprintf(&wire->out, format, arguments);
    va_end(arguments);
    buf_put(&wire->out, STR("\r\n"));
    return wire_line(wire);
}

/* Returns 0 with wire->fd connected, or else an errno value. */
static int connect_to(struct wire *wire, const struct sockaddr *address, socklen_t size) {
    int fd = socket(address->sa_family, SOCK_STREAM | SOCK_NONBLOCK, 0);
    if (fd < 0)
        return errno;
    int error = connect(fd, address, size) == 0 ? 0 : errno;
    if (error == EINPROGRESS) {
        error = ETIMEDOUT;
        if (became_ready(wire, fd, POLLOUT))
            getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof(error)});
    }
    if (error)
        close(fd);
    else
        wire->fd = fd;
    return error;
}

static int connect_unix(struct wire *wire) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    struct str path = str_of(wire->server->host);
    if (path.len >= sizeof(address.sun_path))
        return ENAMETOOLONG;
    memcpy(address.sun_path, path.at, path.len);
    return connect_to(wire, (struct sockaddr *)&address, sizeof(address));
}

static int connect_tcp(struct wire *wire) {
    char port[U64_DIGITS + 1];
    *format_u64(port, wire->server->port) = '\0';
    struct addrinfo *found;
    int error = getaddrinfo(wire->server->host, port,
                            &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (error) {
        wire_break(wire, "cannot resolve the name: %s", gai_strerror(error));
        return 0;
    }
    for (const struct addrinfo *next = found; next && wire->fd < 0; next = next->ai_next)
        error = connect_to(wire, next->ai_addr, next->ai_addrlen);
    freeaddrinfo(found);
    if (!error)
        setsockopt(wire->fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    return error;
}

static bool uses_tls(void) {
    return options.tls || options.tls_ca || options.tls_cert || options.tls_key;
}

void wire_setup(void) {
    if (uses_tls())
        tls_setup();
}

void wire_connect(struct wire *wire, const struct server *server, enum wire_mode mode) {
    *wire = (struct wire){.server = server, .mode = mode, .fd = -1, .timeout = options.timeout};
    int error = server->port ? connect_tcp(wire) : connect_unix(wire);
    if (error)
        wire_break(wire, "cannot connect: %s", strerror(error));
    if (wire_failed(wire))
        return;
    if (uses_tls())
        wire->tls = tls_start(wire->fd, server->port ? server->host : "localhost");
}

void wire_close(struct wire *wire) {
    tls_free(wire->tls);
    if (wire->server && wire->fd >= 0)
        close(wire->fd);
    buf_free(&wire->in);
    buf_free(&wire->out);
    *wire = (struct wire){0};
}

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

void wire_fail(struct wire *wire, const char *format, ...) {
    if (wire_failed(wire))
        return;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(wire->problem, sizeof(wire->problem), format, arguments);
    va_end(arguments);
    if (wire->mode == WIRE_MUST_WORK)
        die("%s: %s", wire->server->name, wire->problem);
}

static bool became_ready(int fd, short events) {
    struct pollfd waiting = {.fd = fd, .events = events};
    struct timespec timeout = {.tv_sec = (time_t)options.timeout};
    return TEMP_FAILURE_RETRY(ppoll(&waiting, 1, &timeout, NULL)) > 0;
}

static void await(struct wire *wire, short events) {
    if (!wire_failed(wire) && !became_ready(wire->fd, events))
        wire_fail(wire, "no answer within %d s", (int)options.timeout);
}

/* Takes the result of a read or write, and returns the bytes that it moved. */
static size_t bytes_moved(struct wire *wire, ssize_t result) {
    if (result == 0)
        wire_fail(wire, "closed the connection");
    else if (result < 0 && errno == EPROTO && wire->tls)
        wire_fail(wire, "TLS failed: %s", tls_problem(wire->tls));
    else if (result < 0 && errno != EAGAIN)
        wire_fail(wire, "%s", strerror(errno));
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
        /* A server stops reading while its replies are unread, so take them meanwhile. */
        if (count == 0 && !wire_failed(wire) && receive(wire))
            await(wire, (short)(wait_for | POLLIN));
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
    return line;
}

bool wire_try_line(struct wire *wire, struct str *line) {
    while (!take_line(wire, line))
        if (wire_failed(wire) || receive(wire))
            return false;
    return true;
}

struct str wire_block(struct wire *wire, size_t size) {
    while (!wire_failed(wire) && unread(wire).len < size + 2)
        await_more(wire);
    if (!wire_failed(wire) && !str_starts_with(str_skip(unread(wire), size), STR("\r\n")))
        wire_fail(wire, "sent a value of the wrong length");
    if (wire_failed(wire))
        return STR("");
    struct str block = {unread(wire).at, size};
    wire->consumed += size + 2;
    return block;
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
        if (became_ready(fd, POLLOUT))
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
        wire_fail(wire, "cannot resolve the name: %s", gai_strerror(error));
        return 0;
    }
    for (const struct addrinfo *next = found; next && wire->fd < 0; next = next->ai_next)
        error = connect_to(wire, next->ai_addr, next->ai_addrlen);
    freeaddrinfo(found);
    if (!error)
        setsockopt(wire->fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    return error;
}

/* "user password", from the first line of --auth-file that is not blank. */
static const char *read_credentials(void) {
    FILE *file = fopen(options.auth_file, "r");
    if (!file)
        die("cannot read %s: %s", options.auth_file, strerror(errno));
    char *line = NULL;
    size_t room = 0;
    struct str entry = STR("");
    while (entry.len == 0 && getline(&line, &room, file) > 0) {
        struct str text = str_of(line);
        entry = next_typed_line(&text);
    }
    fclose(file);

    struct str user = str_trim(str_cut(&entry, ':'));
    struct str password = str_trim(entry);
    if (user.len == 0 || password.len == 0)
        die("%s must start with a line of user:password", options.auth_file);
    struct buf credentials = {0};
    buf_printf(&credentials, "%.*s %.*s", (int)user.len, user.at, (int)password.len, password.at);
    free(line);
    return allocated(credentials.data);
}

/* A login looks like a `set`, and a server that wants none would store the password. So ask. */
static void greet(struct wire *wire, const char *credentials) {
    struct str reply = wire_ask(wire, "version");
    if (str_starts_with(reply, STR("VERSION ")))
        return;
    if (!str_eq(reply, STR("CLIENT_ERROR unauthenticated"))) {
        wire_fail(wire, "does not speak the memcached text protocol: %s", printable(reply));
    } else if (!credentials) {
        wire_fail(wire, "needs a login; give --auth-file");
    } else {
        reply = wire_ask(wire, "set auth 0 0 %zu\r\n%s", strlen(credentials), credentials);
        if (!str_eq(reply, STR("STORED")))
            wire_fail(wire, "refused the login: %s", printable(reply));
    }
}

void wire_open(struct wire *wire, const struct server *server, enum wire_mode mode) {
    static const char *credentials;
    if (options.auth_file && !credentials)
        credentials = read_credentials();

    *wire = (struct wire){.server = server, .mode = mode, .fd = -1};
    int error = server->port ? connect_tcp(wire) : connect_unix(wire);
    if (error)
        wire_fail(wire, "cannot connect: %s", strerror(error));
    if (wire_failed(wire))
        return;
    if (options.tls || options.tls_ca || options.tls_cert || options.tls_key)
        wire->tls = tls_start(wire->fd, server->port ? server->host : "localhost");
    greet(wire, credentials);
}

void wire_close(struct wire *wire) {
    tls_free(wire->tls);
    if (wire->server && wire->fd >= 0)
        close(wire->fd);
    buf_free(&wire->in);
    buf_free(&wire->out);
    *wire = (struct wire){0};
}

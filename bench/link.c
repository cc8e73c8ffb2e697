#include "bench/link.h"

#include <arpa/inet.h>
#include <err.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/encode.h"

#ifdef HAVE_OPENSSL
#include <openssl/ssl.h>

/* The server's certificate is a throwaway one on loopback, and is not verified. */
static SSL *tls_connect(int fd) {
    static SSL_CTX *context;
    if (!context)
        context = SSL_CTX_new(TLS_client_method());
    SSL *tls = SSL_new(context);
    if (!tls || !SSL_set_fd(tls, fd) || SSL_connect(tls) != 1)
        errx(1, "the TLS handshake failed");
    return tls;
}
#else
static struct ssl_st *tls_connect(int fd) {
    (void)fd;
    errx(1, "built without TLS: install libssl-dev and configure again");
}
#define SSL_free(tls) ((void)0)
#define SSL_read(tls, into, room) (-1)
#define SSL_write(tls, bytes, count) (-1)
#endif

enum { SOURCE_ADDRESSES = 64, READ_SIZE = 64 * KB, SHOWN_BYTES = 100 };

static void set_option(int fd, int level, int name, const void *value, socklen_t size) {
    if (setsockopt(fd, level, name, value, size) != 0)
        err(1, "setsockopt");
}

static void connect_unix(int fd, const char *path) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (strlen(path) >= sizeof address.sun_path)
        errx(1, "the socket path is too long: %s", path);
    memcpy(address.sun_path, path, strlen(path) + 1);
    if (connect(fd, (struct sockaddr *)&address, sizeof address) != 0)
        err(1, "cannot connect to %s", path);
}

static void bind_next_loopback_address(int fd) {
    static uint32_t turn;
    struct sockaddr_in source = {.sin_family = AF_INET};
    source.sin_addr.s_addr = htonl(INADDR_LOOPBACK + turn++ % SOURCE_ADDRESSES);
    set_option(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, &(int){1}, sizeof(int));
    if (bind(fd, (struct sockaddr *)&source, sizeof source) != 0)
        err(1, "bind");
}

static void connect_loopback(int fd, size_t port) {
    if (port == 0 || port > UINT16_MAX)
        errx(2, "--port must be from 1 to 65535");
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(port)};
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    if (connect(fd, (struct sockaddr *)&address, sizeof address) != 0)
        err(1, "cannot connect to 127.0.0.1:%zu", port);
}

static struct link connect_to(const struct endpoint *server) {
    bool local = server->transport == TRANSPORT_UNIX;
    bool datagrams = server->transport == TRANSPORT_UDP;
    struct link link = {.transport = server->transport};
    link.fd = socket(local ? AF_UNIX : AF_INET, datagrams ? SOCK_DGRAM : SOCK_STREAM, 0);
    if (link.fd < 0)
        err(1, "socket");
    struct timeval patience = {.tv_sec = PATIENCE_SECONDS};
    set_option(link.fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    set_option(link.fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);

    if (local) {
        connect_unix(link.fd, server->path);
        return link;
    }
    if (!datagrams)
        set_option(link.fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    if (server->many_sources)
        bind_next_loopback_address(link.fd);
    connect_loopback(link.fd, server->port);
    if (server->transport == TRANSPORT_TLS) {
        (void)signal(SIGPIPE, SIG_IGN); /* OpenSSL sends without MSG_NOSIGNAL */
        link.tls = tls_connect(link.fd);
    }
    return link;
}

static void log_in(struct link *link, const char *login) {
    struct str password = str_of(login);
    struct str user = str_cut(&password, ':');
    struct buf request = {0};
    buf_printf(&request, "set login 0 0 %zu\r\n%.*s %s\r\n", user.len + 1 + password.len,
               (int)user.len, user.at, password.at);
    link_send(link, &request);
    buf_free(&request);
    struct str reply = link_line(link);
    if (!str_eq(reply, STR("STORED")))
        wrong_reply(reply);
}

struct link link_open(const struct endpoint *server) {
    struct link link = connect_to(server);
    if (server->login)
        log_in(&link, server->login);
    return link;
}

void link_close(struct link *link) {
    SSL_free(link->tls);
    close(link->fd);
    buf_free(&link->received);
}

void link_send(struct link *link, struct buf *bytes) {
    if (bytes->failed)
        errx(1, "out of memory");
    for (struct str rest = buf_str(bytes); rest.len > 0;) {
        ssize_t sent = link->tls ? SSL_write(link->tls, rest.at, (int)MIN(rest.len, MB))
                                 : send(link->fd, rest.at, rest.len, MSG_NOSIGNAL);
        if (sent <= 0)
            err(1, "cannot send to the server");
        rest = str_skip(rest, sent);
    }
    bytes->len = 0;
}

static size_t receive(struct link *link, char *into, size_t room, int flags) {
    ssize_t count =
        link->tls ? SSL_read(link->tls, into, (int)room) : recv(link->fd, into, room, flags);
    if (count == 0)
        errx(1, "the server closed the connection");
    if (count < 0)
        err(1, "no reply from the server");
    return count;
}

size_t link_receive(struct link *link, char *into, size_t room) {
    return receive(link, into, room, 0);
}

size_t link_discard(struct link *link, char *into, size_t room) {
    return receive(link, into, room, link->transport == TRANSPORT_TCP ? MSG_TRUNC : 0);
}

static struct str unread(const struct link *link) {
    return str_skip(buf_str(&link->received), link->taken);
}

static void read_more(struct link *link) {
    if (link->taken > 0)
        buf_consume(&link->received, link->taken);
    link->taken = 0;
    char *room = buf_reserve(&link->received, READ_SIZE);
    if (!room)
        errx(1, "out of memory");
    link->received.len += link_receive(link, room, READ_SIZE);
}

struct str link_take(struct link *link, size_t count) {
    while (unread(link).len < count)
        read_more(link);
    struct str bytes = {unread(link).at, count};
    link->taken += count;
    return bytes;
}

struct str link_line(struct link *link) {
    const char *end;
    while (!(end = memchr(unread(link).at, '\n', unread(link).len)))
        read_more(link);
    return str_trim(link_take(link, end + 1 - unread(link).at));
}

void wrong_reply(struct str reply) {
    struct buf shown = {0};
    percent_escape(&shown, (struct str){reply.at, MIN(reply.len, SHOWN_BYTES)});
    errx(1, "wrong reply: %.*s", (int)shown.len, buf_str(&shown).at);
}

double seconds_on(clockid_t clock) {
    struct timespec time;
    if (clock_gettime(clock, &time) != 0)
        err(1, "cannot read the server's CPU time");
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

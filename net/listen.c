#include "net/listen.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/log.h"
#include "net/datagram.h"

#define SOCKET_FLAGS (SOCK_NONBLOCK | SOCK_CLOEXEC)

struct listener *listeners;

static bool owns_socket_file;

static struct listener default_style(void) {
    return (struct listener){.tls = settings.ssl_enabled ? TLS_ON : TLS_OFF,
                             .protocol = (enum protocol_choice)settings.binding_protocol};
}

static void turn_on(int fd, int level, int option) {
    setsockopt(fd, level, option, &(int){1}, sizeof(int));
}

void listen_prepare_tcp(int fd) {
    turn_on(fd, IPPROTO_TCP, TCP_NODELAY);
    turn_on(fd, SOL_SOCKET, SO_KEEPALIVE);
}

/* Has each datagram say which of our addresses it came to, and makes room for long replies. */
static void prepare_for_datagrams(int fd, const union address *address) {
    if (address->any.sa_family == AF_INET6 && IN6_IS_ADDR_UNSPECIFIED(&address->ip6.sin6_addr))
        turn_on(fd, IPPROTO_IPV6, IPV6_RECVPKTINFO);
    if (address->any.sa_family == AF_INET && address->ip4.sin_addr.s_addr == htonl(INADDR_ANY))
        turn_on(fd, IPPROTO_IP, IP_PKTINFO);
    setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &(int){DATAGRAM_REPLY_MAX}, sizeof(int));
}

/* Takes `fd`, which is bound, and asks the kernel for its address and type. `style` gives the TLS
 * mode and the protocol. Returns NULL after logging why it failed. */
static const struct listener *add_listener(int fd, struct listener style) {
    union {
        union address ip;
        struct sockaddr_un local;
        char with_closing_nul[sizeof(struct sockaddr_un) + 1];
    } bound;
    memset(&bound, 0, sizeof bound);
    int type = 0;
    struct listener *listener = malloc(sizeof *listener);
    if (!listener || getsockname(fd, &bound.ip.any, &(socklen_t){sizeof bound.local}) ||
        getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof type})) {
        log_line("cannot listen on descriptor %d: %m", fd);
        free(listener);
        close(fd);
        return NULL;
    }
    *listener = style;
    listener->fd = fd;
    listener->address = bound.ip;
    if (bound.ip.any.sa_family == AF_UNIX) {
        listener->transport = TRANSPORT_UNIX;
        buf_printf(&listener->name, "unix:%s", bound.local.sun_path);
    } else {
        listener->transport = type == SOCK_DGRAM ? TRANSPORT_UDP : TRANSPORT_TCP;
        address_describe(&bound.ip, type == SOCK_DGRAM ? "udp" : "tcp", &listener->name);
    }
    if (listener->transport == TRANSPORT_TCP)
        listen_prepare_tcp(fd); /* accepted sockets inherit it */
    else if (listener->transport == TRANSPORT_UDP)
        prepare_for_datagrams(fd, &listener->address);
    struct listener **last = &listeners;
    while (*last)
        last = &(*last)->next;
    *last = listener;
    if (listener->transport != TRANSPORT_TCP)
        listener->tls = TLS_OFF;
    if (!listener->name.failed)
        return listener;
    log_line("out of memory");
    return NULL;
}

bool listen_adopt(int fd) {
    fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK);
    struct listener style = default_style();
    style.adopted = true;
    const struct listener *added = add_listener(fd, style);
    if (!added)
        return false;
    struct buf why = {0};
    return endpoint_check_tls(&settings, style.tls, added->transport, &why) ||
           log_cause(added->name.data, &why);
}

/* Returns the socket, or -1 with errno set. */
static int bind_socket(const struct sockaddr *address, socklen_t size, int type, bool shared) {
    int fd = socket(address->sa_family, type | SOCKET_FLAGS, 0);
    if (fd < 0)
        return -1;
    if (type == SOCK_STREAM)
        turn_on(fd, SOL_SOCKET, SO_REUSEADDR);
    if (shared)
        turn_on(fd, SOL_SOCKET, SO_REUSEPORT);
    if (address->sa_family == AF_INET6)
        turn_on(fd, IPPROTO_IPV6, IPV6_V6ONLY);
    if (bind(fd, address, size) == 0)
        return fd;
    int error = errno;
    close(fd);
    errno = error;
    return -1;
}

int listen_again(const struct listener *listener) {
    /* The first socket was bound without this, so a second server still finds the port taken. */
    turn_on(listener->fd, SOL_SOCKET, SO_REUSEPORT);
    int fd = bind_socket(&listener->address.any, sizeof listener->address, SOCK_DGRAM, true);
    if (fd >= 0)
        prepare_for_datagrams(fd, &listener->address);
    return fd;
}

/* Two entries of -l may name one address, as localhost and 127.0.0.1 do, and then share a socket.
 * If they differ in TLS or protocol they cannot, and binding the second fails. */
static bool is_bound(const struct addrinfo *wanted, struct listener style) {
    for (const struct listener *listener = listeners; listener; listener = listener->next) {
        bool udp = listener->transport == TRANSPORT_UDP;
        if (udp == (wanted->ai_socktype == SOCK_DGRAM) && (udp || listener->tls == style.tls) &&
            listener->protocol == style.protocol &&
            memcmp(&listener->address, wanted->ai_addr, wanted->ai_addrlen) == 0)
            return true;
    }
    return false;
}

static void log_bind_failure(const struct addrinfo *wanted, int error) {
    union address address;
    struct buf name = {0};
    memcpy(&address, wanted->ai_addr, wanted->ai_addrlen);
    address_describe(&address, wanted->ai_socktype == SOCK_DGRAM ? "udp" : "tcp", &name);
    log_line("cannot listen on %s: %s", buf_str(&name).at, strerror(error));
    buf_free(&name);
}

/* A name may have addresses that this machine lacks, such as ::1 without IPv6. That is a failure
 * only if it has none of them. */
static bool listen_on(struct str where, int port, int type, struct listener style) {
    struct buf why = {0};
    struct addrinfo *found = address_resolve(where, port, type, &why);
    if (!found)
        return log_cause("-l", &why);
    bool any = false;
    bool failed = false;
    for (const struct addrinfo *at = found; at && !failed; at = at->ai_next) {
        if (is_bound(at, style)) {
            any = true;
            continue;
        }
        int fd = bind_socket(at->ai_addr, at->ai_addrlen, type, false);
        int error = errno;
        bool lacking = error == EAFNOSUPPORT || error == EADDRNOTAVAIL;
        bool optional = any || at->ai_next || (at->ai_family == AF_INET6 && listeners);
        failed = fd >= 0 ? !add_listener(fd, style) : !(lacking && optional);
        any |= fd >= 0;
        if (fd < 0 && (failed || settings.inter))
            log_bind_failure(at, error);
    }
    freeaddrinfo(found);
    return !failed;
}

static bool listen_on_all(int port, int type) {
    struct str list = endpoint_list(&settings);
    for (struct str entry; port != 0 && (entry = endpoint_cut(&list)).len > 0;) {
        struct endpoint endpoint;
        struct buf why = {0};
        if (!endpoint_parse(&settings, entry, &endpoint, &why))
            return log_cause("-l", &why);
        struct listener style = {.tls = endpoint.tls, .protocol = endpoint.protocol};
        if (!listen_on(endpoint.address, port, type, style))
            return false;
    }
    return true;
}

/* A socket file that nobody answers at was left by a server that died. */
static void remove_if_stale(const struct sockaddr_un *address) {
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCKET_FLAGS, 0);
    if (fd < 0)
        return;
    struct stat file;
    if (lstat(address->sun_path, &file) == 0 && S_ISSOCK(file.st_mode) &&
        connect(fd, (const struct sockaddr *)address, sizeof *address) != 0 &&
        errno == ECONNREFUSED)
        unlink(address->sun_path);
    close(fd);
}

/* endpoint_check_all() has seen to it that the path fits. */
static bool listen_on_path(const char *path) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    memcpy(address.sun_path, path, strlen(path));
    remove_if_stale(&address);
    mode_t old_mask = umask(~(mode_t)settings.umask & 0777);
    int fd = bind_socket((const struct sockaddr *)&address, sizeof address, SOCK_STREAM, false);
    umask(old_mask);
    if (fd < 0)
        return log_failure("cannot listen on %s: %m", path);
    owns_socket_file = true;
    return add_listener(fd, default_style()) != NULL;
}

bool listen_bind(void) {
    return listen_on_all((int)settings.tcpport, SOCK_STREAM) &&
           listen_on_all((int)settings.udpport, SOCK_DGRAM);
}

bool listen_open(void) {
    /* A socket file that refused connections would look stale, so it is made only now. */
    if (settings.domain_socket && !listeners && !listen_on_path(settings.domain_socket))
        return false;
    for (const struct listener *listener = listeners; listener; listener = listener->next) {
        if (listener->transport != TRANSPORT_UDP && !listener->adopted &&
            listen(listener->fd, (int)settings.tcp_backlog) != 0)
            return log_failure("cannot listen on %s: %m", listener->name.data);
    }
    return true;
}

void listen_close(void) {
    if (owns_socket_file)
        unlink(settings.domain_socket);
    owns_socket_file = false;
    for (struct listener *next; listeners; listeners = next) {
        next = listeners->next;
        close(listeners->fd);
        buf_free(&listeners->name);
        free(listeners);
    }
}

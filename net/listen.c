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

#define LOOPBACK "127.0.0.1,[::1]"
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

enum certificate_demand listen_certificate_demand(enum tls_mode mode) {
    if (mode == TLS_ON) /* 3 differs from 2 only on renegotiation, which is never allowed */
        return (enum certificate_demand)MIN(settings.ssl_verify_mode, CERTIFICATE_REQUIRED);
    return mode == TLS_MUTUAL ? CERTIFICATE_REQUIRED : CERTIFICATE_IGNORED;
}

/* Has each datagram say which of our addresses it came to, and makes room for long replies. */
static void prepare_for_datagrams(int fd, const union address *address) {
    if (address->any.sa_family == AF_INET6 && IN6_IS_ADDR_UNSPECIFIED(&address->ip6.sin6_addr))
        turn_on(fd, IPPROTO_IPV6, IPV6_RECVPKTINFO);
    if (address->any.sa_family == AF_INET && address->ip4.sin_addr.s_addr == htonl(INADDR_ANY))
        turn_on(fd, IPPROTO_IP, IP_PKTINFO);
    setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &(int){DATAGRAM_REPLY_MAX}, sizeof(int));
}

/* Only TCP has TLS. The others must not become a way around client certificates. */
static bool settle_tls(struct listener *listener) {
    bool required = listen_certificate_demand(listener->tls) == CERTIFICATE_REQUIRED;
    if (listener->transport != TRANSPORT_TCP)
        listener->tls = TLS_OFF;
    if (required && listener->transport == TRANSPORT_UDP)
        return log_failure("-U: %s cannot require client certificates, since UDP has no TLS",
                           listener->name.data);
    if (required && listener->transport == TRANSPORT_TCP && !settings.ssl_ca_cert)
        return log_failure("%s requires client certificates, which needs -o ssl_ca_cert=PATH",
                           listener->name.data);
    return true;
}

/* Takes `fd`, which is bound, and finds out the rest from it. */
static bool add_listener(int fd, struct listener style) {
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
        return false;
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
    if (listener->transport == TRANSPORT_TCP) { /* accepted sockets inherit these */
        turn_on(fd, IPPROTO_TCP, TCP_NODELAY);
        turn_on(fd, SOL_SOCKET, SO_KEEPALIVE);
        /* The first reply carries the first acknowledgement, which saves a packet. */
        setsockopt(fd, IPPROTO_TCP, TCP_QUICKACK, &(int){0}, sizeof(int));
    } else if (listener->transport == TRANSPORT_UDP) {
        prepare_for_datagrams(fd, &listener->address);
    }
    struct listener **last = &listeners;
    while (*last)
        last = &(*last)->next;
    *last = listener;
    return listener->name.failed ? log_failure("out of memory") : settle_tls(listener);
}

bool listen_adopt(int fd) {
    fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK);
    struct listener style = default_style();
    style.adopted = true;
    return add_listener(fd, style);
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
    if (bind(fd, address, size) == 0 &&
        (type != SOCK_STREAM || listen(fd, (int)settings.tcp_backlog) == 0))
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

/* Two entries of -l may name one address, as localhost and 127.0.0.1 do. If they ask
 * for different things there, the second is left to fail. */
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
    struct addrinfo *found = address_resolve(where, port, type);
    bool any = false;
    bool failed = !found;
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
    if (found)
        freeaddrinfo(found);
    return !failed;
}

static bool take_prefix(struct str *entry, const char *prefix) {
    bool found = str_starts_with(*entry, str_of(prefix));
    if (found)
        *entry = str_skip(*entry, strlen(prefix));
    return found;
}

/* [notls:|btls:|mtls:][proto[NAME]:][tag[NAME]:] */
static bool read_style(struct str *entry, struct listener *style) {
    static const char *const tls_prefixes[] = {
        [TLS_OFF] = "notls:", [TLS_BASIC] = "btls:", [TLS_MUTUAL] = "mtls:"};
    for (enum tls_mode mode = TLS_OFF; mode <= TLS_MUTUAL; mode++) {
        if (mode != TLS_ON && take_prefix(entry, tls_prefixes[mode])) {
            if (!settings.ssl_enabled)
                return log_failure("-l: %s needs -Z", tls_prefixes[mode]);
            style->tls = mode;
        }
    }
    if (take_prefix(entry, "proto[ascii]:"))
        style->protocol = PROTOCOL_ASCII;
    else if (take_prefix(entry, "proto[binary]:"))
        style->protocol = PROTOCOL_BINARY;
    else if (take_prefix(entry, "proto[negotiating]:"))
        style->protocol = PROTOCOL_AUTO;
    else if (take_prefix(entry, "proto["))
        return log_failure("-l: the protocol in proto[%.*s is not supported", (int)entry->len,
                           entry->at);
    if (take_prefix(entry, "tag[")) { /* a tag means something only to stock's proxy */
        str_cut(entry, ']');
        take_prefix(entry, ":");
    }
    return true;
}

static bool listen_on_all(int port, int type) {
    struct str list = str_of(settings.inter ? settings.inter : LOOPBACK);
    while (port != 0 && list.len > 0) {
        struct str entry = str_trim(str_cut(&list, ','));
        struct listener style = default_style();
        if (entry.len > 0 && !(read_style(&entry, &style) && listen_on(entry, port, type, style)))
            return false;
    }
    return port == 0 || listeners || log_failure("-l names no address");
}

/* A socket file that nobody answers at was left by a server that died. */
static void remove_if_stale(const struct sockaddr_un *address) {
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCKET_FLAGS, 0);
    if (fd < 0)
        return;
    if (connect(fd, (const struct sockaddr *)address, sizeof *address) != 0 &&
        errno == ECONNREFUSED)
        unlink(address->sun_path);
    close(fd);
}

static bool listen_on_path(const char *path) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (strlen(path) >= sizeof address.sun_path)
        return log_failure("-s %s: the path is too long for a socket", path);
    if (!*path) /* that would be an abstract socket, which no permissions guard */
        return log_failure("-s: the path is empty");
    struct stat file;
    if (lstat(path, &file) == 0 && !S_ISSOCK(file.st_mode))
        return log_failure("-s %s: that exists, and is not a socket", path);
    memcpy(address.sun_path, path, strlen(path));
    remove_if_stale(&address);
    mode_t old_mask = umask(~(mode_t)settings.umask & ACCESSPERMS);
    int fd = bind_socket((const struct sockaddr *)&address, sizeof address, SOCK_STREAM, false);
    umask(old_mask);
    if (fd < 0)
        return log_failure("cannot listen on %s: %m", path);
    owns_socket_file = true;
    return add_listener(fd, default_style());
}

bool listen_open(void) {
    if (settings.domain_socket)
        return listen_on_path(settings.domain_socket);
    return listen_on_all((int)settings.tcpport, SOCK_STREAM) &&
           listen_on_all((int)settings.udpport, SOCK_DGRAM);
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

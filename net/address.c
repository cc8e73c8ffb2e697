#include "net/address.h"

#include <arpa/inet.h>
#include <stdio.h>

/* Takes the port off `host`. A bare IPv6 address has several colons, and no port. */
static bool split_port(struct str *host, uint64_t *port) {
    struct str rest = *host;
    if (str_starts_with(rest, STR("["))) {
        rest = str_skip(rest, 1);
        *host = str_cut(&rest, ']');
        if (rest.at[-1] != ']' || (rest.len > 0 && rest.at[0] != ':'))
            return false;
    } else {
        const char *colon = memchr(rest.at, ':', rest.len);
        if (!colon || colon != memrchr(rest.at, ':', rest.len))
            return true;
        host->len = (size_t)(colon - rest.at);
        rest = str_skip(rest, host->len);
    }
    return rest.len == 0 || (str_to_u64(str_skip(rest, 1), port) && *port <= UINT16_MAX);
}

static bool split(struct str *host, uint64_t *port, struct buf *why) {
    if (split_port(host, port) && host->len > 0 && host->len < NI_MAXHOST)
        return true;
    buf_put(why, STR("expected HOST or HOST:PORT, with a port up to 65535"));
    return false;
}

bool address_check(struct str text, struct buf *why) {
    return split(&text, &(uint64_t){0}, why);
}

struct addrinfo *address_resolve(struct str text, int port, int socket_type, struct buf *why) {
    struct str host = text;
    uint64_t port_number = (uint64_t)MAX(port, 0);
    char name[NI_MAXHOST];
    char service[U64_DIGITS + 1];
    if (!split(&host, &port_number, why))
        return NULL;
    snprintf(name, sizeof name, "%.*s", (int)host.len, host.at);
    *format_u64(service, port_number) = '\0';
    struct addrinfo hints = {.ai_flags = AI_PASSIVE | AI_NUMERICSERV, .ai_socktype = socket_type};
    struct addrinfo *found = NULL;
    int error = getaddrinfo(strcmp(name, "*") == 0 ? NULL : name, service, &hints, &found);
    if (error)
        buf_printf(why, "cannot resolve %s: %s", name, gai_strerror(error));
    return error ? NULL : found;
}

unsigned address_port(const union address *address) {
    if (address->any.sa_family == AF_UNIX)
        return 0;
    return ntohs(address->any.sa_family == AF_INET6 ? address->ip6.sin6_port
                                                    : address->ip4.sin_port);
}

const char *address_host(const union address *address, char text[INET6_ADDRSTRLEN]) {
    if (address->any.sa_family == AF_UNIX)
        return "unix";
    const void *bytes = address->any.sa_family == AF_INET6 ? (const void *)&address->ip6.sin6_addr
                                                           : (const void *)&address->ip4.sin_addr;
    return inet_ntop(address->any.sa_family, bytes, text, INET6_ADDRSTRLEN);
}

void address_show(const union address *address, struct buf *out) {
    char text[INET6_ADDRSTRLEN];
    buf_printf(out, address->any.sa_family == AF_INET6 ? "[%s]" : "%s",
               address_host(address, text));
    if (address->any.sa_family != AF_UNIX)
        buf_printf(out, ":%u", address_port(address));
}

void address_describe(const union address *address, const char *transport, struct buf *out) {
    buf_printf(out, address->any.sa_family == AF_INET6 ? "%s6:" : "%s:", transport);
    address_show(address, out);
}

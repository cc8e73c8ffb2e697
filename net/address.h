/* address.h: socket addresses, from text and to text. */
#pragma once

#include <netdb.h>
#include <netinet/in.h>

#include "base/buf.h"

/* Large enough for any peer; a Unix one has only its family. */
union address {
    struct sockaddr any;
    struct sockaddr_in ip4;
    struct sockaddr_in6 ip6;
};

/* Whether the text has one of the forms below. If not, says why. */
bool address_check(struct str text, struct buf *why);

/* Resolves HOST, HOST:PORT, [HOST] or [HOST]:PORT for listening; * is every interface. `port` is
 * for when the text has none, and -1 is any free one. The caller frees the list with
 * freeaddrinfo(). On failure it says why, and returns NULL. */
struct addrinfo *address_resolve(struct str text, int port, int socket_type, struct buf *why);

unsigned address_port(const union address *address);
const char *address_host(const union address *address, char text[INET6_ADDRSTRLEN]);

/* Appends, for example, 127.0.0.1:50000, [::1]:50000 or unix. */
void address_show(const union address *address, struct buf *out);

/* Appends, for example, tcp:127.0.0.1:11211 or tcp6:[::1]:11211, and a NUL that is not counted. */
void address_describe(const union address *address, const char *transport, struct buf *out);

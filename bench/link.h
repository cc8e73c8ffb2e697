/* link.h: a blocking connection to a server on this machine.
 * Any failure, and a server that is silent for PATIENCE_SECONDS, ends the program. */
#pragma once

#include <time.h>

#include "base/buf.h"

enum { PATIENCE_SECONDS = 20 };

enum transport { TRANSPORT_TCP, TRANSPORT_UDP, TRANSPORT_TLS, TRANSPORT_UNIX };

struct endpoint {
    enum transport transport;
    size_t port;
    const char *path;  /* for TRANSPORT_UNIX */
    const char *login; /* user:password for a server under -Y, or NULL */
    bool many_sources; /* for short connections, which would use up the ports of one address */
};

struct link {
    int fd;
    enum transport transport;
    struct ssl_st *tls;
    struct buf received; /* for link_line() and link_take() */
    size_t taken;
};

struct link link_open(const struct endpoint *server);
void link_close(struct link *link);

/* Sends all of `bytes` and empties the buffer. */
void link_send(struct link *link, struct buf *bytes);

/* Both wait for at least one byte and return the count. The second may leave `into` unwritten,
 * which spares the client a copy. */
size_t link_receive(struct link *link, char *into, size_t room);
size_t link_discard(struct link *link, char *into, size_t room);

/* The next line without its CRLF, or the next `count` bytes. Valid until either is called again. */
struct str link_line(struct link *link);
struct str link_take(struct link *link, size_t count);

/* Ends the program, showing the start of what the server should not have sent. */
_Noreturn void wrong_reply(struct str reply);

double seconds_on(clockid_t clock);

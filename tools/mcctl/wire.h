/* wire.h: one connection to a server, over TCP, TLS or a Unix socket.
 *
 * Requests are appended to `out`, and sent when a reply is awaited. What a read returns is
 * borrowed from the connection until the next read. The mode says which failures end the program,
 * with a message that names the server. Any other sets `problem`; from then on writes are dropped
 * and reads return nothing, so a caller may check once, at the end.
 *
 * Each connection belongs to one thread at a time. */
#pragma once

#include "base/buf.h"
#include "tools/mcctl/servers.h"

#define MAX_VALUE GB /* the most that any server takes */

enum wire_mode {
    WIRE_MUST_WORK,
    WIRE_MAY_BREAK, /* the server may go away or fall silent, but must not refuse anything */
    WIRE_MAY_FAIL,
};

struct wire {
    const struct server *server; /* NULL while closed */
    enum wire_mode mode;
    int fd;
    double timeout; /* seconds of silence that break it; --timeout at first */
    struct ssl_st *tls;
    struct buf out;
    struct buf in;
    size_t consumed; /* bytes at the start of `in` that were already returned */
    char problem[200];
    bool is_broken; /* the problem is with the connection, and not a reply of the server's */
};

/* Loads the certificates that the options name. Call it before wire_connect(). */
void wire_setup(void);

/* Only connects; login_open() also logs in. */
void wire_connect(struct wire *wire, const struct server *server, enum wire_mode mode);

/* Does nothing to a connection that is zeroed or closed. */
void wire_close(struct wire *wire);

/* For a reply that the caller cannot accept. Only the first failure counts. */
void wire_fail(struct wire *wire, const char *format, ...) PRINTF_LIKE(2);

/* If `other` has failed, makes `wire` fail in the same way. */
void wire_share_failure(struct wire *wire, const struct wire *other);

static inline bool wire_failed(const struct wire *wire) {
    return wire->problem[0] != '\0';
}

/* Sends all of `out`. */
void wire_flush(struct wire *wire);

/* The next line, without its CRLF or LF. */
struct str wire_line(struct wire *wire);

/* The same without waiting; false if no whole line has arrived. */
bool wire_try_line(struct wire *wire, struct str *line);

/* The next `size` bytes. */
struct str wire_bytes(struct wire *wire, size_t size);

/* The same, and CRLF must follow them. */
struct str wire_block(struct wire *wire, size_t size);

/* Sends one command, adding CRLF, and returns the first line of its reply. */
struct str wire_ask(struct wire *wire, const char *format, ...) PRINTF_LIKE(2);

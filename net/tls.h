/* tls.h: TLS through OpenSSL, under -Z. Reads and writes answer as those of stream.h do, and carry
 * out the handshake on their way. A `struct tls` belongs to its connection's thread. */
#pragma once

#include "net/stream.h"

#ifdef HAVE_OPENSSL

/* Loads the certificate and key if -Z was given, or logs why not. */
bool tls_start(void);
void tls_stop(void);

/* The two halves of a reload; see service/reload.c. */
bool tls_check(const struct settings *next, struct buf *why);
void tls_apply(void);

/* Loads them again for new connections, from any thread. On failure the old ones stay. */
bool tls_refresh(struct buf *why);

struct tls *tls_open(int fd, enum tls_mode mode, struct stats *stats);
/* Says goodbye if it can without waiting, and frees it. The socket stays open. */
void tls_close(struct tls *tls);

ssize_t tls_read(struct tls *tls, char *into, size_t room);
ssize_t tls_write(struct tls *tls, const struct iovec *segments, size_t count);
bool tls_has_buffered(const struct tls *tls);

#else /* -Z is refused, so no stream has a `struct tls`. */

static inline bool tls_start(void) {
    return true;
}

static inline void tls_stop(void) {}

static inline bool tls_check(const struct settings *next, struct buf *why) {
    (void)next, (void)why;
    return true;
}

static inline void tls_apply(void) {}

static inline bool tls_refresh(struct buf *why) {
    buf_put(why, STR("TLS not enabled"));
    return false;
}

#define tls_open(fd, mode, stats) ((void)(stats), NULL)
#define tls_close(tls) ((void)0)
#define tls_read(tls, into, room) STREAM_FAILED
#define tls_write(tls, segments, count) STREAM_FAILED
#define tls_has_buffered(tls) false

#endif

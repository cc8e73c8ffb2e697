/* stream.h: reading and writing a connection, with or without TLS. Nothing here blocks. */
#pragma once

#include <sys/socket.h>
#include <sys/uio.h>

#include "base/stats.h"
#include "net/listen.h"

struct tls;

struct stream {
    int fd;
    int wake_at;
    struct tls *tls;     /* NULL for none */
    struct stats *stats; /* counts the bytes */
    bool is_tcp;
    bool owes_ack; /* it has read since it last wrote */
};

/* What a read or a write returns in place of a count. A read returns 0 at the end. TLS may have to
 * write in order to read, and the reverse; the call is then repeated with the same bytes first. */
enum { STREAM_WANTS_READ = -1, STREAM_WANTS_WRITE = -2, STREAM_FAILED = -3 };

bool stream_open(struct stream *stream, int fd, const struct listener *listener,
                 struct stats *stats);
void stream_close(struct stream *stream);

ssize_t stream_read(struct stream *stream, const struct iovec *segments, size_t count);
ssize_t stream_write(struct stream *stream, const struct iovec *segments, size_t count);

/* Writes to the socket itself, for when the kernel does the TLS. */
ssize_t socket_write(int fd, const struct iovec *segments, size_t count);

/* Whether a read would find bytes although the socket has none. */
bool stream_has_buffered(const struct stream *stream);

/* Tells the peer that nothing more will be written. */
void stream_finish(struct stream *stream);

/* Call this before waiting. If no reply has acknowledged the bytes that were read, it does so now.
 * The kernel would delay that by 40 ms, and a client with Nagle's algorithm on or a small send
 * buffer sends no more until then. */
void stream_acknowledge(struct stream *stream);

/* Whether the peer has reset the connection. */
bool stream_is_broken(const struct stream *stream);

/* Has the socket count as readable only once it has so many bytes, or has ended. 0 is as at
 * first: any at all. */
void stream_wake_at(struct stream *stream, size_t bytes);

/* Bytes that have arrived and wait to be read. */
size_t stream_unread(const struct stream *stream);

/* Bytes written that the peer has not taken yet. */
int stream_unsent(const struct stream *stream);

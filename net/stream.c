#include "net/stream.h"

#include <errno.h>
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "net/tls.h"

bool stream_open(struct stream *stream, int fd, const struct listener *listener,
                 struct stats *stats) {
    *stream = (struct stream){.fd = fd};
    if (listener->tls != TLS_OFF)
        stream->tls = tls_open(fd, listener->tls, stats);
    return listener->tls == TLS_OFF || stream->tls;
}

void stream_close(struct stream *stream) {
    if (stream->tls)
        tls_close(stream->tls);
    close(stream->fd);
}

static ssize_t outcome(ssize_t count, ssize_t would_block) {
    if (count >= 0)
        return count;
    return errno == EAGAIN || errno == EINTR ? would_block : STREAM_FAILED;
}

ssize_t stream_read(struct stream *stream, char *into, size_t room) {
    if (!stream->tls)
        return outcome(recv(stream->fd, into, room, 0), STREAM_WANTS_READ);
    ssize_t count = tls_read(stream->tls, into, room);
    if (count == STREAM_WANTS_READ) /* the end of a handshake or part of a record draws no reply */
        stream_acknowledge(stream);
    return count;
}

ssize_t stream_read_runs(struct stream *stream, const struct iovec *runs, size_t count) {
    struct msghdr message = {.msg_iov = (struct iovec *)runs, .msg_iovlen = count};
    return outcome(recvmsg(stream->fd, &message, 0), STREAM_WANTS_READ);
}

ssize_t stream_write(struct stream *stream, const struct iovec *runs, size_t count) {
    if (stream->tls)
        return tls_write(stream->tls, runs, count);
    if (count == 1)
        return outcome(send(stream->fd, runs->iov_base, runs->iov_len, MSG_NOSIGNAL),
                       STREAM_WANTS_WRITE);
    struct msghdr message = {.msg_iov = (struct iovec *)runs, .msg_iovlen = count};
    return outcome(sendmsg(stream->fd, &message, MSG_NOSIGNAL), STREAM_WANTS_WRITE);
}

bool stream_has_buffered(const struct stream *stream) {
    return stream->tls && tls_has_buffered(stream->tls);
}

void stream_finish(struct stream *stream) {
    if (stream->tls)
        tls_close(stream->tls);
    stream->tls = NULL;
    shutdown(stream->fd, SHUT_WR);
}

void stream_acknowledge(const struct stream *stream) {
    setsockopt(stream->fd, IPPROTO_TCP, TCP_QUICKACK, &(int){1}, sizeof(int));
}

void stream_wake_at(struct stream *stream, size_t bytes) {
    if (stream->wake_at == (int)bytes)
        return;
    stream->wake_at = (int)bytes;
    setsockopt(stream->fd, SOL_SOCKET, SO_RCVLOWAT, &stream->wake_at, sizeof stream->wake_at);
}

size_t stream_unread(const struct stream *stream) {
    int bytes = 0;
    ioctl(stream->fd, SIOCINQ, &bytes);
    return (size_t)bytes;
}

int stream_unsent(const struct stream *stream) {
    int bytes = 0;
    ioctl(stream->fd, SIOCOUTQ, &bytes);
    return bytes;
}

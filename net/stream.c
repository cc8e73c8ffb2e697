#include "net/stream.h"

#include <errno.h>
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/check.h"
#include "net/tls.h"

bool stream_open(struct stream *stream, int fd, const struct listener *listener,
                 struct stats *stats) {
    *stream =
        (struct stream){.fd = fd, .stats = stats, .is_tcp = listener->transport == TRANSPORT_TCP};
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

static ssize_t socket_read(int fd, const struct iovec *segments, size_t count) {
    if (count == 1)
        return outcome(recv(fd, segments->iov_base, segments->iov_len, 0), STREAM_WANTS_READ);
    struct msghdr message = {.msg_iov = (struct iovec *)segments, .msg_iovlen = count};
    return outcome(recvmsg(fd, &message, 0), STREAM_WANTS_READ);
}

ssize_t socket_write(int fd, const struct iovec *segments, size_t count) {
    if (count == 1)
        return outcome(send(fd, segments->iov_base, segments->iov_len, MSG_NOSIGNAL),
                       STREAM_WANTS_WRITE);
    struct msghdr message = {.msg_iov = (struct iovec *)segments, .msg_iovlen = count};
    return outcome(sendmsg(fd, &message, MSG_NOSIGNAL), STREAM_WANTS_WRITE);
}

/* OpenSSL reads into one segment at a time, and gives a record or a few with each call. Every
 * segment but the last is filled before the next is begun. */
static ssize_t tls_read_segments(struct stream *stream, const struct iovec *segments,
                                 size_t count) {
    size_t total = 0;
    for (size_t index = 0, filled = 0; index < count;) {
        const struct iovec *segment = &segments[index];
        ssize_t got =
            tls_read(stream->tls, (char *)segment->iov_base + filled, segment->iov_len - filled);
        if (got <= 0)
            return total > 0 ? (ssize_t)total : got;
        total += (size_t)got;
        filled += (size_t)got;
        if (filled == segment->iov_len || index == count - 1) {
            index++;
            filled = 0;
        }
    }
    return (ssize_t)total;
}

ssize_t stream_read(struct stream *stream, const struct iovec *segments, size_t count) {
    ssize_t got = stream->tls ? tls_read_segments(stream, segments, count)
                              : socket_read(stream->fd, segments, count);
    /* TLS may have read a handshake or part of a record, and have no bytes to show for it. */
    stream->owes_ack |= got > 0 || stream->tls;
    if (got > 0)
        stat_add(stream->stats, bytes_read, (size_t)got);
    return got;
}

ssize_t stream_write(struct stream *stream, const struct iovec *segments, size_t count) {
    ssize_t sent = stream->tls ? tls_write(stream->tls, segments, count)
                               : socket_write(stream->fd, segments, count);
    if (sent > 0) {
        stream->owes_ack = false;
        stat_add(stream->stats, bytes_written, (size_t)sent);
    }
    return sent;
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

void stream_acknowledge(struct stream *stream) {
    if (unlikely(stream->owes_ack) && stream->is_tcp)
        setsockopt(stream->fd, IPPROTO_TCP, TCP_QUICKACK, &(int){1}, sizeof(int));
    stream->owes_ack = false;
}

bool stream_is_broken(const struct stream *stream) {
    struct pollfd probe = {.fd = stream->fd};
    return poll(&probe, 1, 0) > 0 && probe.revents & POLLERR;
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

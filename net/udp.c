#include "net/udp.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/log.h"
#include "net/datagram.h"
#include "net/listen.h"

#define REQUESTS_PER_TURN 16
#define DATAGRAMS_PER_SEND 64
#define REQUEST_BYTES_MAX (64 * KB) /* more than UDP can carry */

/* One request, and then its reply. */
struct exchange {
    union address peer;
    /* The address that the request came to, which a wildcard socket must be told to answer from. */
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(struct in6_pktinfo))];
    struct iovec room;
    struct frame frame;
    size_t reply_start, reply_size; /* in `replies` */
};

struct outbox {
    unsigned count;
    struct mmsghdr messages[DATAGRAMS_PER_SEND];
    struct iovec parts[DATAGRAMS_PER_SEND][2];
    struct frame frames[DATAGRAMS_PER_SEND];
};

/* One worker's socket at one address. */
struct udp {
    struct udp *next;
    struct worker *worker;
    const struct listener *listener;
    int fd;
    struct event *event;
    struct buf replies;
    struct mmsghdr received[REQUESTS_PER_TURN];
    struct exchange exchanges[REQUESTS_PER_TURN];
    char requests[REQUESTS_PER_TURN][REQUEST_BYTES_MAX]; /* resident only as far as used */
};

/* Sending */

/* What the socket will not take is lost, as it might be anywhere on its way. */
static void send_outbox(struct udp *udp, struct outbox *outbox) {
    for (unsigned done = 0; done < outbox->count;) {
        int sent = sendmmsg(udp->fd, outbox->messages + done, outbox->count - done, 0);
        if (sent < 0 && errno == EAGAIN)
            break;
        if (sent < 0)
            done++; /* one unreachable peer must not cost the others their replies */
        for (; sent > 0; sent--)
            stat_add(udp->worker->stats, bytes_written, outbox->messages[done++].msg_len);
    }
    outbox->count = 0;
}

/* IPv4 would send from the interface's first address, unless the interface is left open. */
static void answer_from_same_address(struct msghdr *message) {
    struct cmsghdr *control = CMSG_FIRSTHDR(message);
    if (control && control->cmsg_level == IPPROTO_IP)
        ((struct in_pktinfo *)CMSG_DATA(control))->ipi_ifindex = 0;
}

static void post_reply(struct udp *udp, unsigned index, struct outbox *outbox) {
    const struct exchange *exchange = &udp->exchanges[index];
    struct msghdr message = udp->received[index].msg_hdr;
    answer_from_same_address(&message);
    message.msg_iovlen = 2;
    for (size_t offset = 0; offset < exchange->reply_size; offset += DATAGRAM_PAYLOAD_MAX) {
        unsigned slot = outbox->count++;
        outbox->frames[slot] = datagram_reply_frame(exchange->frame, offset, exchange->reply_size);
        message.msg_iov = outbox->parts[slot];
        message.msg_iov[0] = (struct iovec){&outbox->frames[slot], sizeof(struct frame)};
        message.msg_iov[1] =
            (struct iovec){udp->replies.data + exchange->reply_start + offset,
                           MIN(exchange->reply_size - offset, DATAGRAM_PAYLOAD_MAX)};
        outbox->messages[slot].msg_hdr = message;
        if (outbox->count == DATAGRAMS_PER_SEND)
            send_outbox(udp, outbox);
    }
}

static void send_replies(struct udp *udp, unsigned first, unsigned end) {
    struct outbox outbox;
    outbox.count = 0;
    if (udp->replies.failed)
        stat_inc(udp->worker->stats, malloc_fails);
    for (unsigned i = first; i < end && !udp->replies.failed; i++)
        post_reply(udp, i, &outbox);
    send_outbox(udp, &outbox);
    udp->replies.len = 0;
    if (udp->replies.failed || udp->replies.cap > REPLY_BYTES_MAX)
        buf_free(&udp->replies);
}

/* Receiving */

static void await_request(struct udp *udp, unsigned index) {
    struct exchange *exchange = &udp->exchanges[index];
    exchange->room = (struct iovec){udp->requests[index], REQUEST_BYTES_MAX};
    udp->received[index].msg_hdr = (struct msghdr){.msg_name = &exchange->peer,
                                                   .msg_namelen = sizeof exchange->peer,
                                                   .msg_iov = &exchange->room,
                                                   .msg_iovlen = 1,
                                                   .msg_control = exchange->control,
                                                   .msg_controllen = sizeof exchange->control};
}

static void serve(struct udp *udp, unsigned index) {
    struct worker *worker = udp->worker;
    struct exchange *exchange = &udp->exchanges[index];
    struct str datagram = {udp->requests[index], udp->received[index].msg_len};
    stat_add(worker->stats, bytes_read, datagram.len);
    exchange->reply_start = udp->replies.len;
    /* A peer on our own port is another server, and the two would trade errors for ever. */
    if (address_port(&exchange->peer) != address_port(&udp->listener->address) &&
        datagram_take_frame(&datagram, &exchange->frame)) {
        struct session session;
        session_init(&session, worker->ctx, &worker->reply, &worker->batches, udp->fd, NULL,
                     udp->listener->protocol);
        session.peer = &exchange->peer;
        datagram_answer(&session, exchange->frame, datagram, &udp->replies);
    }
    exchange->reply_size = udp->replies.len - exchange->reply_start;
}

static void on_datagrams(int fd, short what, void *context) {
    (void)what;
    struct udp *udp = context;
    int received = recvmmsg(fd, udp->received, REQUESTS_PER_TURN, 0, NULL);
    unsigned count = (unsigned)MAX(received, 0);
    for (unsigned answered = 0, served = 0; served < count;) {
        serve(udp, served++);
        if (served == count || udp->replies.len >= REPLY_BYTES_MAX) {
            send_replies(udp, answered, served);
            answered = served;
        }
    }
    for (unsigned i = 0; i < count; i++)
        await_request(udp, i);
}

/* Starting and stopping */

static bool watch_socket(struct worker *worker, const struct listener *listener, int fd) {
    struct udp *udp = calloc(1, sizeof *udp);
    if (!udp) {
        close(fd);
        return false;
    }
    udp->next = worker->udp;
    udp->worker = worker;
    udp->listener = listener;
    udp->fd = fd;
    worker->udp = udp;
    for (unsigned i = 0; i < REQUESTS_PER_TURN; i++)
        await_request(udp, i);
    udp->event = event_new(worker->base, fd, EV_READ | EV_PERSIST, on_datagrams, udp);
    return udp->event && event_add(udp->event, NULL) == 0;
}

bool udp_start(struct worker *worker) {
    bool first = worker->ctx == cache_context(0);
    for (const struct listener *listener = listeners; listener; listener = listener->next) {
        /* An inherited socket's address may be one that we have no right to bind again. */
        if (listener->transport != TRANSPORT_UDP || (listener->adopted && !first))
            continue;
        int fd = first ? dup(listener->fd) : listen_again(listener);
        if (fd < 0 || !watch_socket(worker, listener, fd))
            return log_failure("cannot serve %s: %m", listener->name.data);
    }
    return true;
}

void udp_stop(struct worker *worker) {
    while (worker->udp) {
        struct udp *udp = worker->udp;
        worker->udp = udp->next;
        if (udp->event)
            event_free(udp->event);
        close(udp->fd);
        buf_free(&udp->replies);
        free(udp);
    }
}

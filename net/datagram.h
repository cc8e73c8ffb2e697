/* datagram.h: the UDP protocol, without its sockets. A request is one datagram: a frame, and then
 * what a TCP client would send. A reply is cut into as many as it needs, each with its frame. */
#pragma once

#include "proto.h"

/* With its frame, this fits an Ethernet packet and leaves room for tunnels. */
#define DATAGRAM_PAYLOAD_MAX ((size_t)1392)
/* A request whose replies come to more gets an error in their place. */
#define DATAGRAM_REPLY_MAX (2 * MB)

/* Big-endian, but for `request_id`, which only goes back as it came. */
struct frame {
    uint16_t request_id, sequence, count, reserved;
};

/* Takes the frame off the start of `datagram`. False if that is no request, nor the first part of
 * one, and so gets no answer. */
bool datagram_take_frame(struct str *datagram, struct frame *frame);

/* Runs the requests of `payload` in a new session, which it ends, and appends the replies to `out`.
 * The session must have no waker. */
void datagram_answer(struct session *session, struct frame frame, struct str payload,
                     struct buf *out);

/* The frame for the part of a reply of `size` bytes that begins at `offset`. */
struct frame datagram_reply_frame(struct frame request, size_t offset, size_t size);

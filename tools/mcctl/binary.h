/* binary.h: packets of the binary protocol. mcctl speaks it only under --sasl, because a server
 * with SASL logins (`memcached -S`) takes nothing else. It has no way to list keys. */
#pragma once

#include "base/binary_protocol.h"
#include "tools/mcctl/wire.h"

#define STATUS_NO_REPLY 0xffff

struct packet {
    uint16_t status; /* of a reply; on failure, `value` has the server's words for it */
    struct str extras;
    struct str key;
    struct str value;
};

/* Queues a request. */
void binary_request(struct wire *wire, enum binary_opcode opcode, struct packet request);

/* The next reply, which lasts until the next read; STATUS_NO_REPLY if the connection has failed. */
struct packet binary_read(struct wire *wire);

/* Both of those. */
struct packet binary_ask(struct wire *wire, enum binary_opcode opcode, struct packet request);

#include "tools/mcctl/binary.h"

#define REQUEST_MAGIC 0x80
#define REPLY_MAGIC 0x81

/* Numbers are big-endian. */
struct header {
    uint8_t magic;
    uint8_t opcode;
    uint16_t key_length;
    uint8_t extras_length;
    uint8_t data_type;
    uint16_t status;
    uint32_t body_length;
    uint32_t opaque;
    uint64_t cas;
};
_Static_assert(sizeof(struct header) == 24, "the header has no padding");

void binary_request(struct wire *wire, enum opcode opcode, struct packet request) {
    struct header header = {
        .magic = REQUEST_MAGIC,
        .opcode = opcode,
        .key_length = htobe16(request.key.len),
        .extras_length = (uint8_t)request.extras.len,
        .body_length = htobe32(request.extras.len + request.key.len + request.value.len),
    };
    buf_put(&wire->out, (struct str){(const char *)&header, sizeof(header)});
    buf_put(&wire->out, request.extras);
    buf_put(&wire->out, request.key);
    buf_put(&wire->out, request.value);
}

struct packet binary_read(struct wire *wire) {
    struct header header = {0};
    str_copy((char *)&header, wire_bytes(wire, sizeof(header)));
    size_t key_length = be16toh(header.key_length);
    size_t value_offset = header.extras_length + key_length;
    size_t body_length = be32toh(header.body_length);
    if (header.magic != REPLY_MAGIC || value_offset > body_length ||
        body_length - value_offset > MAX_VALUE)
        wire_fail(wire, "does not speak the memcached binary protocol");

    struct str body = wire_bytes(wire, body_length);
    if (wire_failed(wire))
        return (struct packet){STATUS_NO_REPLY, STR(""), STR(""), STR("")};
    return (struct packet){.status = be16toh(header.status),
                           .extras = {body.at, header.extras_length},
                           .key = {body.at + header.extras_length, key_length},
                           .value = str_skip(body, value_offset)};
}

struct packet binary_ask(struct wire *wire, enum opcode opcode, struct packet request) {
    binary_request(wire, opcode, request);
    return binary_read(wire);
}

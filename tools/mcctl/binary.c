#include "tools/mcctl/binary.h"

void binary_request(struct wire *wire, enum binary_opcode opcode, struct packet request) {
    struct binary_header header = {
        .magic = MAGIC_REQUEST,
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
    struct binary_header header = {0};
    struct str bytes = wire_bytes(wire, sizeof(header));
    if (bytes.len == sizeof(header))
        memcpy(&header, bytes.at, sizeof(header));
    size_t key_length = be16toh(header.key_length);
    size_t value_offset = header.extras_length + key_length;
    size_t body_length = be32toh(header.body_length);
    if (header.magic != MAGIC_REPLY || value_offset > body_length ||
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

struct packet binary_ask(struct wire *wire, enum binary_opcode opcode, struct packet request) {
    binary_request(wire, opcode, request);
    return binary_read(wire);
}

#include "bench/wire.h"

#include <endian.h>

#include "base/binary_protocol.h"
#include "bench/data.h"

#define BYTES_OF(object) ((struct str){(const char *)&(object), sizeof(object)})

ALWAYS_INLINE void ask(struct batch *batch, struct str bytes) {
    buf_put(&batch->request, bytes);
}

ALWAYS_INLINE void expect(struct batch *batch, struct str bytes) {
    batch->reply_len += bytes.len;
    if (batch->compared)
        buf_put(&batch->reply, bytes);
}

static size_t key_len(const struct batch *batch) {
    return batch->key_stem.len + KEY_DIGITS;
}

ALWAYS_INLINE void ask_key(struct batch *batch, struct str before, uint32_t id) {
    ask(batch, before);
    put_key(&batch->request, batch->key_stem, id);
}

ALWAYS_INLINE void ask_number(struct batch *batch, struct str before, uint64_t number) {
    ask(batch, before);
    buf_put_u64(&batch->request, number);
}

/* Ends the command line and adds the data block. */
static void ask_block(struct batch *batch, struct str value) {
    ask(batch, STR("\r\n"));
    ask(batch, value);
    ask(batch, STR("\r\n"));
}

/* The value's length, the end of that line, and the data block. */
static void expect_block(struct batch *batch, struct str value) {
    if (batch->compared)
        buf_put_u64(&batch->reply, value.len);
    batch->reply_len++;
    for (size_t rest = value.len; rest >= 10; rest /= 10)
        batch->reply_len++;
    expect(batch, STR("\r\n"));
    expect(batch, value);
    expect(batch, STR("\r\n"));
}

static void ask_binary(struct batch *batch, uint8_t opcode, struct str extras, uint32_t id,
                       struct str value) {
    struct binary_header header = {.magic = MAGIC_REQUEST, .opcode = opcode};
    header.key_length = htobe16(key_len(batch));
    header.extras_length = extras.len;
    header.body_length = htobe32(extras.len + key_len(batch) + value.len);
    ask(batch, BYTES_OF(header));
    ask_key(batch, extras, id);
    ask(batch, value);
}

static void expect_binary(struct batch *batch, uint8_t opcode, struct str extras,
                          struct str value) {
    struct binary_header header = {.magic = MAGIC_REPLY, .opcode = opcode};
    header.extras_length = extras.len;
    header.body_length = htobe32(extras.len + value.len);
    memset(&header.cas, ANY_BYTE, sizeof header.cas);
    expect(batch, BYTES_OF(header));
    expect(batch, extras);
    expect(batch, value);
}

static void ask_redis(struct batch *batch, struct str command, uint32_t id) {
    ask_number(batch, command, key_len(batch));
    ask_key(batch, STR("\r\n"), id);
    ask(batch, STR("\r\n"));
}

/* A storage command of the text protocol, up to the value's length. */
static void ask_store(struct batch *batch, struct str command, uint32_t id, struct str value) {
    ask_key(batch, command, id);
    ask_number(batch, STR(" 0 "), batch->ttl);
    ask_number(batch, STR(" "), value.len);
    expect(batch, STR("STORED\r\n"));
}

void batch_reset(struct batch *batch, bool compared) {
    batch->request.len = batch->reply.len = batch->reply_len = 0;
    batch->compared = compared;
}

bool batch_matches(const struct batch *batch, size_t offset, struct str bytes) {
    if (offset + bytes.len > batch->reply_len)
        return false;
    if (!batch->compared)
        return true;
    CHECK(!batch->reply.failed);
    const char *wanted = batch->reply.data + offset;
    if (memcmp(wanted, bytes.at, bytes.len) == 0)
        return true;
    for (size_t i = 0; i < bytes.len; i++)
        if (wanted[i] != bytes.at[i] && wanted[i] != ANY_BYTE)
            return false;
    return true;
}

void add_udp_frame(struct batch *batch) {
    struct str only_datagram = STR("\0\0\0\0\0\1\0\0");
    ask(batch, only_datagram);
    expect(batch, only_datagram);
}

void begin_get(struct batch *batch) {
    if (batch->protocol == PROTOCOL_TEXT)
        ask(batch, STR("get"));
}

void add_hit(struct batch *batch, uint32_t id, struct str value) {
    switch (batch->protocol) {
    case PROTOCOL_TEXT:
        ask_key(batch, STR(" "), id);
        expect(batch, STR("VALUE "));
        expect(batch, str_skip(buf_str(&batch->request), batch->request.len - key_len(batch)));
        expect(batch, STR(" 0 "));
        expect_block(batch, value);
        break;
    case PROTOCOL_META:
        ask_key(batch, STR("mg "), id);
        ask(batch, STR(" v\r\n"));
        expect(batch, STR("VA "));
        expect_block(batch, value);
        break;
    case PROTOCOL_BINARY:
        ask_binary(batch, OPCODE_GET, STR(""), id, STR(""));
        expect_binary(batch, OPCODE_GET, STR("\0\0\0\0"), value);
        break;
    case PROTOCOL_REDIS:
        ask_redis(batch, STR("*2\r\n$3\r\nGET\r\n$"), id);
        expect(batch, STR("$"));
        expect_block(batch, value);
        break;
    }
}

void add_miss(struct batch *batch, uint32_t id) {
    ask_key(batch, STR(" "), id);
}

void end_get(struct batch *batch) {
    if (batch->protocol == PROTOCOL_TEXT) {
        ask(batch, STR("\r\n"));
        expect(batch, STR("END\r\n"));
    }
}

void add_set(struct batch *batch, uint32_t id, struct str value) {
    switch (batch->protocol) {
    case PROTOCOL_TEXT:
        ask_store(batch, STR("set "), id, value);
        ask_block(batch, value);
        break;
    case PROTOCOL_META:
        ask_key(batch, STR("ms "), id);
        ask_number(batch, STR(" "), value.len);
        if (batch->ttl > 0)
            ask_number(batch, STR(" T"), batch->ttl);
        ask_block(batch, value);
        expect(batch, STR("HD\r\n"));
        break;
    case PROTOCOL_BINARY: {
        uint32_t flags_and_ttl[] = {0, htobe32(batch->ttl)};
        ask_binary(batch, OPCODE_SET, BYTES_OF(flags_and_ttl), id, value);
        expect_binary(batch, OPCODE_SET, STR(""), STR(""));
        break;
    }
    case PROTOCOL_REDIS:
        ask_redis(batch, STR("*3\r\n$3\r\nSET\r\n$"), id);
        ask_number(batch, STR("$"), value.len);
        ask_block(batch, value);
        expect(batch, STR("+OK\r\n"));
        break;
    }
}

void add_append(struct batch *batch, uint32_t id, struct str value) {
    ask_store(batch, STR("append "), id, value);
    ask_block(batch, value);
}

void add_cas(struct batch *batch, uint32_t id, struct str value, uint64_t cas) {
    ask_store(batch, STR("cas "), id, value);
    ask_number(batch, STR(" "), cas);
    ask_block(batch, value);
}

void add_touch(struct batch *batch, uint32_t id) {
    ask_key(batch, STR("touch "), id);
    ask(batch, STR(" 3600\r\n"));
    expect(batch, STR("TOUCHED\r\n"));
}

void add_delete(struct batch *batch, uint32_t id) {
    ask_key(batch, STR("delete "), id);
    ask(batch, STR("\r\n"));
    expect(batch, STR("DELETED\r\n"));
}

void add_incr(struct batch *batch, uint32_t id) {
    ask_key(batch, STR("incr "), id);
    ask(batch, STR(" 1\r\n"));
    expect(batch, STR("1000\xff\xff\xff\xff\xff\xff\xff\xff\xff\r\n"));
}

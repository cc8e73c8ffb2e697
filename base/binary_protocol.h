/* binary_protocol.h: the numbers and the packet header of memcached's binary protocol, for the
 * server and for the tools that talk to it. A packet is the header, then extras, key and value. */
#pragma once

#include <stdint.h>

enum { MAGIC_REQUEST = 0x80, MAGIC_REPLY = 0x81 };

/* Big-endian, but for `opaque`, which only goes back as it came. */
struct binary_header {
    uint8_t magic, opcode;
    uint16_t key_length;
    uint8_t extras_length, data_type;
    uint16_t status;
    uint32_t body_length, opaque;
    uint64_t cas;
} __attribute__((packed));

/* In these names a Q marks the quiet form of a command, and a K a get that returns the key too. */
enum binary_opcode {
    OPCODE_GET = 0x00,
    OPCODE_SET = 0x01,
    OPCODE_ADD = 0x02,
    OPCODE_REPLACE = 0x03,
    OPCODE_DELETE = 0x04,
    OPCODE_INCREMENT = 0x05,
    OPCODE_DECREMENT = 0x06,
    OPCODE_QUIT = 0x07,
    OPCODE_FLUSH = 0x08,
    OPCODE_GETQ = 0x09,
    OPCODE_NOOP = 0x0a,
    OPCODE_VERSION = 0x0b,
    OPCODE_GETK = 0x0c,
    OPCODE_GETKQ = 0x0d,
    OPCODE_APPEND = 0x0e,
    OPCODE_PREPEND = 0x0f,
    OPCODE_STAT = 0x10,
    OPCODE_SETQ = 0x11,
    OPCODE_ADDQ = 0x12,
    OPCODE_REPLACEQ = 0x13,
    OPCODE_DELETEQ = 0x14,
    OPCODE_INCREMENTQ = 0x15,
    OPCODE_DECREMENTQ = 0x16,
    OPCODE_QUITQ = 0x17,
    OPCODE_FLUSHQ = 0x18,
    OPCODE_APPENDQ = 0x19,
    OPCODE_PREPENDQ = 0x1a,
    OPCODE_TOUCH = 0x1c,
    OPCODE_GAT = 0x1d,
    OPCODE_GATQ = 0x1e,
    OPCODE_SASL_LIST = 0x20,
    OPCODE_SASL_AUTH = 0x21,
    OPCODE_SASL_STEP = 0x22,
    OPCODE_GATK = 0x23,
    OPCODE_GATKQ = 0x24,
};

enum binary_status {
    STATUS_OK = 0,
    STATUS_NOT_FOUND = 1,
    STATUS_EXISTS = 2,
    STATUS_TOO_LARGE = 3,
    STATUS_INVALID = 4,
    STATUS_NOT_STORED = 5,
    STATUS_NOT_NUMERIC = 6,
    STATUS_AUTH_FAILED = 0x20,
    STATUS_AUTH_CONTINUE = 0x21,
    STATUS_UNKNOWN = 0x81,
    STATUS_NO_MEMORY = 0x82,
};

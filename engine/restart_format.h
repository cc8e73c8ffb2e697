/* restart_format.h: the records of the warm restart file, as doc/restart-format.md lays them out.
 *
 * Later releases must read what this one wrote, so nothing here follows the layout of memory, and
 * any change needs a new RESTART_VERSION. Numbers are little-endian. */
#pragma once

#include <stdint.h>

#define RESTART_MAGIC "quickslab cache\n"
#define RESTART_VERSION 2
#define RESTART_BLOCK_MAX (1 << 18)

/* The same in every version. */
struct restart_label {
    char magic[sizeof RESTART_MAGIC - 1];
    uint32_t version;
    uint32_t version_inverted; /* tells damage from a later version */
} __attribute__((packed));

/* Blocks follow the label. Their payloads, joined, are a summary, sections, items, and
 * RESTART_END. Version 1 has no sections. */
struct restart_block {
    uint32_t length;
    uint64_t checksum; /* of the payload, seeded with the previous block's checksum */
} __attribute__((packed));

/* Times are milliseconds since 1970. */
struct restart_summary {
    uint64_t saved_at;
    uint64_t flush_at; /* or 0 */
    uint64_t last_serial;
} __attribute__((packed));

/* Each section opens with one of these bytes. The items are the last. */
enum restart_section { SECTION_ITEMS, SECTION_DICTIONARY, SECTION_FLASH };

/* Opens a SECTION_DICTIONARY. The dictionary follows it. */
struct restart_dictionary {
    uint8_t number;
    uint32_t length;
} __attribute__((packed));

#define RESTART_DICTIONARY_MAX (1 << 20)

enum restart_bit {
    SAVED_FETCHED = 1,
    SAVED_STALE = 2,
    SAVED_TOKEN_SENT = 4,
    SAVED_BINARY_KEY = 8,
    SAVED_MARKS = 15,
    /* Optional fields, in the order in which they follow a struct restart_item. */
    SAVED_FLAGS = 16,    /* 4 bytes */
    SAVED_EXPIRY = 32,   /* 8 bytes */
    SAVED_OWN_CAS = 64,  /* 8 bytes */
    SAVED_PACKING = 128, /* 4 bytes */
};

/* Then come the optional fields, the key and the value. */
struct restart_item {
    uint8_t key_length;
    uint8_t bits;
    uint8_t uses;
    uint8_t age; /* in 32nds of the memory filled since its last use */
    uint32_t value_length;
    uint32_t idle_seconds;
    uint64_t serial;
} __attribute__((packed));

/* In place of a key's length. */
#define RESTART_END 0

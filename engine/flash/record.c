#include "engine/flash/record.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

enum record_bit {
    RECORD_STALE = 1,
    RECORD_BINARY_KEY = 2,
    /* The optional fields, in the order in which they lie. */
    RECORD_FLAGS = 4,
    RECORD_PACKING = 8,
    RECORD_OWN_CAS = 16,
    RECORD_DISTANT_EXPIRY = 32,
};

/* Numbers are little-endian. */
struct head {
    uint32_t head_sum; /* of the bytes from here to the value */
    uint32_t value_sum;
    uint32_t value_length;
    uint32_t accessed;
    uint64_t serial;
    uint8_t key_length;
    uint8_t bits;
} __attribute__((packed));

_Static_assert(sizeof(struct head) == RECORD_FIXED_BYTES, "record.h counts on it");

static unsigned bits_of(const struct record *record) {
    return (record->stale ? RECORD_STALE : 0) | (record->binary_key ? RECORD_BINARY_KEY : 0) |
           (record->flags ? RECORD_FLAGS : 0) | (record->packing ? RECORD_PACKING : 0) |
           (record->own_cas ? RECORD_OWN_CAS : 0) |
           (record->distant_expiry ? RECORD_DISTANT_EXPIRY : 0);
}

/* The bytes that an optional field takes in a record with these bits. */
static size_t field_size(unsigned bits, enum record_bit field) {
    if (!(bits & field))
        return 0;
    return field < RECORD_OWN_CAS ? sizeof(uint32_t) : sizeof(uint64_t);
}

static size_t value_offset(unsigned bits, size_t key_length) {
    size_t offset = sizeof(struct head) + key_length;
    for (unsigned field = RECORD_FLAGS; field <= RECORD_DISTANT_EXPIRY; field *= 2)
        offset += field_size(bits, field);
    return offset;
}

static size_t value_offset_of(const struct head *head) {
    return value_offset(head->bits, head->key_length);
}

size_t record_size(const struct record *record) {
    return value_offset(bits_of(record), record->key.len) + record->value.len;
}

size_t record_size_at(const char *bytes) {
    const struct head *head = (const struct head *)bytes;
    return value_offset_of(head) + le32toh(head->value_length);
}

static uint32_t head_sum(const struct head *head, struct record_place place) {
    return htole32((uint32_t)XXH3_64bits_withSeed((const char *)head + sizeof head->head_sum,
                                                  value_offset_of(head) - sizeof head->head_sum,
                                                  place.salt + place.address));
}

static uint32_t value_sum(const struct head *head) {
    return htole32((uint32_t)XXH3_64bits((const char *)head + value_offset_of(head),
                                         le32toh(head->value_length)));
}

/* Writing */

static char *put_field(char *out, unsigned bits, enum record_bit field, uint64_t value) {
    value = htole64(value);
    return mempcpy(out, &value, field_size(bits, field));
}

char *record_begin(char *out, const struct record *record) {
    unsigned bits = bits_of(record);
    *(struct head *)out = (struct head){
        .value_length = htole32((uint32_t)record->value.len),
        .accessed = htole32(record->accessed),
        .serial = htole64(record->serial),
        .key_length = (uint8_t)record->key.len,
        .bits = (uint8_t)bits,
    };
    out = put_field(out + sizeof(struct head), bits, RECORD_FLAGS, record->flags);
    out = put_field(out, bits, RECORD_PACKING, record->packing);
    out = put_field(out, bits, RECORD_OWN_CAS, record->own_cas);
    out = put_field(out, bits, RECORD_DISTANT_EXPIRY, record->distant_expiry);
    return str_copy(out, record->key);
}

void record_sum_value(char *bytes) {
    struct head *head = (struct head *)bytes;
    head->value_sum = value_sum(head);
}

void record_seal(char *bytes, struct record_place place) {
    struct head *head = (struct head *)bytes;
    head->head_sum = head_sum(head, place);
}

/* Reading */

static uint64_t take_field(const char **at, unsigned bits, enum record_bit field) {
    uint64_t value = 0;
    memcpy(&value, *at, field_size(bits, field));
    *at += field_size(bits, field);
    return le64toh(value);
}

bool record_parse(struct str bytes, struct record_place place, struct record *record) {
    const struct head *head = (const struct head *)bytes.at;
    if (bytes.len < sizeof *head || bytes.len < value_offset_of(head) ||
        head->head_sum != head_sum(head, place))
        return false;
    const char *at = bytes.at + sizeof *head;
    record->serial = le64toh(head->serial);
    record->accessed = le32toh(head->accessed);
    record->stale = head->bits & RECORD_STALE;
    record->binary_key = head->bits & RECORD_BINARY_KEY;
    record->flags = (uint32_t)take_field(&at, head->bits, RECORD_FLAGS);
    record->packing = (uint32_t)take_field(&at, head->bits, RECORD_PACKING);
    record->own_cas = take_field(&at, head->bits, RECORD_OWN_CAS);
    record->distant_expiry = take_field(&at, head->bits, RECORD_DISTANT_EXPIRY);
    record->key = (struct str){at, head->key_length};
    record->value = (struct str){at + head->key_length, le32toh(head->value_length)};
    return true;
}

bool record_value_is_intact(struct str bytes, const struct record *record) {
    const struct head *head = (const struct head *)bytes.at;
    return record_size(record) <= bytes.len && head->value_sum == value_sum(head);
}

/* record.h: an item as it lies on flash. doc/flash-format.md has the layout.
 *
 *   head | the optional fields that it needs | key | value
 *
 * One checksum covers the value. Another covers all that comes before the value, so that a command
 * which needs no value can trust the first few hundred bytes alone. The second is seeded with the
 * page's salt and the record's address: a record is valid in one place, for one use of that page.
 *
 * What can change while an item is on flash, such as its expiry, is in the index. */
#pragma once

#include "base/str.h"

#define RECORD_FIXED_BYTES 26
/* The most bytes that stand before a value. */
#define RECORD_HEAD_MAX (RECORD_FIXED_BYTES + 24 + UINT8_MAX)

struct record {
    struct str key;
    struct str value; /* as it was stored in RAM, which may be compressed */
    uint64_t serial;
    uint32_t accessed; /* as a Unix time */
    bool stale, binary_key;
    /* Each of these takes room only if it is not 0. */
    uint32_t flags;
    uint32_t packing; /* how the value is compressed */
    uint64_t own_cas;
    uint64_t distant_expiry; /* milliseconds since 1970, if the index cannot express it */
};

/* Where a record is, or is to be. */
struct record_place {
    uint64_t address, salt;
};

static inline bool record_places_are_equal(struct record_place a, struct record_place b) {
    return a.address == b.address && a.salt == b.salt;
}

size_t record_size(const struct record *record);

/* A record is written in three steps: record_begin(), record_sum_value() and record_seal(). The
 * first writes all but the checksums and the value, and returns where the caller must put the
 * value. */
char *record_begin(char *out, const struct record *record);
void record_sum_value(char *bytes);
/* The last step. It is also all that a copy needs, to be valid in another place. */
void record_seal(char *bytes, struct record_place place);

/* The size of a record that is known to be intact. */
size_t record_size_at(const char *bytes);

/* Decodes the record at the start of `bytes`, which need not hold its value. False if it is not
 * one that was sealed for that place. */
bool record_parse(struct str bytes, struct record_place place, struct record *record);

/* Whether the value of a record that was parsed from `bytes` is there, and intact. */
bool record_value_is_intact(struct str bytes, const struct record *record);

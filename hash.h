/* hash.h: the hash of a key. Its seed is random, so clients cannot choose keys that collide.
 *
 *   bits 63..32  position: the bucket within the stripe, and a ghost's fingerprint
 *        31..24  tag
 *        23..22  which of its home bucket's overflow counts it belongs to
 *        21..0   stripe */
#pragma once

#include "base/str.h"

#define HASH_STRIPE_BITS 22
#define HASH_OVERFLOWS 4

/* A warm restart may put an earlier one in its place, before any key has been hashed. */
#define HASH_SECRET_BYTES 192
extern unsigned char hash_secret[HASH_SECRET_BYTES];

void hash_init(void);
uint64_t hash_key(struct str key);

static inline uint32_t hash_position(uint64_t hash) {
    return (uint32_t)(hash >> 32);
}

static inline uint8_t hash_tag(uint64_t hash) {
    return (uint8_t)(hash >> 24);
}

static inline unsigned hash_overflow_index(uint64_t hash) {
    return (hash >> HASH_STRIPE_BITS) % HASH_OVERFLOWS;
}

/* data.h: keys and values that follow from a number, so that any reply can be checked. */
#pragma once

#include "base/buf.h"

enum { KEY_DIGITS = 8, LONGEST_KEY = 250 };
#define LARGEST_VALUE MB

/* Call once, before value_of(). */
void data_init(void);

/* The next number of a SplitMix64 sequence. */
static inline uint64_t next_random(uint64_t *state) {
    uint64_t mixed = *state += 0x9e3779b97f4a7c15;
    mixed = (mixed ^ mixed >> 30) * 0xbf58476d1ce4e5b9;
    mixed = (mixed ^ mixed >> 27) * 0x94d049bb133111eb;
    return mixed ^ mixed >> 31;
}

static inline uint32_t random_below(uint64_t *state, uint32_t bound) {
    return (uint32_t)((next_random(state) >> 32) * bound >> 32);
}

/* Appends `stem` and the KEY_DIGITS letters that spell `id`. */
static inline void put_key(struct buf *out, struct str stem, uint32_t id) {
    uint64_t digits = id; /* spread to one nibble in each byte */
    digits = (digits | digits << 16) & 0x0000ffff0000ffff;
    digits = (digits | digits << 8) & 0x00ff00ff00ff00ff;
    digits = (digits | digits << 4) & 0x0f0f0f0f0f0f0f0f;
    digits = __builtin_bswap64(digits) + 0x0101010101010101U * 'a';
    buf_put(out, stem);
    buf_put(out, (struct str){(const char *)&digits, KEY_DIGITS});
}

/* `size` letters, at most LARGEST_VALUE, that last as long as the program. */
struct str value_of(uint32_t id, size_t size);

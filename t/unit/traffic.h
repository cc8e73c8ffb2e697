/* traffic.h: small helpers for tests that play a workload against the fixture's cache. */
#pragma once

#include <math.h>

#include "t/unit/fixture.h"

/* Ids from here on belong to keys that only take up room. */
#define FILLER 10000000

static inline double random_fraction(uint64_t *random) {
    return (double)next_random(random) / 0x1p64;
}

/* As many sizes in each octave between the two. */
static inline size_t random_size(uint64_t *random, size_t low, size_t high) {
    return (size_t)((double)low * pow((double)high / (double)low, random_fraction(random)));
}

/* Reads a key as a cache's client does, storing it if it misses. Returns whether it hit. */
static inline bool fetch(uint32_t id, size_t size) {
    bool hit = GET(id) == CACHE_OK;
    if (!hit)
        put(id, size);
    return hit;
}

#include "bench/data.h"

/* A prime, and small enough that short values stay in the client's first-level cache. */
enum { DISTINCT_VALUES = 8191 };

static char letters[DISTINCT_VALUES + LARGEST_VALUE];

void data_init(void) {
    uint64_t state = 0;
    for (size_t i = 0; i < sizeof letters; i++)
        letters[i] = (char)('a' + random_below(&state, 26));
}

struct str value_of(uint32_t id, size_t size) {
    CHECK(size <= LARGEST_VALUE);
    return (struct str){letters + id % DISTINCT_VALUES, size};
}

/* lru.h: the yardstick for fairness. It is one exact LRU list, whose items cost what stock's do on
 * average: (key + value + 59) * 1.12 + 8 bytes. It keeps no values. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Ready for use when zeroed and given a limit. */
struct lru {
    double limit, used; /* bytes */
    struct lru_node *nodes;
    size_t node_count;
};

/* Looks the key up, stores it if it is not there, and returns whether it was. Memory grows with the
 * highest id. */
bool lru_fetch(struct lru *lru, uint32_t id, size_t key_and_value_bytes);
void lru_free(struct lru *lru);

/* Values under 256 bytes are band 0, and each further band reaches four times as far. */
#define SIZE_BANDS 5

static inline unsigned size_band(size_t length) {
    return (length >= 256) + (length >= 1024) + (length >= 4096) + (length >= 16384);
}

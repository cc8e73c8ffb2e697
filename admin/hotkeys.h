/* hotkeys.h: the keys that have had the most requests, and the most bytes, of late. Estimated from
 * the engine's samples, in a fixed amount of memory. From any thread. */
#pragma once

#include "base/grants.h"
#include "cache.h"

#define HOT_KEYS_LISTED 20

enum hot_measure { HOT_REQUESTS, HOT_BYTES, HOT_MEASURES };

struct hot_key {
    uint64_t per_second;
    uint8_t length;
    char name[CACHE_KEY_MAX];
};

/* Before any thread uses the cache. Samples nothing under -X. */
void hotkeys_start(void);

/* Writes the hottest keys that `rights` may read, hottest first, and returns how many. */
size_t hotkeys_rank(enum hot_measure measure, const struct rights *rights,
                    struct hot_key keys[HOT_KEYS_LISTED]);

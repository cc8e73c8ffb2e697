/* application.h: a client that caches records, with upkeep running between its requests. */
#pragma once

#include "t/unit/fixture.h"
#include "t/unit/records.h"

struct application {
    const char *prefix; /* of its keys, which go on with a number */
    enum family family;
    size_t size; /* of each value */
};

/* Opens the cache with compression on. */
void open_compressing(size_t limit);

/* Good until the next call. */
const struct cache_key *app_key(const struct application *app, uint32_t id);
struct str app_value(const struct application *app, uint32_t id);

/* The store alone, and the same with upkeep before it and chores after it. */
void app_store(const struct application *app, uint32_t id);
void app_put(const struct application *app, uint32_t id);

/* Whether the key is there. Fails the test if its value is wrong. */
bool app_has(const struct application *app, uint32_t id);

/* A get, and a set if that misses. Returns whether it hit. */
bool app_fetch(const struct application *app, uint32_t id);

/* Fetches random ids below `keys`, and returns the share that hit. */
double app_run(const struct application *app, uint32_t keys, uint32_t requests);

/* The key's packing, which is 0 if it is plain or absent. It leaves no trace. */
uint32_t app_packing(const struct application *app, uint32_t id);

/* How many of the ids below `keys` are compressed, and a bit for each dictionary that they use. */
uint32_t app_count_compressed(const struct application *app, uint32_t keys);
uint64_t app_dictionaries(const struct application *app, uint32_t keys);

/* The first compressed id from `first` on. */
uint32_t app_find_compressed(const struct application *app, uint32_t first);

/* Flushes the cache, and fails the test if a hold that was never released keeps a dictionary. */
void assert_no_dictionary_leaks(void);

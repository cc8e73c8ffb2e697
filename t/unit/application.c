#include "t/unit/application.h"

#include <stdio.h>

#include "assoc.h"

#define REQUESTS_PER_UPKEEP 64

static uint64_t random_state;
static unsigned requests_made;

void open_compressing(size_t limit) {
    settings.compress = true;
    random_state = requests_made = 0;
    open_cache(limit);
}

const struct cache_key *app_key(const struct application *app, uint32_t id) {
    static char name[CACHE_KEY_MAX];
    static struct cache_key key;
    key =
        cache_key((struct str){name, (size_t)snprintf(name, sizeof name, "%s%u", app->prefix, id)});
    return &key;
}

struct str app_value(const struct application *app, uint32_t id) {
    return record_in(app->family, id, app->size);
}

static void before_request(void) {
    if (++requests_made % REQUESTS_PER_UPKEEP == 0)
        settle();
}

void app_store(const struct application *app, uint32_t id) {
    struct store_req req = {.key = app_key(app, id), .value = app_value(app, id)};
    assert_int_equal(cache_store(ctx, &req, &result), CACHE_OK);
}

void app_put(const struct application *app, uint32_t id) {
    before_request();
    app_store(app, id);
    do_chores();
}

bool app_has(const struct application *app, uint32_t id) {
    before_request();
    if (get_and_copy((struct get_req){.key = app_key(app, id)}) != CACHE_OK)
        return false;
    assert_str(seen_value, app_value(app, id));
    return true;
}

bool app_fetch(const struct application *app, uint32_t id) {
    bool hit = app_has(app, id);
    if (!hit)
        app_put(app, id);
    return hit;
}

double app_run(const struct application *app, uint32_t keys, uint32_t requests) {
    uint32_t hits = 0;
    for (uint32_t i = 0; i < requests; i++)
        hits += app_fetch(app, random_below(&random_state, keys));
    return (double)hits / requests;
}

uint32_t app_packing(const struct application *app, uint32_t id) {
    const struct cache_key *key = app_key(app, id);
    struct stripe *stripe = stripe_for(key->hash);
    stripe_lock(stripe);
    const struct item *item = assoc_find(stripe, key->hash, key->name, &(struct slot){0});
    uint32_t packing = item ? item_packing(item) : 0;
    stripe_unlock(stripe);
    return packing;
}

uint32_t app_count_compressed(const struct application *app, uint32_t keys) {
    uint32_t count = 0;
    for (uint32_t id = 0; id < keys; id++)
        count += app_packing(app, id) != 0;
    return count;
}

uint64_t app_dictionaries(const struct application *app, uint32_t keys) {
    uint64_t used = 0;
    for (uint32_t id = 0; id < keys; id++) {
        uint32_t packing = app_packing(app, id);
        used |= (uint64_t)(packing != 0) << packing_dictionary(packing);
    }
    return used;
}

uint32_t app_find_compressed(const struct application *app, uint32_t first) {
    uint32_t id = first;
    while (!app_packing(app, id))
        assert_true(++id < first + 100000);
    return id;
}

void assert_no_dictionary_leaks(void) {
    assert_true(cache_flush(ctx, 0));
    pass_seconds(2);
    settle();
    assert_int_equal(COUNTED(dictionaries) + COUNTED(dictionary_bytes), 0);
}

/* users.h: the application, and the size of cache, that most tests of compression start from. */
#pragma once

#include "t/unit/application.h"

#define LIMIT (4 * MB)
#define RECORD 500
#define FITS_PLAIN 7000       /* about how many such records fill the cache */
#define FITS_COMPRESSED 15000 /* and a number that surely fits when they are compressed */

static const struct application users = {"user:", FAMILY_USERS, RECORD};

static inline void fill_with_users(void) {
    open_compressing(LIMIT);
    app_run(&users, FITS_COMPRESSED, 3 * FITS_COMPRESSED);
    assert_true(COUNTED(compressed_items) > FITS_PLAIN);
}

static inline void flood(const struct application *app, uint32_t first, uint32_t count) {
    for (uint32_t id = first; id < first + count; id++)
        app_put(app, id);
}

/* With no time for chores or upkeep between them. */
static inline void store_in_a_row(uint32_t first, uint32_t count) {
    for (uint32_t id = first; id < first + count; id++)
        app_store(&users, id);
}

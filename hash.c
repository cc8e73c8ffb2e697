#include "hash.h"

#include <sys/random.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/check.h"

/* A whole secret rather than a seed: under XXH3's public secret some inputs collide for
 * any seed. */
static unsigned char secret[XXH3_SECRET_DEFAULT_SIZE];

void hash_init(void) {
    CHECK(getrandom(secret, sizeof secret, 0) == sizeof secret);
}

uint64_t hash_key(struct str key) {
    return XXH3_64bits_withSecret(key.at, key.len, secret, sizeof secret);
}

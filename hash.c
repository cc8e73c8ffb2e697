#include "hash.h"

#include <sys/random.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/check.h"

/* A whole secret rather than a seed: under XXH3's public secret some inputs collide for
 * any seed. */
unsigned char hash_secret[HASH_SECRET_BYTES];

void hash_init(void) {
    CHECK(getrandom(hash_secret, sizeof hash_secret, 0) == sizeof hash_secret);
}

uint64_t hash_key(struct str key) {
    return XXH3_64bits_withSecret(key.at, key.len, hash_secret, sizeof hash_secret);
}

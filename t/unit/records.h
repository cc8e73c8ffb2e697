/* records.h: values like an application's serialised records. One alone hardly compresses, but all
 * of one family share their field names and many of their words. */
#pragma once

#include "base/str.h"

/* The first two are JSON with nothing in common. Noise does not compress at all. */
enum family { FAMILY_USERS, FAMILY_ORDERS, FAMILY_MARKUP, FAMILY_NOISE, FAMILIES };

/* `size` bytes, at most LARGEST_VALUE, that last as long as the program. Not for several threads
 * until each family has been asked for once. */
struct str record_in(enum family family, uint32_t id, size_t size);

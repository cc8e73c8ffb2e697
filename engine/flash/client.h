/* client.h: what the flash tier keeps for each client. It is a part of struct cache_client, but
 * only this folder looks inside. Ready for use when zeroed. */
#pragma once

#include <stdbool.h>

#include "base/list.h"

/* A client's reads; see fetcher.h. */
struct fetch_set {
    struct list fetches;   /* the oldest first */
    struct fetch *awaited; /* what its request needs in order to go on, or NULL */
    unsigned count;
    unsigned reading; /* how many have started and not ended */
};

struct flash_client {
    struct fetch_set reads;
    struct list_link link; /* among those that wait for a write buffer */
    bool waits_to_write;
};

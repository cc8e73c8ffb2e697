/* budget.h: the one allowance of memory for all connections' buffers, and who must go when it is
 * spent: the connection that has made no progress for longest.
 *
 * Threads: each worker keeps a ledger of its own connections; only the total is shared. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>

#include "base/util.h"

/* One connection's share. Ready for use when zeroed. */
struct holding {
    TAILQ_ENTRY(holding) link;
    size_t bytes;
    uint64_t since_ms;   /* when it began to hold any */
    uint64_t stalled_ms; /* from when it counts as stalled */
};

struct ledger {
    TAILQ_HEAD(holdings, holding) holdings; /* the longest stalled first */
    _Atomic uint64_t first_stalled_ms;      /* for other threads; UINT64_MAX if there are none */
};

void ledger_init(struct ledger *ledger);

/* Records what a connection holds now, and that it last made progress at `progress_ms`. */
void budget_record(struct ledger *ledger, struct holding *holding, size_t bytes,
                   uint64_t progress_ms);

size_t budget_used(void);
bool budget_is_spent(void);
/* By more than a sixteenth. */
bool budget_is_overdrawn(void);

/* Returns freed buffers to the system after a crowd has left. For one thread, now and then. */
void budget_trim(void);

/* ledger.h: the keys that a source is known to have held, for a source that cannot report deletes.
 *
 * A pass finds a copy whose original has gone. But once a switched client has written the key on
 * the target, nothing there says that the source ever had it. The ledger does. It has a page for
 * each pass; a key on the previous page that the source now lacks has been deleted or evicted. */
#pragma once

#include "tools/mcctl/spool.h"

struct ledger_page {
    struct spool spool;
    uint64_t keys;     /* written and not yet read */
    uint64_t removals; /* the source's count of deletes and flushes when the page was begun */
};

/* A zeroed ledger records nothing until its first page is begun. */
struct ledger {
    struct ledger_page current;
    struct ledger_page previous;
};

/* Makes the current page the previous one. */
void ledger_begin_page(struct ledger *ledger, uint64_t removals);

bool ledger_is_open(const struct ledger *ledger);

void ledger_record(struct ledger *ledger, const struct listed *item);

/* Reads the previous page; false at its end. The key lasts until the next call. */
bool ledger_next(struct ledger *ledger, struct listed *item);

void ledger_close(struct ledger *ledger);

#include "tools/mcctl/ledger.h"

void ledger_begin_page(struct ledger *ledger, uint64_t removals) {
    spool_close(&ledger->previous.spool);
    ledger->previous = ledger->current;
    if (ledger->previous.keys > 0)
        spool_flush(&ledger->previous.spool);
    ledger->current = (struct ledger_page){.removals = removals};
    spool_open(&ledger->current.spool);
}

bool ledger_is_open(const struct ledger *ledger) {
    return ledger->current.spool.writer != NULL;
}

void ledger_record(struct ledger *ledger, const struct listed *item) {
    if (!ledger_is_open(ledger))
        return;
    spool_append(&ledger->current.spool, item);
    ledger->current.keys++;
}

bool ledger_next(struct ledger *ledger, struct listed *item) {
    if (ledger->previous.keys == 0)
        return false;
    ledger->previous.keys--;
    *item = spool_read(&ledger->previous.spool);
    return true;
}

void ledger_close(struct ledger *ledger) {
    spool_close(&ledger->current.spool);
    spool_close(&ledger->previous.spool);
    *ledger = (struct ledger){0};
}

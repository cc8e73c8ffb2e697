#include "engine/loans.h"

#include "base/settings.h"

static _Atomic size_t lent[LOAN_KINDS];

/* The pins' share holds at least one value of any size, so that its readers can share it. */
static size_t share(enum loan_kind kind) {
    size_t limit = (size_t)settings.maxbytes;
    return kind == LOAN_UPLOAD ? limit / 16 : MAX(limit / 8, (size_t)settings.item_size_max);
}

bool loan_is_possible(enum loan_kind kind, size_t bytes) {
    return lent[kind] + bytes <= share(kind);
}

bool loan_take(enum loan_kind kind, size_t bytes) {
    bool fits = (lent[kind] += bytes) <= share(kind);
    if (!fits)
        loan_return(kind, bytes);
    return fits;
}

void loan_return(enum loan_kind kind, size_t bytes) {
    lent[kind] -= bytes;
}

bool loans_are_out(void) {
    return lent[LOAN_UPLOAD] + lent[LOAN_PIN] > 0;
}

size_t loans_excess(void) {
    size_t excess = 0;
    for (enum loan_kind kind = 0; kind < LOAN_KINDS; kind++) {
        size_t bytes = lent[kind];
        excess += bytes - MIN(bytes, share(kind));
    }
    return excess;
}

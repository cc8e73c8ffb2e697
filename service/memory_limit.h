/* memory_limit.h: compares -m with the memory that the system will give us. */
#pragma once

#include "base/buf.h"
#include "base/settings.h"

/* Adds a line to `notes` if -m cannot fit. Under a resource limit (ulimit -d or -v) it also lowers
 * -m: there the system refuses allocations, so a full cache would leave none for the connections.
 */
void memory_limit_fit(struct settings *values, struct buf *notes);

/* Whether the open cache can take this limit. If not, says why. */
bool memory_limit_can_become(int64_t bytes, struct buf *why);

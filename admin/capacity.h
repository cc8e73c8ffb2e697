/* capacity.h: the reports on whom the memory is kept for, and on how much there should be:
 * `stats reserves` and `stats sizing`, and the same as metrics.
 *
 * Threads: any. */
#pragma once

#include "admin/report.h"

/* Lists the reserves whose keys `rights` may all read. False if it ran out of memory. */
bool capacity_list_reserves(const struct rights *rights, report_sink *sink, void *context);
void capacity_list_sizing(report_sink *sink, void *context);

/* Appends both as Prometheus reads them. */
void capacity_render(struct buf *out);

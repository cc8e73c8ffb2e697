/* metric.h: the two lines that open a metric in Prometheus's text format. */
#pragma once

#include "base/buf.h"
#include "base/stats.h"

/* `name` is without METRIC_PREFIX. `type` is "counter", "gauge" or "histogram". */
static inline void metric_begin(struct buf *out, const char *name, const char *type,
                                const char *help) {
    buf_printf(out, "# HELP " METRIC_PREFIX "%s %s\n# TYPE " METRIC_PREFIX "%s %s\n", name, help,
               name, type);
}

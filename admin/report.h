/* report.h: the statistics, as names and values that any protocol can carry. */
#pragma once

#include "proto.h"

typedef void report_sink(void *context, struct str name, struct str value);

/* `subject` is what follows `stats`, or empty. False if there is no such report. */
bool report_pairs(struct session *session, struct str subject, report_sink *sink, void *context);

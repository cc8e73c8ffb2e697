/* report.h: the statistics, as names and values that any protocol can carry. */
#pragma once

#include "admin/gate.h"
#include "proto.h"

typedef void report_sink(void *context, struct str name, struct str value);

/* `subject` is what follows `stats`, or empty. False if there is no such report. */
bool report_pairs(struct session *session, struct str subject, report_sink *sink, void *context);

/* What a user needs to be given that report. */
enum access report_access(struct str subject);

/* The name of the report that begins with `word`, if -X forbids it; otherwise NULL. */
const char *report_forbidden(struct str word);

/* slowlog.h: the latest commands that took longer than --slow-time, in a ring of fixed size.
 * Threads: any. */
#pragma once

#include "base/grants.h"
#include "proto.h"

struct slow_command {
    const char *name;
    const char *reason; /* what it waited for; both texts must last for ever */
    struct str key;     /* empty if it has none */
    uint64_t ns;
};

void slowlog_add(const struct session *session, const struct slow_command *command);

/* `line` has name=value fields between spaces. `id` counts from 1. */
typedef void slowlog_visitor(void *context, uint64_t id, struct str line);

/* Shows the entries about keys that `rights` may read, newest first, under the log's lock. */
void slowlog_list(const struct rights *rights, slowlog_visitor *visit, void *context);

void slowlog_reset(void);

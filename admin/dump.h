/* dump.h: the commands that list keys, as jobs that stream from a walk of the cache. */
#pragma once

#include "request.h"

/* Stock's classes are numbered below this, and clients ask for all of them. */
#define CLASS_IDS 64
#define ALL_GROUPS UINT64_MAX

enum dump_format { DUMP_META, DUMP_MG, DUMP_CLASSIC };

/* Lists the live items of the groups whose bits are set, up to `limit` of them unless that is 0. */
void dump_start(struct session *session, const struct request *request, enum dump_format format,
                uint64_t groups, uint64_t limit);

/* Whether any client's dump is under way. From any thread. */
bool dump_is_running(void);

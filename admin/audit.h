/* audit.h: a line in the log for each act that affects every client, saying who did it.
 *
 * Clients can provoke these lines, so their rate is limited. Each kind has a limit of its own, so
 * that a flood of failed logins cannot hide a flush. Threads: any. */
#pragma once

#include "base/str.h"

struct session;

enum audit_kind {
    AUDIT_FLUSH,
    AUDIT_FLUSH_PREFIX,
    AUDIT_LIMIT,
    AUDIT_VERBOSITY,
    AUDIT_RELOAD,
    AUDIT_SHUTDOWN,
    AUDIT_LOGIN,
    AUDIT_DENIAL,
    AUDIT_KINDS,
};

/* Logs "audit:", the text, and the session's address and user. `session` is NULL for an act of no
 * client, such as a signal. */
void audit(enum audit_kind kind, const struct session *session, const char *format, ...)
    PRINTF_LIKE(3);

/* The same for a text that ends in bytes which a client chose. They are escaped. */
void audit_bytes(enum audit_kind kind, const struct session *session, const char *text,
                 struct str bytes);

/* Says how many lines were left out, once their period is over or if the server is `stopping`. */
void audit_report_omissions(bool stopping);

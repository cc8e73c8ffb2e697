/* cyrus.h: logins through the Cyrus SASL library, for auth.c.
 *
 * A step may wait for a database, saslauthd or a directory server, so workers leave it to the
 * threads of admin/offload.h. Threads: any, but one at a time for each exchange. */
#pragma once

#include "admin/auth.h"

/* One client's SASL conversation. */
struct cyrus_exchange;

struct cyrus_step {
    const char *mechanism; /* begins a new exchange; NULL goes on with the last one */
    struct str data;       /* with a NUL behind it */
    enum auth_result result;
    struct buf output; /* the challenge; or the user's name, as far as it is known */
};

#ifdef HAVE_SASL

/* `host` is the realm of users who name none, and must last until cyrus_stop(). Says in `why` what
 * keeps the library from being used. */
bool cyrus_start(const char *host, struct buf *why);
void cyrus_stop(void);

/* Names between spaces. */
struct str cyrus_mechanisms(void);

/* Leaves `*exchange` NULL unless the result is AUTH_CONTINUE. */
void cyrus_step(struct cyrus_exchange **exchange, struct cyrus_step *step);
void cyrus_exchange_end(struct cyrus_exchange **exchange);

#else /* -S is refused, so no exchange begins. */

#define cyrus_start(host, why) false
#define cyrus_stop() ((void)0)
#define cyrus_mechanisms() STR("")
#define cyrus_step(exchange, step) ((void)(exchange))
#define cyrus_exchange_end(exchange) ((void)(exchange))

#endif

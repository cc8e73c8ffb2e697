/* cyrus.h: logins through Cyrus SASL, for auth.c, whose functions of the same names these serve.
 * Threads: any. One lock covers the library, since not all of its plug-ins are safe without. */
#pragma once

#include "admin/auth.h"

#ifdef HAVE_SASL

/* `host` is the realm of users who name none, and must last until cyrus_stop(). */
bool cyrus_start(const char *host);
void cyrus_stop(void);

struct str cyrus_mechanisms(struct auth_exchange **exchange);
enum auth_result cyrus_step(struct auth_exchange **exchange, const struct str *mechanism,
                            struct str data, struct str *challenge);
void cyrus_exchange_end(struct auth_exchange **exchange);

#else /* -S is refused, so no exchange begins. */

#define cyrus_start(host) false
#define cyrus_stop() ((void)0)
#define cyrus_mechanisms(exchange) ((void)(exchange), STR(""))
#define cyrus_step(exchange, mechanism, data, challenge)                                           \
    ((void)(exchange), (void)(challenge), AUTH_REFUSED)
#define cyrus_exchange_end(exchange) ((void)(exchange))

#endif

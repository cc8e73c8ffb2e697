/* auth.h: checks logins, against the password file of -Y or through Cyrus SASL under -S, and counts
 * them. Threads: any, between auth_start() and auth_stop(). */
#pragma once

#include "cache.h"

/* One connection's SASL conversation; NULL until it begins. */
struct auth_exchange;

enum auth_result { AUTH_GRANTED, AUTH_CONTINUE, AUTH_REFUSED };

/* Logs why it failed. */
bool auth_start(void);
void auth_stop(void);

/* Reads the password file again. If that fails it logs why, and the old passwords stand. */
void auth_reload(void);

bool auth_required(void);
bool auth_by_password(struct cache_ctx *ctx, struct str user, struct str password);

/* Names between spaces. This and `challenge` last until the exchange is next used. */
struct str auth_mechanisms(struct auth_exchange **exchange);

/* Begins a login with `mechanism`, or goes on with one if that is NULL. */
enum auth_result auth_step(struct cache_ctx *ctx, struct auth_exchange **exchange,
                           const struct str *mechanism, struct str data, struct str *challenge);
void auth_exchange_end(struct auth_exchange **exchange);

/* auth.h: logins, and the rights that they bring.
 *
 * A password is checked against the password file, which is quick, or under -S by Cyrus SASL, for
 * which the session waits. A login sets the session's `logged_in` and `rights`; admin/gate.h then
 * holds each request to them.
 *
 * Threads: any, between auth_start() and auth_stop(); a session's functions on its own thread. */
#pragma once

#include "base/grants.h"
#include "proto.h"

enum auth_result {
    AUTH_REFUSED,
    AUTH_GRANTED,
    AUTH_CONTINUE, /* the client must answer a challenge */
    AUTH_WAIT,     /* the session is suspended; the same request will run again */
};

/* Checks the grants and the password file that `next` names, and changes nothing. */
bool auth_check(const struct settings *next, struct buf *why);

/* Logs why it failed. */
bool auth_start(void);
void auth_stop(void);

/* Puts the grants of `settings` in force, and reads the password file again. */
void auth_apply(void);

bool auth_required(void);

bool auth_by_password(struct session *session, struct str user, struct str password);

/* Names between spaces. */
struct str auth_mechanisms(void);

/* Begins a SASL login with `mechanism`, or goes on with one if that is NULL. `challenge` lasts
 * until the session's next step. */
enum auth_result auth_step(struct session *session, const struct str *mechanism, struct str data,
                           struct str *challenge);

/* The user whom the session's last login named, or an empty text. */
struct str auth_user(const struct session *session);

/* What that user is granted now. Other threads may ask too while the session runs a job. */
const struct rights *auth_rights(const struct session *session);

/* Brings the rights of a session that has a `login` up to date with a reload of the grants. */
void auth_refresh(struct session *session);

void auth_end(struct login **login);

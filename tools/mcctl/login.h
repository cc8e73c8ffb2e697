/* login.h: opening a connection that is ready for commands.
 * The password comes from --auth-file or the environment, so that `ps` never shows it. */
#pragma once

#include "tools/mcctl/wire.h"

/* Loads the password, or dies. Call it before login_open(). */
void login_setup(void);

/* Connects, checks that a memcached server answers, and logs in if that is called for. */
void login_open(struct wire *wire, const struct server *server, enum wire_mode mode);

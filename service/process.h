/* process.h: the daemon as a Unix process: its limits, its user, and its place in the background.
 * For the main thread, before the others start. Each function logs why it failed. */
#pragma once

#include <stdbool.h>

/* Raises the limits that the settings need. Needs root's rights most. */
bool process_set_limits(void);

/* Under -k, keeps memory out of swap. Call it once the cache is open and the user is final. */
bool process_lock_memory(void);

/* Becomes the user of -u, if we are root. */
bool process_drop_root(void);

/* Under -d, goes on in a child. The parent stays until process_announce(), so that it can exit with
 * a failure, after its message, if starting fails. */
bool process_detach(void);

/* Under -d, sends the log from now on to the configuration's logfile, which process_detach() opened
 * with root's rights. */
bool process_redirect_log(void);

/* Tells whoever waits that we serve: the pid file, the port file and the parent. */
bool process_announce(void);
void process_withdraw(void);

/* process.h: the daemon as a Unix process: its limits, its user, and its place in the background.
 * For the main thread, before the others start. A function without `why` logs why it failed. */
#pragma once

#include "base/buf.h"
#include "base/settings.h"

/* Whether the user of -u exists and, under --check, whether we may make the files of -e and -s. */
bool process_check(const struct settings *next, struct buf *why);

/* Makes room for that many clients' descriptors, or says why it cannot. Also for a reload. */
bool process_raise_file_limit(int64_t connections, struct buf *why);

/* Raises the limits that the settings need. Call it while still root, who can go higher. */
bool process_set_limits(void);

/* Under -k, keeps memory out of swap. Call it once the cache is open and the user is final. */
bool process_lock_memory(void);

/* Becomes the user of -u, if we are root. */
bool process_drop_root(void);

/* Under -d, goes on in a child. The parent stays until it is released, so that it can exit with
 * a failure, after its message, if starting fails. */
bool process_detach(void);

/* Under -d, sends the log from now on to the configuration's logfile, which process_detach() opened
 * with root's rights. */
bool process_redirect_log(void);

/* Tells whoever waits that we serve: the pid file and the port file. */
bool process_announce(void);
void process_withdraw(void);

/* Under -d, lets the parent exit with success, and leaves the terminal. */
bool process_release_parent(void);

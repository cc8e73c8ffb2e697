/* restart_file.h: makes sure that a warm restart file is whole, is used once, and is used by one
 * daemon.
 *
 * A daemon removes the file at PATH as it loads it, so that after a crash no old values come back.
 * While it runs, it holds a lock on a temporary file, PATH.draft. That keeps other daemons away and
 * proves that the folder can be written. The cache is saved to the draft, which is then renamed to
 * PATH.
 *
 * A file under either name that is not ours is left alone. The one exception is the original
 * memcached's memory file, which is replaced as the original itself would replace it.
 *
 * For one thread, and one path at a time. Each function logs why it failed. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Locks the path for this daemon, and removes the file that was there. Sets `*saved` to a
 * descriptor of that file, which stands at its first block, or to -1 if there is nothing to load.
 * The caller closes it. Sets `*version` to the version of its format. */
bool restart_file_claim(const char *path, int *saved, uint32_t *version);

/* Returns the temporary file, ready for its first block, or -1. */
int restart_file_begin(const char *path);

/* Renames the temporary file to the path, and unlocks that. If `error` is not 0, it is the errno
 * with which writing failed, and the temporary file is removed instead. */
bool restart_file_commit(const char *path, int error);

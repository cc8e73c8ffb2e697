/* restart_file.h: who may have the path of the warm restart file, and when a file stands there.
 *
 * A file is at PATH only while no daemon serves its contents. Meanwhile the daemon holds a lock on
 * PATH.draft, which proves that the folder can be written, keeps other daemons away, and is renamed
 * to PATH once the cache is in it. A file under either name that is not ours is left alone,
 * except that we replace the original memcached's memory file, as the original itself would.
 *
 * For one thread, and one path at a time. Each function logs why it failed. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Takes the path. Sets `*saved` to the file that was there, now nameless and read up to its first
 * block, or to -1 if there is nothing to load. The caller closes it. Sets `*version` to that
 * of its format. */
bool restart_file_claim(const char *path, int *saved, uint32_t *version);

/* Returns the temporary file, ready for its first block, or -1. */
int restart_file_begin(const char *path);

/* Gives up the path. The temporary file becomes the file, unless writing it ended in the errno
 * `error`. */
bool restart_file_commit(const char *path, int error);

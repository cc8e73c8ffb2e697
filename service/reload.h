/* reload.h: reads the options and puts them in force: at the start, and again on SIGHUP.
 *
 * Options are always read into a copy of the settings first. Every module with options of its own
 * checks that copy, and only if all agree does anything change. A reload then takes over the
 * options that settings.def marks as `live`, and names the others, which need a restart.
 *
 * A reload applies what was edited since the last one. So it does not undo a `cache_memlimit` or
 * `verbosity` command unless that option was edited too.
 *
 * Threads: the main thread only. */
#pragma once

#include "base/cmdline.h"

/* Fills in `settings`. Prints what was asked for, such as the help, and logs notes and errors.
 * `argv` must last, since a reload reads it again. */
enum cmdline_result reload_start(int argc, char **argv);

/* Frees the settings' texts, once no other thread runs. */
void reload_stop(void);

/* Checks the settings in force, and the files that they name, once more. Logs what is wrong. */
bool reload_check(void);

/* Reads the configuration file, the certificates and the passwords again, and logs the outcome. */
void reload(void);

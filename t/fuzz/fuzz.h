/* fuzz.h: the fuzz targets. Each takes any bytes, starts from a fresh state, and aborts on a fault.
 * libFuzzer drives them in scripts/fuzz, and replay.c in `make check`. */
#pragma once

#include "base/str.h"

typedef void fuzz_function(struct str input);

/* The last row has no name. */
extern const struct fuzz_target {
    const char *name;
    fuzz_function *run;
} fuzz_targets[];

fuzz_function fuzz_text, fuzz_binary, fuzz_udp, fuzz_passwords, fuzz_options;

/* A copy on the heap with no byte to spare, so that reading past it shows. The caller frees it. */
char *fuzz_exact_copy(struct str bytes);

/* The only file that a target opens. It lies in memory. */
#define FUZZ_FD 99
#define FUZZ_FILE "/proc/self/fd/99"

void fuzz_fill_file(struct str contents);

/* Runs cmdline_parse() on the words between separators. Returns whether the daemon would start.
 * Whatever follows --config is the text of that file, and not its name. */
bool fuzz_command_line(struct str words, char separator);

/* console.h: what mcctl tells its user. Results go to stdout; warnings and errors to stderr. */
#pragma once

#include "base/buf.h"

/* Prints a message that names the cause, and exits with status 1. */
_Noreturn void die(const char *format, ...) PRINTF_LIKE(1);
void warn_user(const char *format, ...) PRINTF_LIKE(1);

/* Prints a line on stdout at once, since a script may be waiting for it. */
void tell_user(const char *format, ...) PRINTF_LIKE(1);

/* Draws a progress bar if stderr is a terminal. The next message replaces it. */
void show_progress(const char *what, uint64_t done, uint64_t total);

/* Prints `share` (0 to 1) of a bar that is `width` columns wide. */
void put_bar(struct buf *out, double share, int width);

/* A server's reply, shortened and safe to print. Valid until the next call. */
const char *printable(struct str text);

/* Takes the next line that is not blank from text that the user wrote, without a byte order mark
 * or white space around it. Empty at the end. */
struct str next_typed_line(struct str *text);

bool has_control_byte(struct str text);

/* Returns `pointer`, or dies if the allocation that made it failed. */
void *allocated(void *pointer) __attribute__((returns_nonnull));

/* Seconds on a clock that never steps. */
double seconds_now(void);

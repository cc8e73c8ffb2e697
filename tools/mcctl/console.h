/* console.h: what mcctl tells its user. Results go to stdout; warnings and errors to stderr. */
#pragma once

#include <stdio.h>

#include "base/buf.h"
#include "tools/mcctl/util.h"

#define MAX_KEY 250

/* Prints a message that names the cause, and exits with status 1. */
_Noreturn void die(const char *format, ...) PRINTF_LIKE(1);
void warn_user(const char *format, ...) PRINTF_LIKE(1);

/* Prints a line on stderr, and goes on. */
void note_user(const char *format, ...) PRINTF_LIKE(1);

/* Prints a line on stdout at once, since a script may be waiting for it. Under --json it goes to
 * stderr, so that stdout holds nothing but JSON. */
void tell_user(const char *format, ...) PRINTF_LIKE(1);

/* Exits if a write to stdout has failed. */
void check_output(void);

/* A number rounded for people, such as "1.5MB". NAN is "-", and 1 is 100%. */
enum unit { UNIT_COUNT, UNIT_BYTES, UNIT_MICROSECONDS, UNIT_PERCENT };
struct figure {
    char text[24];
};
struct figure format_figure(double value, enum unit unit);

/* A key, percent-escaped and so safe to print. For the main thread; valid until the next call. */
const char *escaped(struct str key);

/* Draws a progress bar if stderr is a terminal. The next message replaces it. */
void show_progress(const char *what, uint64_t done, uint64_t total);
void erase_progress(void);

/* Prints `share` (0 to 1) of a bar that is `width` columns wide. */
void print_bar(FILE *stream, double share, int width);

/* A server's reply, shortened and safe to print. Valid until the next call. */
const char *printable(struct str text);

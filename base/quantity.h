/* quantity.h: numbers and sizes as people write them in options, such as 64, 1.5g and 512Mi.
 *
 * The original memcached reads the digits at the start of a value and ignores what follows them, so
 * working start-up lines hold values like `30s` and `11211/tcp`. These functions read as much as
 * they understand and leave the rest to the caller. */
#pragma once

#include "base/buf.h"

/* Reads a sign, digits and a fraction from the start of `*rest`, and moves past them. False if
 * there is no number, or if it goes on in a notation that would be misread, as in 1,024 or 0x40. */
bool quantity_cut_number(struct str *rest, unsigned base, double *number);

/* Moves past a unit such as k, MB or Gi if one comes next, and stores its bytes in `*unit`. All
 * units are powers of 1024. False if letters touch the number that are no unit. */
bool quantity_cut_unit(struct str *rest, int64_t *unit);

/* Appends a size in the largest unit that divides it: 1536m. */
void quantity_put_size(struct buf *out, int64_t bytes);

/* The index of `text` among `words`, or -1. Choices stand between | and synonyms between =. */
int quantity_find_word(const char *words, struct str text);

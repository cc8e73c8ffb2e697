/* ranked.h: keeps the top few of a stream of elements in a sorted array. */
#pragma once

#include <string.h>

#include "base/util.h"

/* Puts `element` in its place in a sorted array of `*count` elements. If that makes more than
 * `most`, the last is dropped. `compare` is as for qsort(). */
static inline void insert_ranked(void *array, size_t *count, size_t most, const void *element,
                                 size_t size, int (*compare)(const void *, const void *)) {
    char *elements = array;
    size_t place = *count;
    while (place > 0 && compare(element, elements + (place - 1) * size) < 0)
        place--;
    if (place == most)
        return;
    *count = MIN(*count + 1, most);
    memmove(elements + (place + 1) * size, elements + place * size, (*count - 1 - place) * size);
    memcpy(elements + place * size, element, size);
}

/* util.h: arrays, texts, time and chance. An allocation that fails ends the program. */
#pragma once

#include "base/str.h"

/* Returns `pointer`, or dies if the allocation that made it failed. */
void *allocated(void *pointer) __attribute__((returns_nonnull));

/* Returns `array`, which holds `count` elements, with room for one more. The array must have got
 * all its memory from this function. */
void *grown(void *array, size_t count, size_t element_size) __attribute__((returns_nonnull));

/* A copy of any bytes, with a NUL after them, for the caller to free. */
char *string_of(struct str text) __attribute__((returns_nonnull));

/* The number of bytes that both texts start with. */
size_t shared_length(struct str a, struct str b);

/* A list that owns copies of its texts. It is empty when zeroed. */
struct str_list {
    struct str *at;
    size_t count;
};

/* Returns the copy. */
struct str str_list_add(struct str_list *list, struct str text);
void str_list_free(struct str_list *list);

uint32_t random_number(void);

/* Seconds on a clock that never steps. */
double seconds_now(void);

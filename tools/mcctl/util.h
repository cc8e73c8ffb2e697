/* util.h: arrays and texts. An allocation that fails ends the program. */
#pragma once

#include "base/str.h"

/* Returns `pointer`, or dies if the allocation that made it failed. */
void *allocated(void *pointer) __attribute__((returns_nonnull));

/* Returns `array`, which holds `count` elements, with room for one more. The array must have got
 * all its memory from this function. */
void *grown(void *array, size_t count, size_t element_size) __attribute__((returns_nonnull));

/* For keeping the top few of a stream. Puts `element` in its place in a sorted array of `*count`
 * elements. If that makes more than `most`, the last is dropped. `compare` is as for qsort(). */
void insert_ranked(void *array, size_t *count, size_t most, const void *element, size_t size,
                   int (*compare)(const void *, const void *));

/* A copy of any bytes, with a NUL after them, for the caller to free. */
char *string_of(struct str text) __attribute__((returns_nonnull));

/* The order of two texts, as from memcmp(); a text comes before those that start with it. */
int compare_text(struct str a, struct str b);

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

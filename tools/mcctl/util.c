#include "tools/mcctl/util.h"

#include <stdlib.h>

#include "tools/mcctl/console.h"

void *allocated(void *pointer) {
    if (!pointer)
        die("out of memory");
    return pointer;
}

/* The capacity is not stored: the array doubles whenever its count reaches a power of two. */
void *grown(void *array, size_t count, size_t element_size) {
    bool is_full = (count & (count - 1)) == 0;
    return is_full ? allocated(reallocarray(array, MAX(2 * count, 1), element_size)) : array;
}

void insert_ranked(void *array, size_t *count, size_t most, const void *element, size_t size,
                   int (*compare)(const void *, const void *)) {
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

char *string_of(struct str text) {
    char *copy = allocated(malloc(text.len + 1));
    *str_copy(copy, text) = '\0';
    return copy;
}

int compare_text(struct str a, struct str b) {
    int order = memcmp(a.at, b.at, MIN(a.len, b.len));
    return order ? order : (a.len > b.len) - (a.len < b.len);
}

size_t shared_length(struct str a, struct str b) {
    size_t length = 0;
    while (length < MIN(a.len, b.len) && a.at[length] == b.at[length])
        length++;
    return length;
}

struct str str_list_add(struct str_list *list, struct str text) {
    list->at = grown(list->at, list->count, sizeof(*list->at));
    return list->at[list->count++] = (struct str){string_of(text), text.len};
}

void str_list_free(struct str_list *list) {
    for (size_t i = 0; i < list->count; i++)
        free((char *)list->at[i].at);
    free(list->at);
    *list = (struct str_list){0};
}

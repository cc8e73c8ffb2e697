#include "tools/mcctl/util.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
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

char *string_of(struct str text) {
    char *copy = allocated(malloc(text.len + 1));
    *str_copy(copy, text) = '\0';
    return copy;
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

uint32_t random_number(void) {
    uint32_t number;
    if (getentropy(&number, sizeof(number)) != 0)
        die("cannot get a random number: %s", strerror(errno));
    return number;
}

double seconds_now(void) {
    return (double)clock_ns() / 1e9;
}

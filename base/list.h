/* list.h: a doubly linked list whose links live inside its members, so that joining and leaving
 * allocate nothing. A zeroed list is empty. The owner does any locking.
 *
 *     struct job { struct list_link link; ... };
 *     list_append(&jobs, &job->link);
 *     struct job *oldest = LIST_MEMBER(jobs.first, struct job, link);
 */
#pragma once

#include <stddef.h>

struct list_link {
    struct list_link *next, *previous;
};

struct list {
    struct list_link *first, *last;
};

/* Puts `link` right after `before`, or at the front if `before` is NULL. */
static inline void list_insert_after(struct list *list, struct list_link *before,
                                     struct list_link *link) {
    struct list_link *after = before ? before->next : list->first;
    *link = (struct list_link){.next = after, .previous = before};
    *(before ? &before->next : &list->first) = link;
    *(after ? &after->previous : &list->last) = link;
}

static inline void list_append(struct list *list, struct list_link *link) {
    list_insert_after(list, list->last, link);
}

static inline void list_remove(struct list *list, struct list_link *link) {
    *(link->previous ? &link->previous->next : &list->first) = link->next;
    *(link->next ? &link->next->previous : &list->last) = link->previous;
}

static inline void *list_member_at(struct list_link *link, size_t offset) {
    return link ? (char *)link - offset : NULL;
}

/* The struct of that type which has `link` as its `field`, or NULL if `link` is NULL. */
#define LIST_MEMBER(link, type, field) ((type *)list_member_at(link, offsetof(type, field)))

/* Declares `name` and points it at each member in turn. The body may remove and free that member,
 * but no other. */
#define LIST_EACH(type, name, list, field)                                                         \
    for (__typeof__(type) *name##_next, *(name) = LIST_MEMBER((list)->first, type, field);         \
         (name) && (name##_next = LIST_MEMBER((name)->field.next, type, field), 1);                \
         (name) = name##_next)

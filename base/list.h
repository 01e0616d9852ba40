/* An intrusive ring. A list is initialised with list_init(); a node starts zeroed, and is zero
 * again whenever it is in no list. */
#pragma once

#include <assert.h>
#include <stdbool.h>

#include "base/compiler.h"

struct node {
    struct node *next, *previous;
};

struct list {
    struct node ring;
};

static inline void list_init(struct list *list)
{
    list->ring.next = list->ring.previous = &list->ring;
}

static inline bool list_is_empty(const struct list *list)
{
    return list->ring.next == &list->ring;
}

static inline bool node_is_listed(const struct node *node)
{
    return node->next != NULL;
}

static inline void node_insert_after(struct node *anchor, struct node *node)
{
    assert(!node_is_listed(node));
    *node = (struct node){.next = anchor->next, .previous = anchor};
    anchor->next->previous = node;
    anchor->next = node;
}

static inline void list_prepend(struct list *list, struct node *node)
{
    node_insert_after(&list->ring, node);
}

static inline void list_append(struct list *list, struct node *node)
{
    node_insert_after(list->ring.previous, node);
}

/* Does nothing to a node that is in no list. */
static inline void node_remove(struct node *node)
{
    if (!node_is_listed(node))
        return;
    node->previous->next = node->next;
    node->next->previous = node->previous;
    *node = (struct node){0};
}

/* Removes and returns the first node, or NULL. */
static inline struct node *list_shift(struct list *list)
{
    struct node *node = list->ring.next;
    if (node == &list->ring)
        return NULL;
    list->ring.next = node->next;
    node->next->previous = &list->ring;
    *node = (struct node){0};
    return node;
}

/* Moves every node of `from` to the end of `to`. */
static inline void list_move(struct list *to, struct list *from)
{
    for (struct node *node; (node = list_shift(from));)
        list_append(to, node);
}

/* The body may remove the current node, and no other. */
// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a name being declared
#define list_each(name, list)                                                                      \
    for (struct node *name = (list)->ring.next, *name##_next = name->next; name != &(list)->ring;  \
         name = name##_next, name##_next = name->next)
// NOLINTEND(bugprone-macro-parentheses)

/* The ways in which an origin may write a value that it repeats. */
#pragma once

#include "base/slice.h"

struct form {
    struct slice text;
    /* In base64, the digit next to the text may hold some bits of the value and some of its
     * neighbour's. */
    bool shares_before, shares_after;
};

/* Calls back with each form, which it borrows. The value itself comes first, and the same text may
 * come more than once. */
void forms_each(struct slice value, void (*take)(void *context, const struct form *form),
                void *context);

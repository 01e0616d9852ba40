/* Why a change that was asked for is not made. */
#pragma once

#include <jansson.h>

#include "base/error.h"
#include "base/slice.h"

/* It starts zeroed. */
struct objection {
    struct error error;
    char field[256]; /* the part of the JSON that is to blame, or empty */
    json_t *diff;    /* the widening that is, or NULL; it is the holder's to release */
};

PRINTF_LIKE(3, 4)
void objection_set(struct objection *objection, const char *field, const char *format, ...);

/* The same as an expression that is false. */
#define OBJECT(...) (objection_set(__VA_ARGS__), false)

/* The one error convention: a function that can fail returns false or NULL, and describes the
 * cause, for an operator to read, in the `struct error` that its caller passed. */
#pragma once

#include <stdbool.h>

#include "base/compiler.h"

struct error {
    char text[768];
};

PRINTF_LIKE(2, 3) void error_set(struct error *error, const char *format, ...);

/* As error_set(), followed by what errno means. Leaves errno as it was. */
PRINTF_LIKE(2, 3) void error_set_errno(struct error *error, const char *format, ...);

/* Puts context in front of the cause: "context: cause". */
PRINTF_LIKE(2, 3) void error_add_context(struct error *error, const char *format, ...);

/* The same three as expressions that are false: `return FAIL(error, "...");`. */
#define FAIL(...)         (error_set(__VA_ARGS__), false)
#define FAIL_ERRNO(...)   (error_set_errno(__VA_ARGS__), false)
#define FAIL_CONTEXT(...) (error_add_context(__VA_ARGS__), false)

/* One line for the operator, on standard error. Control characters in it are made harmless. */
PRINTF_LIKE(1, 2) void report(const char *format, ...);

/* The program that report() speaks for. */
extern const char *report_name;

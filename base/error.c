#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/slice.h"

PRINTF_LIKE(3, 0)
static void compose(struct error *error, const char *cause, const char *format, va_list args)
{
    assert(error);
    struct error composed;
    vsnprintf(composed.text, sizeof composed.text, format, args);
    size_t len = strlen(composed.text);
    if (cause)
        snprintf(composed.text + len, sizeof composed.text - len, ": %s", cause);
    *error = composed;
}

void error_set(struct error *error, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    compose(error, NULL, format, args);
    va_end(args);
}

void error_set_errno(struct error *error, const char *format, ...)
{
    int saved = errno;
    va_list args;
    va_start(args, format);
    compose(error, strerror(saved), format, args);
    va_end(args);
    errno = saved;
}

void error_add_context(struct error *error, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    compose(error, error->text, format, args);
    va_end(args);
}

const char *report_name = "postern";

void report(const char *format, ...)
{
    char line[1024];
    va_list args;
    va_start(args, format);
    vsnprintf(line, sizeof line, format, args);
    va_end(args);

    for (char *c = line; *c; c++)
        if (ascii_is_control(*c))
            *c = '?';
    fprintf(stderr, "%s: %s\n", report_name, line);
}

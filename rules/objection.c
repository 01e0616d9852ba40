#include "rules/objection.h"

#include <stdarg.h>
#include <stdio.h>

void objection_set(struct objection *objection, const char *field, const char *format, ...)
{
    struct error message;
    va_list args;
    va_start(args, format);
    vsnprintf(message.text, sizeof message.text, format, args);
    va_end(args);
    snprintf(objection->field, sizeof objection->field, "%s", field);
    error_set(&objection->error, "%s%s%s", field, *field ? ": " : "", message.text);
}

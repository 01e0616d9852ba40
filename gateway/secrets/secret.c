#include "secrets/secret.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "base/file.h"

#define SECRET_SIZE_MAX (16 * KIB)

static bool read_source(const struct secret_source *source, struct buffer *raw, struct error *error)
{
    if (source->file)
        return file_read(source->file, SECRET_SIZE_MAX, raw, error);

    const char *text = getenv(source->env);
    if (!text)
        return FAIL(error, "the variable %s is not set", source->env);
    buffer_add(raw, slice_of(text));
    return buffer_len(raw) <= SECRET_SIZE_MAX || FAIL(error, "its value is over 16 KiB");
}

static bool take_value(struct slice text, struct buffer *value, struct error *error)
{
    slice_strip_prefix(&text, S("\ufeff"));
    while (slice_ends_with(text, S("\n")) || slice_ends_with(text, S("\r")))
        text.len--;

    if (text.len == 0)
        return FAIL(error, "its value is empty");
    if (slice_has_control(text))
        return FAIL(error,
                    "its value has a control character; it must be one line, and not UTF-16");
    buffer_add(value, text);
    return true;
}

bool secret_is_pipe(const struct secret_source *source)
{
    struct stat status;
    return source->file && stat(source->file, &status) == 0 && !S_ISREG(status.st_mode) &&
           !S_ISDIR(status.st_mode);
}

bool secret_load(const struct secret_source *source, struct buffer *value, struct error *error)
{
    /* Room for the largest, so that growing leaves no stray copy behind. */
    struct buffer raw = {0};
    buffer_reserve(&raw, 2 * SECRET_SIZE_MAX);
    bool ok = read_source(source, &raw, error) && take_value(buffer_view(&raw), value, error);
    buffer_wipe(&raw);
    return ok || FAIL_CONTEXT(error, "secret %s", source->name);
}

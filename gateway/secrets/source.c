#include "secrets/source.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "base/file.h"

static bool has_stray_control(struct slice text, bool is_document)
{
    for (size_t i = 0; i < text.len; i++)
        if (ascii_is_control(text.data[i]) &&
            !(is_document && slice_has_any(slice_make(text.data + i, 1), "\t\r\n")))
            return true;
    return false;
}

bool source_take_value(const struct source *source, struct slice raw, struct guarded *value,
                       struct error *error)
{
    slice_strip_prefix(&raw, S("\ufeff"));
    while (slice_ends_with(raw, S("\n")) || slice_ends_with(raw, S("\r")))
        raw.len--;

    size_t limit = source->is_document ? DOCUMENT_SIZE_MAX : VALUE_SIZE_MAX;
    if (raw.len == 0)
        return FAIL(error, "its value is empty");
    if (raw.len > limit)
        return FAIL(error, "its value is over %zu KiB", limit / KIB);
    if (has_stray_control(raw, source->is_document))
        return FAIL(error, "its value has a control character; it must be %s, and not UTF-16",
                    source->is_document ? "text" : "one line");
    guarded_set(value, raw);
    return true;
}

/* NULL if it has no file. */
static const char *path_of(const struct source *source, struct arena *arena)
{
    const char *folder = getenv("CREDENTIALS_DIRECTORY");
    if (source->kind == SOURCE_SYSTEMD && folder)
        return arena_printf(arena, "%s/%s", folder, source->name);
    return source->kind == SOURCE_FILE ? source->name : NULL;
}

bool source_read(const struct source *source, struct guarded *value, struct error *error)
{
    if (source->kind == SOURCE_TEXT || source->kind == SOURCE_ENV) {
        const char *text = source->kind == SOURCE_TEXT ? source->name : getenv(source->name);
        return text ? source_take_value(source, slice_of(text), value, error)
                    : FAIL(error, "the variable %s is not set", source->name);
    }

    struct arena arena = {0};
    struct buffer raw = SECRET_BUFFER;
    const char *path = path_of(source, &arena);
    bool ok =
        path ? file_read(path, DOCUMENT_SIZE_MAX + KIB, &raw, error) &&
                   source_take_value(source, buffer_view(&raw), value, error)
             : FAIL(error, "systemd passed no credentials; the unit needs LoadCredential=%s:PATH",
                    source->name);
    buffer_free(&raw);
    arena_free(&arena);
    return ok;
}

struct stamp source_stamp(const struct source *source)
{
    struct arena arena = {0};
    struct stat status;
    const char *path = path_of(source, &arena);
    bool exists = path && stat(path, &status) == 0;
    arena_free(&arena);
    if (!exists)
        return (struct stamp){0};
    if (!S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode))
        return (struct stamp){.is_pipe = true};
    return (struct stamp){status.st_dev, status.st_ino, (uint64_t)status.st_size,
                          (uint64_t)status.st_ctim.tv_sec, (uint64_t)status.st_ctim.tv_nsec};
}

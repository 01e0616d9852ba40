#include "secrets/revocations.h"

#include <errno.h>

#include "base/file.h"

#define REVOCATIONS_SIZE_MAX (16 * MIB)

struct revocation {
    struct slice digest, name;
};

static struct revocation take_line(struct slice *lines)
{
    struct revocation revocation = {.name = slice_split(lines, '\n')};
    revocation.digest = slice_split(&revocation.name, ' ');
    return revocation;
}

bool revocations_read(struct revocations *revocations, const char *state_dir, struct error *error)
{
    buffer_printf(&revocations->path, "%s/revoked", state_dir);
    const char *path = buffer_string(&revocations->path);
    bool ok = file_read(path, REVOCATIONS_SIZE_MAX, &revocations->lines, error) ||
              errno == ENOENT || errno == ENOTDIR;
    struct slice text = buffer_view(&revocations->lines);
    bool is_whole = !text.len || slice_ends_with(text, S("\n"));
    while (ok && text.len)
        ok = (take_line(&text).digest.len == sizeof(struct digest) - 1 && is_whole) ||
             FAIL(error, "%s is damaged; each line is a revoked value's SHA-256, and a name", path);
    return ok;
}

void revocations_free(struct revocations *revocations)
{
    buffer_free(&revocations->path);
    buffer_free(&revocations->lines);
}

bool revocations_have_value(const struct revocations *revocations, const struct digest *digest)
{
    for (struct slice lines = buffer_view(&revocations->lines); lines.len;)
        if (slice_equal(take_line(&lines).digest, slice_of(digest->text)))
            return true;
    return false;
}

bool revocations_have_name(const struct revocations *revocations, const char *name)
{
    for (struct slice lines = buffer_view(&revocations->lines); lines.len;)
        if (slice_equal(take_line(&lines).name, slice_of(name)))
            return true;
    return false;
}

bool revocations_add(struct revocations *revocations, const struct digest *digest, const char *name,
                     struct error *error)
{
    if (digest->text[0] && !revocations_have_value(revocations, digest))
        buffer_printf(&revocations->lines, "%s %s\n", digest->text, name);
    return file_replace(buffer_string(&revocations->path), buffer_view(&revocations->lines), 0600,
                        error);
}

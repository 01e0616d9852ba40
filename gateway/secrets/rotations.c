#include "secrets/rotations.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/encode.h"
#include "base/file.h"
#include "rules/digest.h"
#include "secrets/fetch.h"

enum {
    FORMAT_VERSION = 1
};

struct rotation {
    struct buffer path;
    struct guarded unsaved;
    bool is_in_use, is_forgotten;
};

struct rotation *rotations_find(struct rotations *rotations, const char *state_dir,
                                const struct secret_spec *spec, struct slice first_token)
{
    /* With the endpoint in the name, a token is never sent to another than the one that gave it. */
    struct buffer key = SECRET_BUFFER;
    buffer_printf(&key, "%s %s %.*s", spec->endpoint.to.host.data, spec->user.data,
                  SLICE_ARG(first_token));
    struct buffer path = {0};
    buffer_printf(&path, "%s/tokens/%s.json", state_dir, digest_of(buffer_view(&key)).text);
    buffer_free(&key);

    struct rotation *rotation = map_get(&rotations->by_path, buffer_view(&path));
    if (!rotation) {
        map_put(&rotations->by_path, buffer_view(&path), rotation = NEW(struct rotation));
        buffer_add(&rotation->path, buffer_view(&path));
    }
    buffer_free(&path);
    return rotation;
}

static bool save(struct rotation *rotation, struct error *error)
{
    if (rotation->unsaved.len == 0)
        return true;
    struct buffer text = SECRET_BUFFER;
    buffer_printf(&text, "{\"v\":%d,\"refresh_token\":", FORMAT_VERSION);
    encode_json_utf8(&text, guarded_view(&rotation->unsaved));
    buffer_add(&text, S("}\n"));

    const char *path = buffer_string(&rotation->path);
    bool ok = file_make_parents(path, error) && file_replace(path, buffer_view(&text), 0600, error);
    buffer_free(&text);
    if (ok)
        guarded_wipe(&rotation->unsaved);
    return ok || FAIL_CONTEXT(error, "its new refresh token cannot be stored");
}

static bool load(struct rotation *rotation, struct guarded *newest, struct error *error)
{
    struct buffer text = SECRET_BUFFER;
    const char *path = buffer_string(&rotation->path);
    if (!file_read(path, MIB, &text, error)) {
        bool is_absent = errno == ENOENT || errno == ENOTDIR;
        buffer_free(&text);
        return is_absent;
    }
    json_t *json = json_loads(buffer_string(&text), 0, NULL);
    if (json_integer_value(json_object_get(json, "v")) == FORMAT_VERSION)
        guarded_set(newest, json_text(json, "refresh_token"));
    json_decref(json);
    buffer_free(&text);
    return newest->len ||
           FAIL(error,
                "%s is damaged, or from a later version; restore it, or supply a new refresh token",
                path);
}

/* A token that is only in memory is lost to the restart that mends the folder. */
static bool try_writing(struct rotation *rotation, struct error *error)
{
    struct arena arena = {0};
    const char *path = arena_printf(&arena, "%s.trial", buffer_string(&rotation->path));
    bool ok = file_make_parents(path, error) && file_replace_lazily(path, S("\n"), 0600, error);
    unlink(path);
    arena_free(&arena);
    return ok || FAIL_CONTEXT(error, "a new refresh token could not be stored");
}

bool rotation_is_in_use(const struct rotation *rotation)
{
    return rotation->is_in_use;
}

bool rotation_begin(struct rotation *rotation, struct guarded *newest, struct error *error)
{
    assert(!rotation->is_in_use);
    rotation->is_forgotten = false;
    rotation->is_in_use =
        save(rotation, error) && try_writing(rotation, error) && load(rotation, newest, error);
    return rotation->is_in_use;
}

bool rotation_end(struct rotation *rotation, struct slice next, struct error *error)
{
    rotation->is_in_use = false;
    guarded_set(&rotation->unsaved, rotation->is_forgotten ? S("") : next);
    return save(rotation, error);
}

void rotation_forget(struct rotation *rotation)
{
    guarded_wipe(&rotation->unsaved);
    rotation->is_forgotten = true;
    unlink(buffer_string(&rotation->path));
}

void rotations_flush(struct rotations *rotations)
{
    map_each(entry, &rotations->by_path)
        save(entry->value, &(struct error){0});
}

static void release(void *value)
{
    struct rotation *rotation = value;
    struct error error;
    if (!save(rotation, &error))
        report("a secret is lost: %s", error.text);
    guarded_wipe(&rotation->unsaved);
    buffer_free(&rotation->path);
    free(rotation);
}

void rotations_free(struct rotations *rotations)
{
    map_free(&rotations->by_path, release);
}

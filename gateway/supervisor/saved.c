#include "supervisor/saved.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>

#include "base/file.h"
#include "ca/store.h"
#include "rules/definition.h"
#include "rules/json.h"

#define FILE_SIZE_MAX (16 * MIB)

enum {
    FORMAT_VERSION = 1
};

/* A file that is not there reads as empty. */
static bool read_if_there(const char *path, struct buffer *text, bool *is_there,
                          struct error *error)
{
    *is_there = file_read(path, FILE_SIZE_MAX, text, error);
    return *is_there || errno == ENOENT || errno == ENOTDIR;
}

/* `*json` is NULL if the file is not there. */
static bool read_json(const char *path, json_t **json, struct error *error)
{
    struct buffer text = {0};
    bool is_there = false;
    bool ok = read_if_there(path, &text, &is_there, error);
    const char *bytes = buffer_string(&text);
    *json = is_there ? json_loadb(bytes, buffer_len(&text), JSON_REJECT_DUPLICATES, NULL) : NULL;
    buffer_free(&text);
    if (!is_there || json_integer_value(json_object_get(*json, "v")) == FORMAT_VERSION)
        return ok;

    json_decref(*json);
    *json = NULL;
    errno = EINVAL;
    return FAIL(error, "%s is damaged, or was written by a later version of Postern", path);
}

/* Releases `json`. */
static bool write_json(const char *state_dir, const char *id, const char *name, json_t *json,
                       bool is_lazy, struct error *error)
{
    struct arena arena = {0};
    char *text = json_dumps(json, JSON_COMPACT);
    if (!text)
        abort(); /* out of memory; see alloc.h */
    bool ok = (is_lazy ? file_replace_lazily
                       : file_replace)(store_path(&arena, state_dir, id, name),
                                       slice_of(arena_printf(&arena, "%s\n", text)), 0600, error);
    free(text);
    json_decref(json);
    arena_free(&arena);
    return ok;
}

bool saved_read(const char *state_dir, const char *id, struct saved *saved, struct error *error)
{
    struct arena arena = {0};
    const char *path = store_path(&arena, state_dir, id, "sandbox.json");
    json_int_t expires_ms = 0;
    *saved = (struct saved){0};
    bool ok = read_json(path, &saved->json, error);
    if (saved->json &&
        json_unpack(saved->json, "{s?o, s?s, s?I}", "definition", &saved->definition, "narrowed_to",
                    &saved->narrowed_to, "expires_ms", &expires_ms) != 0) {
        json_decref(saved->json);
        *saved = (struct saved){0};
        errno = EINVAL;
        ok = FAIL(error, "%s is damaged", path);
    }
    saved->expires_ms = (uint64_t)expires_ms;
    arena_free(&arena);
    return ok;
}

bool saved_write(const char *state_dir, const struct standing *standing, uint64_t expires_ms,
                 struct error *error)
{
    json_t *json =
        json_pack("{s:i, s:O*, s:s*, s:I}", "v", FORMAT_VERSION, "definition", standing->definition,
                  "narrowed_to", standing->narrowed_to, "expires_ms", (json_int_t)expires_ms);
    return write_json(state_dir, standing->spec.id, "sandbox.json", json, false, error);
}

bool saved_list(const char *state_dir, struct buffer *ids, struct error *error)
{
    struct arena arena = {0};
    const char *path = store_path(&arena, state_dir, "", "");
    DIR *folder = opendir(path);
    for (const struct dirent *entry; folder && (errno = 0, entry = readdir(folder));)
        if (sandbox_id_is_valid(slice_of(entry->d_name)))
            buffer_add(ids, slice_make(entry->d_name, strlen(entry->d_name) + 1));
    bool ok = errno == (folder ? 0 : ENOENT) || FAIL_ERRNO(error, "cannot list %s", path);
    if (folder)
        closedir(folder);
    arena_free(&arena);
    return ok;
}

struct standing *saved_standing(const struct config *config, const char *id, struct error *error)
{
    struct error cause;
    struct saved saved = {0};
    const struct sandbox_spec *spec = config_find_sandbox(config, id, error);
    if (sandbox_id_is_valid(slice_of(id)) && !saved_read(config->state_dir, id, &saved, &cause)) {
        if (errno != EACCES) {
            *error = cause;
            return NULL;
        }
        report("%s; going by the file alone", cause.text);
    }

    struct standing *standing = NULL;
    struct objection objection = {0};
    if (spec)
        standing = standing_of_entry(config, spec, saved.narrowed_to);
    else if (saved.definition &&
             !(standing = standing_of_definition(config, id, saved.definition, saved.narrowed_to,
                                                 &objection)))
        standing =
            standing_suspended(id, saved.definition, saved.narrowed_to, objection.error.text);
    json_decref(objection.diff);
    json_decref(saved.json);
    return standing;
}

json_t *saved_describe_trust(const struct standing *standing, const struct ca *ca)
{
    json_t *env = json_object();
    for (const struct variable *v = standing->policy->variables; v; v = v->next)
        json_object_set_new(env, v->name.data, json_from_text(v->value));

    struct buffer pem = {0};
    ca_write_certificate(ca, &pem);
    json_t *description = json_pack("{s:s, s:s, s:o}", "id", standing->spec.id, "ca_pem",
                                    buffer_string(&pem), "env", env);
    buffer_free(&pem);
    return description;
}

void saved_read_notes(const char *state_dir, const char *id, struct notes *notes)
{
    struct arena arena = {0};
    struct objection objection = {0};
    json_t *json = NULL;
    if (!read_json(store_path(&arena, state_dir, id, "notes.json"), &json, &objection.error) ||
        (json &&
         !definition_read_context(json_object_get(json, "context"), &notes->context, &objection))) {
        report("sandbox %s loses its context and its count of bytes: %s", id, objection.error.text);
        buffer_free(&notes->context);
    }
    notes->bytes_up = (uint64_t)json_integer_value(json_object_get(json, "bytes_up"));
    json_decref(json);
    arena_free(&arena);
}

bool saved_write_notes(const char *state_dir, const char *id, const struct notes *notes,
                       struct error *error)
{
    json_t *json = json_pack("{s:i, s:o, s:I}", "v", FORMAT_VERSION, "context",
                             definition_write_context(buffer_view(&notes->context)), "bytes_up",
                             (json_int_t)notes->bytes_up);
    return write_json(state_dir, id, "notes.json", json, true, error);
}

bool saved_read_book(const char *state_dir, const char *id, struct book *book, struct error *error)
{
    struct arena arena = {0};
    struct buffer text = {0};
    const char *path = store_path(&arena, state_dir, id, "addresses");
    bool ok = read_if_there(path, &text, &(bool){false}, error) &&
              (book_read(book, buffer_view(&text)) ||
               FAIL(error, "%s is damaged; remove it to give out addresses afresh", path));
    buffer_free(&text);
    arena_free(&arena);
    return ok;
}

bool saved_write_book(const char *state_dir, const char *id, const struct book *book,
                      struct error *error)
{
    struct arena arena = {0};
    bool ok = file_replace(store_path(&arena, state_dir, id, "addresses"), buffer_view(&book->text),
                           0600, error);
    arena_free(&arena);
    return ok;
}

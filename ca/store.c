#include "ca/store.h"

#include <errno.h>
#include <ftw.h>
#include <stdio.h>
#include <unistd.h>

#include "base/file.h"

#define FORMAT_VERSION "1"
#define REMOVED        ".removed"

static bool is_absent(const char *path)
{
    return access(path, F_OK) != 0 && errno == ENOENT;
}

static bool save_once(const char *path, struct slice contents, struct error *error)
{
    return file_make_parents(path, error) && file_create_once(path, contents, 0600, error);
}

bool store_prepare(const char *state_dir, struct error *error)
{
    struct buffer name = {0};
    struct buffer version = {0};
    buffer_printf(&name, "%s/format", state_dir);
    const char *path = buffer_string(&name);

    bool ok = (!is_absent(path) || save_once(path, S(FORMAT_VERSION "\n"), error)) &&
              file_read(path, KIB, &version, error);
    if (ok && !slice_equal(buffer_view(&version), S(FORMAT_VERSION "\n")))
        ok = FAIL(error,
                  "%s names a state format other than " FORMAT_VERSION
                  ", the one that this version of Postern reads",
                  path);
    buffer_free(&version);
    buffer_free(&name);
    return ok;
}

const char *store_path(struct arena *arena, const char *state_dir, const char *sandbox_id,
                       const char *file)
{
    return arena_printf(arena, "%s/sandboxes/%s%s%s", state_dir, sandbox_id, *file ? "/" : "",
                        file);
}

static bool create(const char *path, const char *sandbox_id, time_t now, bool replaces,
                   struct error *error)
{
    struct ca *ca = ca_create(sandbox_id, now, error);
    if (!ca)
        return false;
    struct buffer pem = {0};
    ca_write_with_key(ca, &pem);
    bool ok = file_make_parents(path, error) &&
              (replaces ? file_replace : file_create_once)(path, buffer_view(&pem), 0600, error);
    buffer_wipe(&pem);
    ca_free(ca);
    return ok;
}

static struct ca *open_ca(const char *state_dir, const char *sandbox_id, time_t now, bool replaces,
                          struct error *error)
{
    struct arena arena = {0};
    struct buffer pem = {0};
    const char *path = store_path(&arena, state_dir, sandbox_id, "ca.pem");

    struct ca *ca = NULL;
    if ((!(replaces || is_absent(path)) || create(path, sandbox_id, now, replaces, error)) &&
        file_read(path, 16 * KIB, &pem, error)) {
        ca = ca_parse(buffer_view(&pem), error);
        if (!ca)
            error_add_context(error, "%s is damaged; restore it, or remove it to get a new CA",
                              path);
    }
    buffer_wipe(&pem);
    arena_free(&arena);
    return ca;
}

struct ca *store_open_ca(const char *state_dir, const char *sandbox_id, time_t now,
                         struct error *error)
{
    return open_ca(state_dir, sandbox_id, now, false, error);
}

struct ca *store_replace_ca(const char *state_dir, const char *sandbox_id, time_t now,
                            struct error *error)
{
    return open_ca(state_dir, sandbox_id, now, true, error);
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
    (void)status, (void)type, (void)walk;
    return remove(path);
}

bool store_sweep(const char *state_dir, struct error *error)
{
    struct arena arena = {0};
    const char *path = store_path(&arena, state_dir, REMOVED, "");
    bool ok = nftw(path, remove_entry, 4, FTW_DEPTH | FTW_PHYS | FTW_MOUNT) == 0 ||
              errno == ENOENT || FAIL_ERRNO(error, "cannot delete %s", path);
    arena_free(&arena);
    return ok;
}

bool store_has(const char *state_dir, const char *sandbox_id)
{
    struct arena arena = {0};
    bool has = !is_absent(store_path(&arena, state_dir, sandbox_id, ""));
    arena_free(&arena);
    return has;
}

bool store_remove(const char *state_dir, const char *sandbox_id, struct error *error)
{
    struct arena arena = {0};
    const char *folder = store_path(&arena, state_dir, sandbox_id, "");
    bool ok = store_sweep(state_dir, error) &&
              (is_absent(folder) ||
               file_rename(folder, store_path(&arena, state_dir, REMOVED, ""), error));
    arena_free(&arena);

    /* The sandbox is gone by now, whatever becomes of its files. */
    if (ok && !store_sweep(state_dir, error))
        report("%s", error->text);
    return ok;
}

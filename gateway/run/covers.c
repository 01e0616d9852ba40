#include "run/covers.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#define DEFAULT_PATH "/usr/local/bin:/bin:/usr/bin" /* as libuv has it */

enum {
    OVERFLOW_UID = 65534 /* what every other user looks like from here */
};

bool path_is_within(const char *path, const char *folder)
{
    size_t len = strcmp(folder, "/") ? strlen(folder) : 0;
    return !strncmp(path, folder, len) && (path[len] == '/' || path[len] == '\0');
}

bool path_can_be_changed(const char *path)
{
    struct stat status;
    return access(path, W_OK) == 0 || (stat(path, &status) == 0 && status.st_uid == getuid());
}

bool covers_init(struct covers *covers, struct error *error)
{
    char folder[PATH_MAX];
    if (!getcwd(folder, sizeof folder))
        return FAIL_ERRNO(error, "cannot find the working folder");
    covers->working_folder = arena_copy(&covers->arena, slice_of(folder)).data;
    covers->end = &covers->first;
    return true;
}

void covers_free(struct covers *covers)
{
    arena_free(&covers->arena);
}

static const char *absolute(struct covers *covers, const char *path)
{
    return *path == '/' ? arena_copy(&covers->arena, slice_of(path)).data
                        : arena_printf(&covers->arena, "%s/%s", covers->working_folder, path);
}

void covers_add(struct covers *covers, enum cover_kind kind, const char *path)
{
    if (!path || !*path)
        return;
    path = absolute(covers, path);
    for (const struct cover *cover = covers->first; cover; cover = cover->next)
        if (cover->kind == kind && !strcmp(cover->path, path))
            return;

    struct stat file;
    if (stat(path, &file) != 0)
        file = (struct stat){0};
    struct cover *cover = *covers->end = ARENA_NEW(&covers->arena, struct cover, 1);
    *cover = (struct cover){kind, path, file.st_dev, file.st_ino};
    covers->end = &cover->next;
}

static const char *folder_of(struct covers *covers, const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? arena_printf(&covers->arena, "%.*s/", (int)(slash - path), path) : "./";
}

/* A secret's command runs in the folder of its configuration. */
static const char *as_seen_by_command(struct covers *covers, const struct config *config,
                                      const char *path)
{
    if (*path != '/')
        path = arena_printf(&covers->arena, "%s%s", folder_of(covers, config->path), path);
    return absolute(covers, path);
}

static bool is_file(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode);
}

const char *covers_find_program(struct covers *covers, const struct config *config,
                                const char *name)
{
    if (strchr(name, '/')) {
        const char *path = as_seen_by_command(covers, config, name);
        return is_file(path) ? path : NULL;
    }
    const char *folders = getenv("PATH");
    for (struct slice rest = slice_of(folders ? folders : DEFAULT_PATH); rest.len;) {
        struct slice folder = slice_split(&rest, ':');
        const char *path = as_seen_by_command(
            covers, config,
            folder.len ? arena_printf(&covers->arena, "%.*s/%s", SLICE_ARG(folder), name) : name);
        if (is_file(path) && access(path, X_OK) == 0)
            return path;
    }
    return NULL;
}

void covers_add_source(struct covers *covers, const struct config *config,
                       const struct source *source)
{
    if (source->kind == SOURCE_FILE)
        covers_add(covers, COVER_SECRET, source->name);
    if (source->kind != SOURCE_COMMAND)
        return;
    struct words command = source->command;
    covers_add(covers, COVER_READ_ONLY, covers_find_program(covers, config, command.items[0].data));

    /* The program may be an interpreter, and any of these its script. */
    for (size_t i = 1; i < command.count; i++) {
        const char *path = as_seen_by_command(covers, config, command.items[i].data);
        if (is_file(path))
            covers_add(covers, COVER_READ_ONLY, path);
    }
}

static bool is_needed(const struct covers *covers, const char *folder)
{
    char home[PATH_MAX];
    struct stat status;
    const char *named_home = getenv("HOME");
    return path_is_within(covers->working_folder, folder) ||
           (named_home && realpath(named_home, home) && path_is_within(home, folder)) ||
           (stat(folder, &status) == 0 && status.st_mode & S_ISVTX);
}

void covers_add_folder_of(struct covers *covers, const char *path)
{
    char real[PATH_MAX];
    const char *folder = folder_of(covers, path);
    if (realpath(folder, real) && !is_needed(covers, real))
        covers_add(covers, COVER_HIDDEN, folder);
}

bool covers_hide(const struct covers *covers, const struct stat *file)
{
    for (const struct cover *cover = covers->first; cover; cover = cover->next)
        if (cover->kind != COVER_READ_ONLY && cover->device == file->st_dev &&
            cover->inode == file->st_ino)
            return true;
    return false;
}

static bool holds_only_hidden(const struct covers *covers, const char *path)
{
    DIR *folder = opendir(path);
    bool is_so = folder != NULL;
    for (const struct dirent *entry; is_so && (entry = readdir(folder));) {
        struct stat file;
        is_so =
            slice_is_among(slice_of(entry->d_name), ". ..") ||
            (fstatat(dirfd(folder), entry->d_name, &file, 0) == 0 && covers_hide(covers, &file));
    }
    if (folder)
        closedir(folder);
    return is_so;
}

/* What cannot be reached needs no cover, unless the command could open the way to it. */
static bool check_reach(struct covers *covers, const char *path, struct error *error)
{
    struct stat status;
    if (stat(path, &status) == 0 || errno != EACCES)
        return true;
    char *above = (char *)arena_copy(&covers->arena, slice_of(path)).data;
    for (char *slash; (slash = strrchr(above, '/'));) {
        *slash = '\0';
        if (stat(above, &status) == 0)
            return status.st_uid != getuid() || status.st_uid == OVERFLOW_UID ||
                   FAIL(error, "%s cannot be hidden, since %s is yours but cannot be entered", path,
                        above);
    }
    return true;
}

bool covers_complete(struct covers *covers, struct error *error)
{
    for (const struct cover *cover = covers->first; cover; cover = cover->next) {
        char real[PATH_MAX];
        struct stat file;
        if (!check_reach(covers, cover->path, error))
            return false;
        bool is_hidden = cover->kind != COVER_READ_ONLY;
        if (!realpath(cover->path, real))
            continue;
        if (is_hidden && !strcmp(real, "/")) /* no path would cross a mount on it */
            return FAIL(error, "%s cannot be hidden, since it is the root folder", cover->path);
        if (stat(real, &file) != 0 || !S_ISREG(file.st_mode))
            continue;
        if (file.st_nlink > 1 && (is_hidden || path_can_be_changed(real)))
            return FAIL(
                error, "%s cannot be %s, since it has another hard link; put a copy in its place",
                cover->path, is_hidden ? "hidden" : "made read-only, as the configuration needs");

        /* A cover on a file falls off when the file is replaced. One on its folder does not. */
        if (cover->kind == COVER_SECRET && holds_only_hidden(covers, folder_of(covers, real)))
            covers_add_folder_of(covers, real);
    }
    return covers_add_aliases(covers, error);
}

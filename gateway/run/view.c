#include "run/view.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/inotify.h>
#include <sys/mount.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/file.h"
#include "ca/keystore.h"
#include "ca/layout.h"
#include "run/plan.h"

#define OWN(name)   VIEW_FOLDER "/" name
#define NO_FILE     "no-file"
#define NO_FOLDER   "no-folder"
#define RESOLV_CONF "/etc/resolv.conf"
#define BUNDLE_MAX  (16 * MIB)

enum {
    LINKS_MAX = 40,
    INERT = MS_NOSUID | MS_NODEV
};

static bool write_trust(struct slice ca_pem, struct error *error)
{
    struct buffer bundle = {0};
    struct buffer keystore = {0};
    for (const char *const *path = layout_bundles; *path && !buffer_len(&bundle); path++)
        if (!file_read(*path, BUNDLE_MAX, &bundle, error))
            buffer_clear(&bundle);
    buffer_add_char(&bundle, '\n');
    buffer_add(&bundle, ca_pem);

    bool ok = file_replace_lazily(OWN("ca.pem"), ca_pem, 0644, error) &&
              file_replace_lazily(OWN("bundle.pem"), buffer_view(&bundle), 0644, error) &&
              keystore_write(buffer_view(&bundle), &keystore, error) &&
              file_replace_lazily(OWN("truststore.jks"), buffer_view(&keystore), 0644, error);
    buffer_free(&keystore);
    buffer_free(&bundle);
    return ok;
}

static bool make_own_folder(struct view *view, struct slice ca_pem, struct error *error)
{
    struct stat folder;
    if (mount("postern", "/dev/shm", "tmpfs", INERT, "mode=1777") != 0 ||
        mkdir(VIEW_FOLDER, 0755) != 0 ||
        mount("postern", VIEW_FOLDER, "tmpfs", INERT, "mode=755") != 0 ||
        mkdir(OWN(NO_FOLDER), 0) != 0 ||
        (view->own_folder = open(VIEW_FOLDER, O_PATH | O_CLOEXEC)) < 0 ||
        fstat(view->own_folder, &folder) != 0)
        return FAIL_ERRNO(error, "cannot mount " VIEW_FOLDER);
    view->own_device = folder.st_dev;
    return file_replace_lazily(OWN(NO_FILE), S(""), 0, error) &&
           file_replace_lazily(OWN("resolv.conf"), S("nameserver " RUN_ROUTER "\n"), 0644, error) &&
           write_trust(ca_pem, error) &&
           (mount(NULL, VIEW_FOLDER, NULL, MS_REMOUNT | MS_RDONLY | INERT, NULL) == 0 ||
            FAIL_ERRNO(error, "cannot make " VIEW_FOLDER " read-only"));
}

static void close_keeping_errno(int fd)
{
    int cause = errno;
    close(fd);
    errno = cause;
}

/* Unlike mount(), this follows no link at the end of either path. An empty one stands for its
 * descriptor. */
static bool bind_mount(int from_fd, const char *from, int onto_fd, const char *onto,
                       bool is_read_only)
{
    int tree = open_tree(from_fd, from,
                         OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_RECURSIVE | AT_SYMLINK_NOFOLLOW |
                             AT_EMPTY_PATH);
    if (tree < 0)
        return false;
    struct mount_attr read_only = {.attr_set = MOUNT_ATTR_RDONLY};
    bool ok =
        (!is_read_only ||
         mount_setattr(tree, "", AT_EMPTY_PATH, &read_only, sizeof read_only) == 0) &&
        move_mount(tree, "", onto_fd, onto, MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH) == 0;
    close_keeping_errno(tree);
    return ok;
}

/* The path is followed once, and through no link. Otherwise the command could change it between the
 * two ends of the mount, and have init bring in what only /proc/self/fd leads to. */
static bool bind_to_itself(const char *path, bool is_read_only)
{
    struct open_how how = {.flags = O_PATH | O_NOFOLLOW | O_CLOEXEC,
                           .resolve = RESOLVE_NO_SYMLINKS};
    int place = (int)syscall(SYS_openat2, AT_FDCWD, path, &how, sizeof how);
    if (place < 0)
        return false;
    bool ok = bind_mount(place, "", place, "", is_read_only);
    close_keeping_errno(place);
    return ok;
}

/* A mount point cannot be renamed or removed. Without this, the command could move a covered file's
 * folder to where the next run would not cover it, or point one of its links elsewhere.
 * `folder` has no links, and ends in a slash. */
static bool pin(const char *folder, struct slice rest, int links_left, struct arena *arena)
{
    struct slice name = slice_split(&rest, '/');
    const char *path = arena_printf(arena, "%s%.*s", folder, SLICE_ARG(name));
    struct statx status;
    if (!name.len || slice_is_among(name, ". .."))
        return !rest.len ||
               pin(name.len ? arena_printf(arena, "%s/", path) : folder, rest, links_left, arena);
    if (!strcmp(path, "/proc") ||
        statx(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW, STATX_TYPE, &status) != 0)
        return true;

    bool is_on_the_way = S_ISLNK(status.stx_mode) || (S_ISDIR(status.stx_mode) && rest.len);
    if (is_on_the_way && !(status.stx_attributes & STATX_ATTR_MOUNT_ROOT) &&
        path_can_be_changed(folder) && !bind_to_itself(path, false))
        return false;

    char target[PATH_MAX];
    ssize_t len = readlink(path, target, sizeof target);
    if (len <= 0)
        return !rest.len || pin(arena_printf(arena, "%s/", path), rest, links_left, arena);
    rest = slice_of(arena_printf(arena, "%.*s/%.*s", (int)len, target, SLICE_ARG(rest)));
    return !links_left || pin(*target == '/' ? "/" : folder, rest, links_left - 1, arena);
}

static bool pin_all(const struct covers *covers, struct error *error)
{
    struct arena arena = {0};
    bool ok = true;
    for (const struct cover *cover = covers->first; ok && cover; cover = cover->next)
        ok = !cover->inode || pin("/", slice_of(cover->path), LINKS_MAX, &arena) ||
             FAIL_ERRNO(error, "cannot fix the way to %s", cover->path);
    arena_free(&arena);
    return ok;
}

/* Watches the nearest folder above `path` that there is. */
static void watch_above(const struct view *view, const char *path)
{
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s", path);
    for (char *slash; view->changes >= 0 && (slash = strrchr(folder, '/'));) {
        *slash = '\0';
        if (inotify_add_watch(view->changes, folder, IN_CREATE | IN_MOVED_TO | IN_ONLYDIR) >= 0)
            return;
    }
}

/* False if there is nothing at `path`, or a cover is there already. */
static bool find_bare(const struct view *view, const char *path, char real[PATH_MAX],
                      struct stat *status)
{
    watch_above(view, path);
    if (!realpath(path, real))
        return false;
    watch_above(view, real);
    return stat(real, status) == 0 && status->st_dev != view->own_device;
}

static bool put_cover(const struct view *view, const struct cover *cover)
{
    char real[PATH_MAX];
    struct stat status;
    struct statvfs mounted;
    if (!find_bare(view, cover->path, real, &status) || S_ISCHR(status.st_mode))
        return true; /* a log may be /dev/null, and a secret come from a terminal */
    if (cover->kind != COVER_READ_ONLY)
        return bind_mount(view->own_folder, S_ISDIR(status.st_mode) ? NO_FOLDER : NO_FILE, AT_FDCWD,
                          real, true);
    return (statvfs(real, &mounted) == 0 && mounted.f_flag & ST_RDONLY) ||
           bind_to_itself(real, true);
}

static bool replace(const struct view *view, const char *path, const char *own, struct error *error)
{
    char real[PATH_MAX];
    struct stat status;
    return !find_bare(view, path, real, &status) ||
           bind_mount(view->own_folder, own, AT_FDCWD, real, true) || errno == ENOENT ||
           FAIL_ERRNO(error, "cannot replace %s", path);
}

bool view_mend(struct view *view, struct error *error)
{
    char events[4096];
    bool has_emptied_some = view->changes >= 0 && read(view->changes, events, sizeof events) > 0;
    (void)has_emptied_some; /* which they were makes no difference */

    for (const struct cover *cover = view->covers->first; cover; cover = cover->next)
        if (!put_cover(view, cover) && errno != ENOENT)
            return FAIL_ERRNO(error, "cannot cover %s", cover->path);

    /* For the programs that read none of the variables. */
    for (const char *const *path = layout_bundles; *path; path++)
        if (!replace(view, *path, "bundle.pem", error))
            return false;
    return replace(view, RESOLV_CONF, "resolv.conf", error);
}

/* The old working folder lies beneath the new mounts, where nothing is covered. */
static bool return_to_working_folder(const struct view *view, struct error *error)
{
    const char *folder = view->covers->working_folder;
    struct stat status;
    if (chdir(folder) != 0 || stat(".", &status) != 0)
        return FAIL_ERRNO(error, "the working folder %s is hidden or out of reach", folder);
    return status.st_dev != view->own_device ||
           FAIL(error, "the working folder %s is hidden from the command", folder);
}

bool view_build(struct view *view, const struct covers *covers, struct slice ca_pem,
                struct error *error)
{
    *view = (struct view){covers, .changes = inotify_init1(IN_NONBLOCK | IN_CLOEXEC)};
    if (access(RESOLV_CONF, F_OK) != 0)
        return FAIL_ERRNO(error, "the command needs a " RESOLV_CONF " for its own to lie over");
    if (!make_own_folder(view, ca_pem, error) || !pin_all(covers, error) || !view_mend(view, error))
        return false;
    if (mount("mqueue", "/dev/mqueue", "mqueue", INERT, NULL) != 0 && errno != ENOENT &&
        errno != ENODEV)
        return FAIL_ERRNO(error, "cannot mount /dev/mqueue");
    if (mount("proc", "/proc", "proc", INERT | MS_NOEXEC, NULL) != 0)
        return FAIL_ERRNO(error, "cannot mount /proc; a container that masks parts of its own "
                                 "forbids that");
    return return_to_working_folder(view, error);
}

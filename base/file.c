#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define DRAFT_MARK   ".draft-"
#define DRAFT_SUFFIX DRAFT_MARK "XXXXXX"

static void close_keeping_errno(int fd)
{
    int saved = errno;
    close(fd);
    errno = saved;
}

static bool read_all(int fd, size_t limit, struct buffer *out)
{
    for (size_t total = 0; total <= limit;) {
        size_t room = size_min(limit + 1 - total, 64 * KIB);
        ssize_t len = read(fd, buffer_reserve(out, room), room);
        if (len == 0)
            return true;
        if (len < 0 && errno != EINTR)
            return false;
        if (len > 0) {
            buffer_commit(out, (size_t)len);
            total += (size_t)len;
        }
    }
    errno = EFBIG;
    return false;
}

bool file_read(const char *path, size_t limit, struct buffer *out, struct error *error)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    bool ok = fd >= 0 && read_all(fd, limit, out);
    if (fd >= 0)
        close_keeping_errno(fd);
    return ok || FAIL_ERRNO(error, "cannot read %s", path);
}

static bool write_all(int fd, struct slice bytes)
{
    while (bytes.len) {
        ssize_t len = write(fd, bytes.data, bytes.len);
        if (len < 0 && errno != EINTR)
            return false;
        if (len > 0)
            bytes = slice_skip(bytes, (size_t)len);
    }
    return true;
}

bool file_overwrite(const char *path, struct slice contents, struct error *error)
{
    int fd = open(path, O_WRONLY | O_CLOEXEC);
    bool ok = fd >= 0 && write_all(fd, contents);
    if (fd >= 0)
        close_keeping_errno(fd);
    return ok || FAIL_ERRNO(error, "cannot write %s", path);
}

/* Makes the name `path` durable, which syncing the file itself does not. */
static bool sync_name(const char *path)
{
    char copy[PATH_MAX];
    snprintf(copy, sizeof copy, "%s", path);
    int fd = open(dirname(copy), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return false;
    bool ok = fsync(fd) == 0;
    close_keeping_errno(fd);
    return ok;
}

enum publishing {
    CREATE_ONCE,
    REPLACE,
    REPLACE_LAZILY
};

static bool publish(const char *path, struct slice contents, mode_t mode, enum publishing how,
                    struct error *error)
{
    char draft[PATH_MAX];
    if (snprintf(draft, sizeof draft, "%s" DRAFT_SUFFIX, path) >= (int)sizeof draft)
        return FAIL(error, "the path %s is too long", path);

    int fd = mkostemp(draft, O_CLOEXEC);
    if (fd < 0)
        return FAIL_ERRNO(error, "cannot write %s", path);
    flock(fd, LOCK_EX); /* tells a sweep that its writer is alive */

    bool is_lazy = how == REPLACE_LAZILY;
    bool ok = write_all(fd, contents) && fchmod(fd, mode) == 0 && (is_lazy || fsync(fd) == 0) &&
              (how == CREATE_ONCE ? link(draft, path) == 0 || errno == EEXIST
                                  : rename(draft, path) == 0) &&
              (is_lazy || sync_name(path));
    if (!ok)
        error_set_errno(error, "cannot write %s", path);
    unlink(draft);
    close(fd);
    return ok;
}

bool file_create_once(const char *path, struct slice contents, mode_t mode, struct error *error)
{
    return publish(path, contents, mode, CREATE_ONCE, error);
}

bool file_replace(const char *path, struct slice contents, mode_t mode, struct error *error)
{
    return publish(path, contents, mode, REPLACE, error);
}

bool file_replace_lazily(const char *path, struct slice contents, mode_t mode, struct error *error)
{
    return publish(path, contents, mode, REPLACE_LAZILY, error);
}

static int remove_if_abandoned(const char *path, const struct stat *status, int type,
                               struct FTW *walk)
{
    (void)walk;
    struct slice name = slice_of(path);
    struct slice suffix = slice_skip(name, name.len - size_min(name.len, S(DRAFT_SUFFIX).len));
    if (type != FTW_F || !S_ISREG(status->st_mode) || !slice_starts_with(suffix, S(DRAFT_MARK)))
        return 0;

    int fd = open(path, O_RDWR | O_CLOEXEC | O_NOFOLLOW);
    if (fd < 0)
        return 0;
    if (flock(fd, LOCK_EX | LOCK_NB) == 0)
        unlink(path);
    close(fd);
    return 0;
}

void file_sweep_drafts(const char *folder)
{
    char inside[PATH_MAX]; /* the folder itself may be a link */
    snprintf(inside, sizeof inside, "%s/.", folder);
    nftw(inside, remove_if_abandoned, 4, FTW_PHYS);
}

bool file_rename(const char *from, const char *to, struct error *error)
{
    return (rename(from, to) == 0 && sync_name(to)) || FAIL_ERRNO(error, "cannot move %s", from);
}

bool file_make_parents(const char *path, struct error *error)
{
    char folder[PATH_MAX];
    if (!slice_to_string(slice_of(path), folder, sizeof folder))
        return FAIL(error, "the path %s is too long", path);

    for (char *slash = folder; *slash && (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        if (mkdir(folder, 0700) == 0 ? !sync_name(folder) : errno != EEXIST)
            return FAIL_ERRNO(error, "cannot make the folder %s", folder);
        *slash = '/';
    }
    return true;
}

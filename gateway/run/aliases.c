/* A file system can be mounted in several places, whole or in part, and a cover is on one alone. */
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>

#include "base/file.h"
#include "run/covers.h"

#define MOUNTINFO_MAX (64 * MIB)

struct mount {
    uint64_t id;
    struct slice device;
    const char *root;  /* the folder of the file system that it shows */
    const char *point; /* and where */
    bool is_proc;
};

struct mounts {
    const struct mount *items;
    size_t count;
};

/* proc(5): a space, a tab, a newline and a backslash are written in octal. */
static const char *unescape(struct slice text, struct arena *arena)
{
    char *path = arena_alloc(arena, text.len + 1);
    for (size_t in = 0, out = 0; in < text.len; in++, out++) {
        const char *c = text.data + in;
        bool is_escape = *c == '\\' && text.len - in > 3;
        path[out] = (char)(is_escape ? (c[1] - '0') << 6 | (c[2] - '0') << 3 | (c[3] - '0') : *c);
        in += is_escape ? 3 : 0;
    }
    return path;
}

static void parse_mounts(struct slice text, struct buffer *out, struct arena *arena)
{
    while (text.len) {
        struct slice line = slice_split(&text, '\n');
        struct slice fields[5];
        for (size_t i = 0; i < COUNT_OF(fields); i++)
            fields[i] = slice_split(&line, ' ');
        struct mount mount = {0, fields[2], unescape(fields[3], arena), unescape(fields[4], arena)};
        const struct slice proc = S(" - proc "); /* the type follows a list of any length */
        mount.is_proc = memmem(line.data, line.len, proc.data, proc.len) != NULL;
        if (slice_to_number(fields[0], UINT32_MAX, &mount.id))
            buffer_add(out, slice_make(&mount, sizeof mount));
    }
}

/* `path` lies within `from`. This is the same place within `to`. */
static const char *rebase(const char *path, const char *from, const char *to, struct arena *arena)
{
    const char *rest = path + (strcmp(from, "/") ? strlen(from) : 0);
    return !*rest || !strcmp(rest, "/")
               ? to
               : arena_printf(arena, "%s%s", strcmp(to, "/") ? to : "", rest);
}

static const struct mount *mount_of(struct mounts mounts, const char *path)
{
    struct statx status;
    if (statx(AT_FDCWD, path, AT_NO_AUTOMOUNT, STATX_MNT_ID, &status) != 0)
        return NULL;
    for (size_t i = 0; i < mounts.count; i++)
        if (mounts.items[i].id == status.stx_mnt_id)
            return &mounts.items[i];
    return NULL;
}

static void add_aliases_of(struct covers *covers, const struct cover *cover, struct mounts mounts)
{
    char real[PATH_MAX];
    const struct mount *own = realpath(cover->path, real) ? mount_of(mounts, real) : NULL;
    if (!own || !path_is_within(real, own->point))
        return;
    const char *inner = rebase(real, own->point, own->root, &covers->arena);

    for (const struct mount *other = mounts.items; other < mounts.items + mounts.count; other++) {
        if (other == own || !slice_equal(other->device, own->device))
            continue;
        const char *alias = NULL;
        if (path_is_within(inner, other->root))
            alias = rebase(inner, other->root, other->point, &covers->arena);
        else if (path_is_within(other->root, inner))
            alias = other->point;
        if (alias && mount_of(mounts, alias) == other) /* or else something else lies over it */
            covers_add(covers, cover->kind, alias);
    }
}

/* Init replaces /proc alone. Another, as a chroot has, would show the host's processes. */
static void add_other_procs(struct covers *covers, struct mounts mounts)
{
    for (const struct mount *mount = mounts.items; mount < mounts.items + mounts.count; mount++)
        if (mount->is_proc && !path_is_within(mount->point, "/proc") &&
            mount_of(mounts, mount->point) == mount)
            covers_add(covers, COVER_HIDDEN, mount->point);
}

bool covers_add_aliases(struct covers *covers, struct error *error)
{
    struct buffer text = {0};
    struct buffer list = {0};
    bool ok = file_read("/proc/self/mountinfo", MOUNTINFO_MAX, &text, error);
    parse_mounts(buffer_view(&text), &list, &covers->arena);
    struct mounts mounts = {(void *)list.data, buffer_len(&list) / sizeof(struct mount)};

    struct cover **end = covers->end;
    for (struct cover **at = &covers->first; at != end; at = &(*at)->next)
        add_aliases_of(covers, *at, mounts);
    add_other_procs(covers, mounts);
    buffer_free(&list);
    buffer_free(&text);
    return ok;
}

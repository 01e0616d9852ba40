#include "io/namespace.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include "base/arena.h"
#include "base/file.h"

#define PROFILE "/etc/apparmor.d/postern"

static bool setting_is(const char *path, struct slice value)
{
    struct buffer text = {0};
    bool is_so =
        file_read(path, KIB, &text, &(struct error){0}) && slice_equal(buffer_view(&text), value);
    buffer_free(&text);
    return is_so;
}

/* The remedy is to be pasted into a shell, so a path that would need quoting is not shown. */
static const char *own_path(struct arena *arena)
{
    char path[PATH_MAX];
    ssize_t len = readlink("/proc/self/exe", path, sizeof path);
    struct slice found = slice_make(path, len > 0 ? (size_t)len : 0);
    return found.len && found.len < 256 && slice_is_word(found, "/._-+")
               ? arena_copy(arena, found).data
               : "/PATH/TO/postern";
}

/* It has to be found first: a new user namespace has limits of its own to show. */
static const char *find_remedy(struct arena *arena)
{
    if (setting_is("/proc/sys/user/max_user_namespaces", S("0\n")))
        return "They are turned off. Turn them on with: "
               "sudo sysctl -w user.max_user_namespaces=10000";
    if (setting_is("/proc/sys/user/max_mnt_namespaces", S("0\n")))
        return "user.max_mnt_namespaces is 0, as it is inside \"postern run\", which does not nest";
    if (setting_is("/proc/sys/kernel/unprivileged_userns_clone", S("0\n")))
        return "Only root may make them. Let others with: "
               "sudo sysctl -w kernel.unprivileged_userns_clone=1";
    if (setting_is("/proc/sys/kernel/apparmor_restrict_unprivileged_userns", S("1\n")))
        return arena_printf(arena,
                            "AppArmor restricts them. Allow them to this program with: "
                            "echo 'abi <abi/4.0>, profile postern %s flags=(unconfined) "
                            "{ userns, }' | sudo tee " PROFILE
                            " && sudo apparmor_parser -r " PROFILE,
                            own_path(arena));
    return "A chroot forbids them, and so does a container's seccomp profile as a rule: run it on "
           "the host, or let the container make namespaces";
}

static bool map_id(const char *path, unsigned inside, unsigned outside, struct arena *arena)
{
    return file_overwrite(path, slice_of(arena_printf(arena, "%u %u 1", inside, outside)),
                          &(struct error){0});
}

bool namespace_enter_user(uid_t uid, gid_t gid, int namespaces, struct error *error)
{
    struct arena arena = {0};
    const char *remedy = find_remedy(&arena);
    uid_t own_uid = geteuid();
    gid_t own_gid = getegid();

    /* AppArmor lets the namespace be made, and then refuses the use of any capability in it. */
    bool ok = unshare(CLONE_NEWUSER) == 0 &&
              file_overwrite("/proc/self/setgroups", S("deny"), error) &&
              map_id("/proc/self/uid_map", uid, own_uid, &arena) &&
              map_id("/proc/self/gid_map", gid, own_gid, &arena) && unshare(namespaces) == 0;
    if (!ok)
        error_set(error, "cannot use user namespaces (%s). %s", strerror(errno), remedy);
    arena_free(&arena);
    return ok;
}

/* Gives the descriptor, or errno negated. */
static void *make_network(void *result)
{
    int fd =
        unshare(CLONE_NEWNET) == 0 ? open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC) : -1;
    *(int *)result = fd < 0 ? -errno : fd;
    return NULL;
}

int namespace_new_network(struct error *error)
{
    /* From inside a user namespace there is no way back to the host's network, so a thread goes. */
    pthread_t thread;
    int result = -EAGAIN;
    if (pthread_create(&thread, NULL, make_network, &result) == 0)
        pthread_join(thread, NULL);
    if (result >= 0)
        return result;
    error_set(error, "cannot make a network namespace: %s", strerror(-result));
    return -1;
}

bool namespace_enter_network(int namespace, struct error *error)
{
    return setns(namespace, CLONE_NEWNET) == 0 ||
           FAIL_ERRNO(error, "cannot enter a network namespace");
}

#include "run/restrict.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/landlock.h>
#include <linux/major.h>
#include <seccomp.h>
#include <sys/capability.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "base/file.h"
#include "io/namespace.h"

/* Distributions' headers are older than their kernels. */
#define ACCESS_REFER        (1ULL << 13)
#define ACCESS_RESOLVE_UNIX (1ULL << 16)

enum {
    RESOLVE_UNIX_ABI = 9,
    SOCKET_TYPE_MASK = 0xf
};

static int socket_option(int fd, int option)
{
    int value = -1;
    getsockopt(fd, SOL_SOCKET, option, &value, &(socklen_t){sizeof value});
    return value;
}

/* A socket stays in the host's network, and all but this kind can be connected anew. */
static bool is_bound_for_good(int fd)
{
    struct sockaddr_storage peer;
    return socket_option(fd, SO_DOMAIN) == AF_UNIX && socket_option(fd, SO_TYPE) != SOCK_DGRAM &&
           getpeername(fd, (struct sockaddr *)&peer, &(socklen_t){sizeof peer}) == 0;
}

bool restrict_check_stdio(struct error *error)
{
    for (int fd = 0; fd <= STDERR_FILENO; fd++) {
        struct stat status;
        if (fstat(fd, &status) == 0 &&
            (S_ISDIR(status.st_mode) || (S_ISSOCK(status.st_mode) && !is_bound_for_good(fd))))
            return FAIL(error,
                        "descriptor %d is a %s, which would lead the command out; use a pipe", fd,
                        S_ISDIR(status.st_mode) ? "folder" : "network socket");
    }
    return true;
}

/* An open device can be more than its path gives: the far end of a terminal types into it, and a
 * tunnel stays in the host's network. */
static bool is_plain_device(int fd, const struct stat *status)
{
    return S_ISCHR(status->st_mode) && (major(status->st_rdev) == MEM_MAJOR ||
                                        (isatty(fd) && ioctl(fd, TIOCGPTN, &(unsigned){0}) != 0));
}

/* Through /proc/self/fd a file is opened anew on the caller's mount, where no cover is. */
static bool escapes_read_only(int fd, const char *path)
{
    struct statvfs held;
    struct statvfs seen;
    return fstatvfs(fd, &held) != 0 || statvfs(path, &seen) != 0 ||
           (seen.f_flag & ~held.f_flag & ST_RDONLY);
}

static bool may_inherit(const struct covers *covers, int fd, int folder, const char *link)
{
    struct stat held;
    struct stat seen;
    char path[PATH_MAX] = {0};
    if (fstat(fd, &held) != 0 || covers_hide(covers, &held))
        return false;
    if (S_ISFIFO(held.st_mode))
        return true;
    return (S_ISREG(held.st_mode) || is_plain_device(fd, &held)) &&
           readlinkat(folder, link, path, sizeof path - 1) > 0 && stat(path, &seen) == 0 &&
           seen.st_dev == held.st_dev && seen.st_ino == held.st_ino && !escapes_read_only(fd, path);
}

static bool sift_descriptors(const struct covers *covers, struct error *error)
{
    DIR *folder = opendir("/proc/self/fd");
    if (!folder)
        return FAIL_ERRNO(error, "cannot list the open descriptors");
    for (const struct dirent *entry; (entry = readdir(folder));) {
        uint64_t fd;
        if (slice_to_number(slice_of(entry->d_name), INT_MAX, &fd) && fd > STDERR_FILENO &&
            !may_inherit(covers, (int)fd, dirfd(folder), entry->d_name))
            fcntl((int)fd, F_SETFD, FD_CLOEXEC);
    }
    closedir(folder);
    return true;
}

/* A user namespace of its own gives the command no hold on the others, which belong to the one
 * above. From a mount namespace without the covers it could rename the files beneath them, so it
 * may make none. */
static bool drop_privileges(struct error *error)
{
    if (prctl(PR_SET_DUMPABLE, 1) != 0) /* or its own maps could not be written */
        return FAIL_ERRNO(error, "cannot prepare the command");
    if (!namespace_enter_user(geteuid(), getegid(), 0, error) ||
        !file_overwrite("/proc/sys/user/max_mnt_namespaces", S("0"), error))
        return false;
    return cap_set_mode(CAP_MODE_NOPRIV) == 0 || FAIL_ERRNO(error, "cannot drop capabilities");
}

/* Landlock then lets a Unix socket be reached by its path only if it was made inside. Any ruleset
 * also forbids moving files between folders, unless it grants that. */
static bool fence_sockets(struct error *error)
{
    struct landlock_ruleset_attr handled = {.handled_access_fs =
                                                ACCESS_RESOLVE_UNIX | ACCESS_REFER};
    struct landlock_path_beneath_attr everywhere = {ACCESS_REFER, open("/", O_PATH | O_CLOEXEC)};
    long ruleset = syscall(SYS_landlock_create_ruleset, &handled, sizeof handled, 0);
    return (ruleset >= 0 &&
            syscall(SYS_landlock_add_rule, ruleset, LANDLOCK_RULE_PATH_BENEATH, &everywhere, 0) ==
                0 &&
            syscall(SYS_landlock_restrict_self, ruleset, 0) == 0) ||
           FAIL_ERRNO(error, "cannot apply Landlock");
}

static bool refuse_if(scmp_filter_ctx filter, int number, uint32_t cause,
                      struct scmp_arg_cmp condition)
{
    return seccomp_rule_add(filter, SCMP_ACT_ERRNO(cause), number, 1, condition) == 0;
}

/* The kernel reads 32 bits of these arguments, and the filter sees 64. */
static struct scmp_arg_cmp argument_is(unsigned index, uint32_t value)
{
    return SCMP_CMP(index, SCMP_CMP_MASKED_EQ, UINT32_MAX, value);
}

/* Not every family keeps to its network namespace: vsock reaches the hypervisor from any. */
static bool refuse_families(scmp_filter_ctx filter)
{
    bool ok = refuse_if(filter, SCMP_SYS(socket), EAFNOSUPPORT, SCMP_A0(SCMP_CMP_GT, AF_PACKET));
    for (uint32_t family = AF_INET + 1; ok && family < AF_NETLINK; family++)
        ok = family == AF_INET6 ||
             refuse_if(filter, SCMP_SYS(socket), EAFNOSUPPORT, argument_is(0, family));
    return ok;
}

/* A filter cannot read a path. That leaves the pairs that can never be given one. */
static bool refuse_unix_sockets(scmp_filter_ctx filter)
{
    return refuse_if(filter, SCMP_SYS(socket), EACCES, argument_is(0, AF_UNIX)) &&
           refuse_if(filter, SCMP_SYS(socketpair), EACCES,
                     SCMP_A1(SCMP_CMP_MASKED_EQ, SOCKET_TYPE_MASK, SOCK_DGRAM)) &&
           refuse_if(filter, SCMP_SYS(socketpair), EACCES,
                     SCMP_A1(SCMP_CMP_MASKED_EQ, SOCKET_TYPE_MASK, SOCK_RAW));
}

static bool install_filter(bool has_fenced_sockets, struct error *error)
{
    /* Keyrings hold the caller's keys, and can have the host resolve a name. The last two make
     * sockets where the filter cannot see their family. */
    static const int absent[] = {SCMP_SYS(add_key), SCMP_SYS(keyctl), SCMP_SYS(request_key),
                                 SCMP_SYS(io_uring_setup), SCMP_SYS(socketcall)};
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
    bool ok =
        filter && seccomp_attr_set(filter, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_KILL_PROCESS) == 0;
    for (size_t i = 0; ok && i < COUNT_OF(absent); i++)
        ok = seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOSYS), absent[i], 0) == 0;

    /* These two would type into the caller's shell. */
    ok = ok && refuse_if(filter, SCMP_SYS(ioctl), EPERM, argument_is(1, TIOCSTI)) &&
         refuse_if(filter, SCMP_SYS(ioctl), EPERM, argument_is(1, TIOCLINUX)) &&
         refuse_families(filter) && (has_fenced_sockets || refuse_unix_sockets(filter)) &&
         seccomp_load(filter) == 0;
    seccomp_release(filter);
    return ok || FAIL(error, "cannot install the seccomp filter");
}

bool restrict_process(const struct covers *covers, struct error *error)
{
    bool can_fence = syscall(SYS_landlock_create_ruleset, NULL, 0,
                             LANDLOCK_CREATE_RULESET_VERSION) >= RESOLVE_UNIX_ABI;
    return sift_descriptors(covers, error) && drop_privileges(error) &&
           (!can_fence || fence_sockets(error)) && install_filter(can_fence, error);
}

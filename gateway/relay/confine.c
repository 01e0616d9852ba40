#include "relay/confine.h"

#include <errno.h>
#include <grp.h>
#include <linux/sockios.h>
#include <netinet/in.h>
#include <sched.h>
#include <seccomp.h>
#include <signal.h>
#include <sys/capability.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/slice.h"

/* By name, since architectures differ in which exist. Anything not listed ends the process. */
static const char allowed[] =
    "accept4 close connect fcntl getsockname getsockopt read recvfrom recvmsg sendmsg sendto "
    "setsockopt shutdown write writev "
    "epoll_create1 epoll_ctl epoll_pwait epoll_wait eventfd2 pipe2 "
    "brk madvise mlock mremap munmap "
    "exit exit_group futex getpid gettid restart_syscall rseq sched_getaffinity sched_yield "
    "set_robust_list rt_sigaction rt_sigprocmask rt_sigreturn "
    "clock_getres clock_gettime clock_nanosleep getrandom gettimeofday sysinfo time uname";

/* Libraries probe for these, and do without. */
static const char absent[] = "access clone3 faccessat fstat io_uring_setup newfstatat open openat "
                             "readlink readlinkat stat statx";

#ifdef POSTERN_SANITIZE
/* The leak checker reads /proc and traces the process from a child. This build is for tests. */
static const char for_sanitizers[] =
    "clone fstat getdents getdents64 getppid ioctl lseek mmap mprotect newfstatat open openat "
    "prctl "
    "prlimit64 "
    "ptrace readlink sigaltstack stat wait4 nanosleep";
#else
static const char for_sanitizers[] = "";
#endif

static bool add_rules(scmp_filter_ctx filter, uint32_t action, const char *list)
{
    for (struct slice rest = slice_of(list); rest.len;) {
        struct slice word = slice_split(&rest, ' ');
        char name[32];
        if (!slice_to_string(word, name, sizeof name))
            return false;
        if (action != SCMP_ACT_ALLOW && slice_is_among(word, for_sanitizers))
            continue;
        int number = seccomp_syscall_resolve_name(name);
        if (number >= 0 && seccomp_rule_add(filter, action, number, 0) != 0)
            return false;
    }
    return true;
}

static bool allow_if(scmp_filter_ctx filter, int number, struct scmp_arg_cmp condition)
{
    return seccomp_rule_add(filter, SCMP_ACT_ALLOW, number, 1, condition) == 0;
}

static bool allow_ip_sockets(scmp_filter_ctx filter)
{
    static const unsigned families[] = {AF_INET, AF_INET6};
    static const unsigned types[] = {SOCK_STREAM, SOCK_DGRAM};
    for (size_t f = 0; f < COUNT_OF(families); f++)
        for (size_t t = 0; t < COUNT_OF(types); t++)
            if (seccomp_rule_add(
                    filter, SCMP_ACT_ALLOW, SCMP_SYS(socket), 3, SCMP_A0(SCMP_CMP_EQ, families[f]),
                    SCMP_A1(SCMP_CMP_MASKED_EQ, 0xff, types[t]), SCMP_A2(SCMP_CMP_EQ, 0)) != 0)
                return false;
    return true;
}

static bool install_filter(struct error *error)
{
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_KILL_PROCESS);
    bool ok = filter && add_rules(filter, SCMP_ACT_ALLOW, allowed) &&
              add_rules(filter, SCMP_ACT_ERRNO(ENOSYS), absent) && allow_ip_sockets(filter) &&
              allow_if(filter, SCMP_SYS(clone),
                       SCMP_A0(SCMP_CMP_MASKED_EQ, CLONE_THREAD, CLONE_THREAD)) &&
              allow_if(filter, SCMP_SYS(mmap), SCMP_A2(SCMP_CMP_MASKED_EQ, PROT_EXEC, 0)) &&
              allow_if(filter, SCMP_SYS(mprotect), SCMP_A2(SCMP_CMP_MASKED_EQ, PROT_EXEC, 0)) &&
              allow_if(filter, SCMP_SYS(ioctl), SCMP_A1(SCMP_CMP_EQ, FIONBIO)) &&
              allow_if(filter, SCMP_SYS(ioctl), SCMP_A1(SCMP_CMP_EQ, SIOCOUTQ)) &&
              allow_if(filter, SCMP_SYS(tgkill), SCMP_A0(SCMP_CMP_EQ, (scmp_datum_t)getpid())) &&
              add_rules(filter, SCMP_ACT_ALLOW, for_sanitizers) && seccomp_load(filter) == 0;
    seccomp_release(filter);
    return ok || FAIL(error, "cannot install the seccomp filter");
}

static bool drop_privileges(uid_t uid, gid_t gid, struct error *error)
{
    /* This needs CAP_SETPCAP. Without it, no_new_privs still keeps the bounding set out of reach.
     */
    for (cap_value_t capability = 0; capability < cap_max_bits(); capability++)
        cap_drop_bound(capability);

    if (uid != getuid() &&
        (setgroups(0, NULL) != 0 || setresgid(gid, gid, gid) != 0 || setresuid(uid, uid, uid) != 0))
        return FAIL_ERRNO(error, "cannot become user %u", uid);

    cap_t none = cap_init();
    bool ok = none && cap_set_proc(none) == 0;
    cap_free(none);
    return ok || FAIL_ERRNO(error, "cannot drop capabilities");
}

bool confine_process(uid_t uid, gid_t gid, struct error *error)
{
    if (chdir("/") != 0)
        return FAIL_ERRNO(error, "cannot leave the working folder");
    if (!drop_privileges(uid, gid, error))
        return false;

    /* A change of user resets both. If the parent has died already, its channels say so. */
    bool is_traceable = for_sanitizers[0] != '\0';
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || prctl(PR_SET_DUMPABLE, is_traceable) != 0)
        return FAIL_ERRNO(error, "cannot protect the process");
    return install_filter(error);
}

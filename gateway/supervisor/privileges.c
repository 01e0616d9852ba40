#include "supervisor/privileges.h"

#include <pwd.h>
#include <stdlib.h>
#include <sys/capability.h>
#include <sys/prctl.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include "base/file.h"
#include "base/guarded.h"

enum {
    NOBODY = 65534
};

static bool has(cap_value_t capability)
{
    cap_t current = cap_get_proc();
    cap_flag_value_t value = CAP_CLEAR;
    bool is_set = current && cap_get_flag(current, capability, CAP_EFFECTIVE, &value) == 0 &&
                  value == CAP_SET;
    cap_free(current);
    return is_set;
}

bool privileges_check(struct error *error)
{
    return has(CAP_NET_ADMIN) || FAIL(error, "serving needs CAP_NET_ADMIN, so run it as root; "
                                             "\"postern run\" and \"postern demo\" need none");
}

static bool is_mapped(uid_t uid)
{
    struct buffer text = {0};
    struct error ignored;
    bool is_so = !file_read("/proc/self/uid_map", 64 * KIB, &text, &ignored);

    /* Each line is the first id inside, the first outside, and a count. */
    for (char *at = (char *)buffer_string(&text); !is_so && strpbrk(at, "0123456789");) {
        unsigned long range[3];
        for (size_t i = 0; i < COUNT_OF(range); i++)
            range[i] = strtoul(at, &at, 10);
        is_so = uid >= range[0] && uid - range[0] < range[2];
    }
    buffer_free(&text);
    return is_so;
}

/* The package makes the first. Other services may run as the second, and could signal the relay. */
static const struct passwd *find_default_user(void)
{
    const struct passwd *own = getpwnam("postern-relay");
    return own ? own : getpwnam("nobody");
}

bool privileges_choose_relay_user(const char *name, uid_t *uid, gid_t *gid, struct error *error)
{
    const struct passwd *user = name ? getpwnam(name) : find_default_user();
    if (!user && name)
        return FAIL(error, "relay_user: there is no user \"%s\"", name);
    *uid = user ? user->pw_uid : NOBODY;
    *gid = user ? user->pw_gid : NOBODY;

    if (!name && (!is_mapped(*uid) || (*uid == getuid() && !is_mapped(0)))) {
        report("this user namespace has no second user, so the relay runs as this one, confined");
        *uid = getuid();
        *gid = getgid();
        return true;
    }
    if (*uid == 0 || *uid == getuid())
        return FAIL(error, "relay_user must be neither root nor the supervisor's own user");
    return (has(CAP_SETUID) && has(CAP_SETGID) && has(CAP_KILL)) ||
           FAIL(error,
                "running the relay as another user needs CAP_SETUID, CAP_SETGID and CAP_KILL");
}

static bool is_kept(cap_value_t capability)
{
    static const cap_value_t kept[] = {
        CAP_NET_ADMIN, CAP_DAC_OVERRIDE, CAP_SETUID, CAP_SETGID, CAP_SETPCAP, CAP_KILL,
    };
    for (size_t i = 0; i < COUNT_OF(kept); i++)
        if (kept[i] == capability)
            return true;
    return false;
}

bool privileges_reduce(struct error *error)
{
    cap_t wanted = cap_get_proc();
    bool may_bound = has(CAP_SETPCAP);
    bool ok = wanted != NULL;
    for (cap_value_t capability = 0; ok && capability < cap_max_bits(); capability++) {
        if (is_kept(capability))
            continue;
        ok = (!may_bound || cap_drop_bound(capability) == 0) &&
             cap_set_flag(wanted, CAP_EFFECTIVE, 1, &capability, CAP_CLEAR) == 0 &&
             cap_set_flag(wanted, CAP_PERMITTED, 1, &capability, CAP_CLEAR) == 0 &&
             cap_set_flag(wanted, CAP_INHERITABLE, 1, &capability, CAP_CLEAR) == 0;
    }
    ok = ok && cap_set_proc(wanted) == 0;
    cap_free(wanted);

    return ok || FAIL_ERRNO(error, "cannot give up privileges");
}

bool privileges_guard_memory(struct error *error)
{
    struct sysinfo machine = {0};
    if (!guard_process_memory() && sysinfo(&machine) == 0 && machine.totalswap)
        report("RLIMIT_MEMLOCK is limited, so passing copies of secrets could reach swap");
#ifndef POSTERN_SANITIZE /* the leak checker has to trace the process */
    if (prctl(PR_SET_DUMPABLE, 0) != 0)
        return FAIL_ERRNO(error, "cannot protect the process");
#endif
    (void)error;
    return true;
}

/* `postern-verify witness`: binds its ports, gives up root, and listens. */
#include "verify/witness.h"

#include <errno.h>
#include <grp.h>
#include <linux/capability.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/file.h"

enum {
    NOBODY = 65534
};

static bool load_identity(const struct witness_options *options, struct error *error)
{
    struct buffer certificate = {0};
    struct buffer key = SECRET_BUFFER;
    bool ok = file_read(options->certificate_path, MIB, &certificate, error) &&
              file_read(options->key_path, MIB, &key, error) &&
              links_take_identity(buffer_view(&certificate), buffer_view(&key), error);
    buffer_free(&certificate);
    buffer_wipe(&key);
    return ok;
}

/* A user namespace may have no other user to become. */
static bool become_nobody(void)
{
    return geteuid() != 0 || (setgid(NOBODY) != 0 && errno == EINVAL) ||
           (getgid() == NOBODY && setgroups(0, NULL) == 0 && setuid(NOBODY) == 0);
}

/* It keeps CAP_NET_RAW, if it has that, to send itself ICMP. */
static bool drop_privilege(struct error *error)
{
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};
    int parent_signal = 0;
    prctl(PR_GET_PDEATHSIG, &parent_signal);
    bool ok = prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && prctl(PR_SET_KEEPCAPS, 1) == 0 &&
              become_nobody() && syscall(SYS_capget, &header, sets) == 0;

    uint32_t kept = sets[0].permitted & CAP_TO_MASK(CAP_NET_RAW);
    sets[0] = (struct __user_cap_data_struct){.effective = kept, .permitted = kept};
    sets[1] = (struct __user_cap_data_struct){0};
    if (!ok || syscall(SYS_capset, &header, sets) != 0)
        return FAIL_ERRNO(error, "cannot give up its privilege");
    prctl(PR_SET_PDEATHSIG, parent_signal); /* a change of user clears it */
#ifdef POSTERN_SANITIZE
    prctl(PR_SET_DUMPABLE, 1); /* the leak checker traces the process */
#else
    prctl(PR_SET_DUMPABLE, 0);
#endif
    return true;
}

enum exit_status witness_run(const struct witness_options *options, struct error *error)
{
    static struct witness witness; /* its threads outlast this call */
    witness.options = options;

    sigset_t endings;
    sigemptyset(&endings);
    sigaddset(&endings, SIGINT);
    sigaddset(&endings, SIGTERM);
    sigprocmask(SIG_BLOCK, &endings, NULL);
    setvbuf(stdout, NULL, _IOLBF, 0);
    if (!load_identity(options, error) || !listeners_open(&witness, error) ||
        !drop_privilege(error) || !listeners_start(&witness, error))
        return EXIT_ERROR;

    for (size_t i = 0; i < witness.post_count; i++)
        printf("listening on %s\n", post_text(&witness.posts[i]).text);
    puts("ready");
    sigwait(&endings, &(int){0});
    return EXIT_YES;
}

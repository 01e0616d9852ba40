#include "demo/stage.h"

#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/arena.h"
#include "base/file.h"
#include "bridge/veth.h"
#include "io/namespace.h"

pid_t stage_fork(int namespace)
{
    fflush(stdout);
    pid_t parent = getpid();
    pid_t pid = fork();
    if (pid == 0 && (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent ||
                     setns(namespace, CLONE_NEWNET) != 0))
        _exit(126);
    return pid;
}

pid_t stage_start(int namespace, const char *const *argv, int output)
{
    pid_t pid = stage_fork(namespace);
    if (pid != 0)
        return pid;
    veth_settle("eth0"); /* the guest's, if this is its namespace */
    if (dup2(output, STDOUT_FILENO) >= 0 && dup2(output, STDERR_FILENO) >= 0)
        execvp(argv[0], (char *const *)argv);
    fprintf(stderr, "cannot run %s; is it installed?\n", argv[0]);
    _exit(127);
}

int stage_wait(pid_t pid)
{
    int status = 0;
    return pid > 0 && waitpid(pid, &status, 0) == pid && WIFEXITED(status) ? WEXITSTATUS(status)
                                                                           : -1;
}

int stage_run(int namespace, const char *const *argv, struct buffer *output)
{
    enum {
        OUTPUT_MAX = 16384
    };
    buffer_clear(output);
    int fd = memfd_create("output", MFD_CLOEXEC);
    if (fd < 0)
        return -1;
    int status = stage_wait(stage_start(namespace, argv, fd));
    ssize_t len = pread(fd, buffer_reserve(output, OUTPUT_MAX), OUTPUT_MAX, 0);
    buffer_commit(output, len > 0 ? (size_t)len : 0);
    close(fd);
    return status;
}

static bool leave_host(struct error *error)
{
    const int namespaces = CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWUTS;
    return unshare(namespaces) == 0 || namespace_enter_user(0, 0, namespaces, error) ||
           FAIL_CONTEXT(error, "the demo needs root here");
}

/* The host's resolver, caches and client settings stay out of the story, and nothing reaches a
 * disk. */
static bool replace_folders(struct error *error)
{
    struct buffer libraries = {0};
    bool has_cache = file_read("/etc/ld.so.cache", 16 * MIB, &libraries, error);

    bool ok =
        (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0 &&
         mount("demo", "/etc", "tmpfs", 0, "mode=755") == 0 &&
         mount("demo", "/run", "tmpfs", 0, "mode=755") == 0 && mkdir(STAGE_FOLDER, 0700) == 0 &&
         chdir(STAGE_FOLDER) == 0 && sethostname("demo", 4) == 0) ||
        FAIL_ERRNO(error, "cannot mount the demo's own folders");
    ok = ok &&
         (!has_cache ||
          file_create_once("/etc/ld.so.cache", buffer_view(&libraries), 0644, error)) &&
         file_create_once("/etc/nsswitch.conf", S("hosts: dns\n"), 0644, error) &&
         file_create_once("/etc/resolv.conf", S("nameserver 192.0.2.1\n"), 0644, error);
    buffer_free(&libraries);
    return ok;
}

/* Proxy and trust variables would change what curl does. */
static bool replace_environment(struct arena *arena, struct error *error)
{
    const char *path = arena_printf(arena, "%s:/usr/sbin:/usr/bin:/sbin:/bin",
                                    getenv("PATH") ? getenv("PATH") : "/usr/local/bin");
    return (clearenv() == 0 && setenv("PATH", path, 1) == 0 &&
            setenv("HOME", STAGE_FOLDER, 1) == 0) ||
           FAIL_ERRNO(error, "cannot reset the environment");
}

static bool wire(struct stage *stage, struct error *error)
{
    return (stage->guest = namespace_new_network(error)) >= 0 &&
           (stage->vendor = namespace_new_network(error)) >= 0 &&
           (stage->gateway = namespace_new_network(error)) >= 0 &&
           namespace_enter_network(stage->gateway, error) &&
           veth_add(GUEST_PORT, stage->guest, GUEST_MAC, error) &&
           veth_add("uplink0", stage->vendor, NULL, error) &&
           veth_configure("uplink0", "198.51.100.1", NULL, error) &&
           namespace_enter_network(stage->vendor, error) &&
           veth_configure("eth0", VENDOR_ADDRESS, NULL, error) &&
           namespace_enter_network(stage->guest, error) &&
           veth_configure("eth0", GUEST_ADDRESS, "192.0.2.1", error) &&
           namespace_enter_network(stage->gateway, error);
}

bool stage_build(struct stage *stage, struct error *error)
{
    struct arena arena = {0};
    bool ok = leave_host(error) && replace_folders(error) && replace_environment(&arena, error) &&
              wire(stage, error);
    arena_free(&arena);
    return ok;
}

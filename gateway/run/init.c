#include "run/init.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "bridge/veth.h"
#include "io/loop.h"
#include "io/namespace.h"
#include "run/restrict.h"
#include "run/view.h"

enum {
    MEND_MS = 1000, /* for the changes that inotify does not tell of */
    EXIT_CANNOT_EXECUTE = 126,
    EXIT_NOT_FOUND = 127
};

struct init {
    const struct launch *launch;
    struct view view;
    int link, signals;
    sigset_t callers_mask;
    sigset_t untold; /* what the terminal has sent, and the front has yet to hear of */
    pid_t command;
    bool is_stopped;
};

int init_take_signals(sigset_t *earlier)
{
    static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL};
    sigset_t taken;
    sigfillset(&taken);
    for (size_t i = 0; i < COUNT_OF(faults); i++)
        sigdelset(&taken, faults[i]);
    sigprocmask(SIG_BLOCK, &taken, earlier);
    return signalfd(-1, &taken, SFD_NONBLOCK | SFD_CLOEXEC);
}

void init_release_descriptors(void)
{
    DIR *folder = opendir("/proc/self/fd");
    if (!folder)
        return;
    /* Ours are those that close on exec, and the caller's cannot have been. */
    for (const struct dirent *entry; (entry = readdir(folder));) {
        uint64_t fd;
        if (slice_to_number(slice_of(entry->d_name), INT_MAX, &fd) && fd != STDERR_FILENO &&
            fcntl((int)fd, F_GETFD) == 0)
            close((int)fd);
    }
    closedir(folder);
}

/* execvp() blames permissions if any folder of the PATH is closed to it. A shell does not. */
static bool is_in_path(const char *name)
{
    struct arena arena = {0};
    bool is_found = false;
    for (struct slice rest = slice_of(getenv("PATH")); rest.len && !is_found;) {
        struct slice folder = slice_split(&rest, ':');
        is_found = access(arena_printf(&arena, "%.*s/%s", SLICE_ARG(folder), name), F_OK) == 0;
    }
    arena_free(&arena);
    return is_found;
}

static _Noreturn void become_command(const struct init *init)
{
    const struct launch *launch = init->launch;
    struct error error;
    if (!restrict_process(launch->covers, &error)) {
        link_send_failure(init->link, &error);
        _exit(1);
    }
    sigaction(SIGCHLD, &launch->on_child, NULL);
    sigprocmask(SIG_SETMASK, &init->callers_mask, NULL);

    const char *name = launch->command[0];
    environ = launch->environment;
    execvp(name, launch->command);
    int cause = errno;
    bool is_missing = cause == ENOENT || (!strchr(name, '/') && !is_in_path(name));
    report("%s: %s", name, is_missing ? "command not found" : strerror(cause));
    _exit(is_missing ? EXIT_NOT_FOUND : EXIT_CANNOT_EXECUTE);
}

/* One read takes all that are not real-time, since each is pending once and they come first. */
static void take_signals(struct init *init)
{
    struct signalfd_siginfo taken[NSIG];
    ssize_t len = read(init->signals, taken, sizeof taken);
    for (ssize_t i = 0; i < len / (ssize_t)sizeof *taken; i++)
        if (taken[i].ssi_code == SI_KERNEL)
            sigaddset(&init->untold, (int)taken[i].ssi_signo);
}

static void tell_terminal_signals(struct init *init)
{
    static const int shared[] = {SIGHUP, SIGINT, SIGQUIT, SIGWINCH};
    for (size_t i = 0; i < COUNT_OF(shared); i++)
        if (sigismember(&init->untold, shared[i]))
            link_send(init->link, NOTE_TERMINAL, shared[i]);
    sigemptyset(&init->untold);
}

static void on_signals(struct init *init)
{
    take_signals(init);
    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG | WUNTRACED | WCONTINUED)) > 0;) {
        if (pid != init->command)
            continue;
        take_signals(init); /* the one that ended it may have come since */
        tell_terminal_signals(init);
        link_send(init->link, NOTE_STATUS, status);
        if (WIFEXITED(status) || WIFSIGNALED(status))
            _exit(0);
        init->is_stopped = WIFSTOPPED(status);
    }
    if (!init->is_stopped)
        tell_terminal_signals(init);
}

static void obey(const struct init *init, const struct note *note)
{
    if (note->kind == NOTE_NONE)
        _exit(1);
    /* A shell moves to a group of its own. Ours is number 1, and -1 would mean every process. */
    pid_t group = getpgid(init->command);
    kill(note->kind == NOTE_SIGNAL_COMMAND ? init->command : group > 1 ? -group : 0, note->number);
}

static bool attend(struct init *init, struct error *error)
{
    for (uint64_t mended_at = uptime_ms();;) {
        struct pollfd fds[] = {
            {init->signals, POLLIN}, {init->link, POLLIN}, {init->view.changes, POLLIN}};
        int count = poll(fds, COUNT_OF(fds), MEND_MS);
        if (count < 0 && errno != EINTR) /* the command can lower this process's limits */
            return FAIL_ERRNO(error, "the command's init cannot wait");
        if (count == 0 || fds[2].revents || uptime_ms() - mended_at >= MEND_MS) {
            mended_at = uptime_ms();
            if (!view_mend(&init->view, error))
                return false;
        }
        if (fds[0].revents)
            on_signals(init);
        if (fds[1].revents) {
            struct note note = link_receive(init->link);
            obey(init, &note);
        }
    }
}

static bool prepare(struct init *init, struct error *error)
{
    /* This process is a copy of the front, and the command will see it in /proc. */
    for (char **entry = environ; *entry; entry++)
        explicit_bzero(*entry, strlen(*entry));
    init->signals = init_take_signals(&init->callers_mask);
    if (init->signals < 0 || prctl(PR_SET_DUMPABLE, 0) != 0 || setpgid(0, 0) != 0)
        return FAIL_ERRNO(error, "cannot prepare the command's init");
    prctl(PR_SET_NAME, "postern-init");

    const struct launch *launch = init->launch;
    return namespace_enter_network(launch->network, error) &&
           file_overwrite("/proc/sys/net/ipv4/ip_unprivileged_port_start", S("0"), error) &&
           view_build(&init->view, launch->covers, launch->ca_pem, error);
}

static bool start_command(struct init *init, struct error *error)
{
    link_send(init->link, NOTE_READY, 0);
    if (link_receive(init->link).kind != NOTE_START)
        _exit(1);
    /* By now the gateway has raised its port, and made its log. */
    veth_settle("eth0");
    if (!view_mend(&init->view, error))
        return false;
    init->command = fork();
    if (init->command == 0)
        become_command(init);
    init_release_descriptors();
    return init->command > 0 || FAIL_ERRNO(error, "cannot start the command");
}

bool init_start(struct offspring *init, const struct launch *launch, struct error *error)
{
    if (!link_fork(init, CLONE_NEWPID | CLONE_NEWNS | CLONE_NEWIPC, error))
        return false;
    if (init->pid)
        return true;

    struct init self = {launch, .link = init->link};
    if (!prepare(&self, error) || !start_command(&self, error) || !attend(&self, error))
        link_send_failure(self.link, error);
    _exit(1);
}

#include "run/run.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "ca/store.h"
#include "io/namespace.h"
#include "run/gateway.h"
#include "run/init.h"
#include "run/job.h"
#include "run/refusals.h"
#include "run/restrict.h"
#include "run/view.h"

#define LOG_SHOWN_MAX (16 * KIB)

enum {
    FOLLOW_MS = 500,
    SIGNAL_EXIT_BASE = 128
};

struct run {
    const struct run_request *request;
    char folder[32];
    struct plan plan;
    struct buffer ca_pem;
    struct offspring gateway, init;
    struct refusals refusals;
    int log;
    off_t greeting_len; /* what the gateway said as it started, which is routine */
};

/* Or one of our own descriptors would take the number. The command finds it closed again. */
static bool fill_closed_stdio(struct error *error)
{
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR | O_CLOEXEC) != fd)
            return FAIL_ERRNO(error, "cannot open /dev/null");
    return true;
}

/* Covers are planned once, so a mount that the host made later would show bare. */
static bool ignore_later_mounts(struct error *error)
{
    return mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0 ||
           FAIL_ERRNO(error, "cannot make the mounts private");
}

/* A file system in memory that is mounted nowhere. Only its descriptor leads to it. */
static bool make_folder(struct run *run, struct error *error)
{
    int context = fsopen("tmpfs", FSOPEN_CLOEXEC);
    int root = context >= 0 && fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) == 0
                   ? fsmount(context, FSMOUNT_CLOEXEC, 0)
                   : -1;
    run->log = root < 0 ? -1 : openat(root, "log", O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    snprintf(run->folder, sizeof run->folder, "/proc/self/fd/%d", root);
    return run->log >= 0 || FAIL_ERRNO(error, "cannot make a file system for the gateway");
}

/* Two gateways in one log would give their records the same numbers. */
static bool claim_audit_file(const char *path, struct error *error)
{
    struct stat status;
    int fd = open(path, O_WRONLY | O_CREAT | O_NONBLOCK | O_NOCTTY | O_CLOEXEC, 0600);
    if (fd < 0 || fstat(fd, &status) != 0)
        return FAIL_ERRNO(error, "--audit: cannot write %s", path);
    if (!S_ISREG(status.st_mode))
        return FAIL(error, "--audit: %s is not a regular file", path);
    return flock(fd, LOCK_EX | LOCK_NB) == 0 ||
           FAIL(error, "--audit: another run is writing %s", path);
}

static bool make_ca(struct run *run, struct error *error)
{
    const char *state_dir = run->plan.config->state_dir;
    struct ca *ca = store_prepare(state_dir, error)
                        ? store_open_ca(state_dir, RUN_SANDBOX, time(NULL), error)
                        : NULL;
    if (ca)
        ca_write_certificate(ca, &run->ca_pem);
    ca_free(ca);
    return ca != NULL;
}

static bool prepare(struct run *run, struct error *error)
{
    const struct run_request *request = run->request;
    return fill_closed_stdio(error) && restrict_check_stdio(error) &&
           namespace_enter_user(geteuid(), getegid(), CLONE_NEWNS, error) &&
           ignore_later_mounts(error) && make_folder(run, error) &&
           (!request->audit_file || claim_audit_file(request->audit_file, error)) &&
           plan_make(&run->plan, request, run->folder, error) && make_ca(run, error);
}

static void check_arguments(const struct run *run)
{
    char **command = run->request->command;
    for (size_t i = 0; command[i]; i++)
        if (environment_shows_secret(&run->plan.environment, command[i]))
            report("the command's argument %zu holds a secret, which it can therefore read; a "
                   "variable in single quotes is expanded inside, to its placeholder",
                   i);
}

static bool start(struct run *run, struct error *error)
{
    struct plan *plan = &run->plan;
    struct launch launch = {run->request->command, .covers = &plan->covers,
                            .ca_pem = buffer_view(&run->ca_pem)};
    check_arguments(run);
    launch.environment = environment_build(&plan->environment, plan->grants.policy, VIEW_FOLDER,
                                           run->request->is_quiet);
    sigaction(SIGCHLD, &(struct sigaction){.sa_handler = SIG_DFL}, &launch.on_child);

    bool ok = (launch.network = namespace_new_network(error)) >= 0 &&
              gateway_start(&run->gateway, plan, launch.network, run->log, error) &&
              init_start(&run->init, &launch, error) && link_await(&run->init, "init", error) &&
              link_await(&run->gateway, "the gateway", error);
    run->greeting_len = lseek(run->log, 0, SEEK_END);
    return ok &&
           refusals_open(&run->refusals, plan->config->audit_file, plan->grants.policy, error);
}

static void on_gateway_gone(struct run *run)
{
    struct note note = link_receive(run->gateway.link);
    report("the gateway has stopped, so the command has no network%s%s",
           note.kind == NOTE_FAILED ? ": " : "", note.error.text);
    close(run->gateway.link);
    run->gateway.link = -1;
}

/* Until the command has ended. */
static bool attend(struct run *run, struct job *job, int *status, struct error *error)
{
    for (;;) {
        struct pollfd fds[] = {
            {job->signals, POLLIN}, {run->init.link, POLLIN}, {run->gateway.link, POLLIN}};
        poll(fds, COUNT_OF(fds), FOLLOW_MS);
        if (fds[0].revents)
            job_on_signals(job);
        if (fds[2].revents)
            on_gateway_gone(run);
        if (!fds[1].revents) {
            refusals_follow(&run->refusals);
            continue;
        }

        struct note note = link_receive(run->init.link);
        *error = note.error;
        *status = note.kind == NOTE_NONE ? W_EXITCODE(0, SIGKILL) : note.number;
        if (note.kind == NOTE_TERMINAL)
            job_on_terminal_signal(note.number);
        else if (WIFSTOPPED(*status))
            job_on_stop(job, WSTOPSIG(*status));
        else if (!WIFCONTINUED(*status))
            return note.kind != NOTE_FAILED;
    }
}

/* It waits for the end, so as not to cut into what the command has on the screen. */
static void show_log(const struct run *run)
{
    char text[LOG_SHOWN_MAX];
    ssize_t len =
        pread(run->log, text, sizeof text, run->refusals.lacks_secret ? 0 : run->greeting_len);
    if (len > 0)
        fwrite(text, 1, (size_t)len, stderr);
}

static bool see_through(struct run *run, int *status, struct error *error)
{
    struct job job;
    if (!job_begin(&job, &run->init, error))
        return false;
    init_release_descriptors();
    bool ok = attend(run, &job, status, error);
    link_end(&run->init, SIGKILL);
    job_end(&job);

    link_end(&run->gateway, SIGTERM); /* which writes its last records */
    refusals_follow(&run->refusals);
    if (!run->request->is_quiet) {
        show_log(run);
        refusals_print(&run->refusals);
    }
    return ok;
}

bool run_command(const struct run_request *request, int *status, struct error *error)
{
    struct run run = {request};
    bool ok = prepare(&run, error) && start(&run, error) && see_through(&run, status, error);
    link_end(&run.init, SIGKILL);
    link_end(&run.gateway, SIGKILL);
    refusals_free(&run.refusals);
    buffer_free(&run.ca_pem);
    plan_free(&run.plan);
    return ok;
}

void run_exit(int status)
{
    if (WIFEXITED(status))
        exit(WEXITSTATUS(status));

    int number = WTERMSIG(status);
    sigset_t only;
    sigemptyset(&only);
    sigaddset(&only, number);
    prctl(PR_SET_DUMPABLE, 0); /* a core would hold the caller's variables */
    signal(number, SIG_DFL);
    sigprocmask(SIG_UNBLOCK, &only, NULL);
    raise(number);
    _exit(SIGNAL_EXIT_BASE + number);
}

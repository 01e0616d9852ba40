#include "run/job.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "run/init.h"

enum {
    WAKE_MS = 20
};

static bool is_in_foreground(const struct job *job)
{
    return job->terminal >= 0 && tcgetpgrp(job->terminal) == getpgrp();
}

static void lend_terminal(struct job *job)
{
    if (job->wants_terminal && is_in_foreground(job))
        job->has_lent = tcsetpgrp(job->terminal, job->borrower) == 0 ||
                        tcsetpgrp(job->terminal, job->init->pid) == 0;
    else if (job->has_lent) /* the caller's shell takes it if the front alone is stopped */
        job->has_lent = tcgetpgrp(job->terminal) == job->borrower;
}

static void take_terminal_back(struct job *job)
{
    if (!job->has_lent)
        return;
    job->has_lent = false;
    job->borrower = tcgetpgrp(job->terminal);
    tcsetpgrp(job->terminal, getpgrp());
}

static void resume(struct job *job)
{
    lend_terminal(job);
    link_send(job->init->link, NOTE_SIGNAL_GROUP, SIGCONT);
}

bool job_begin(struct job *job, const struct offspring *init, struct error *error)
{
    /* In a pipeline another program may need the terminal, so the command gets it when it asks. */
    *job = (struct job){init, .signals = init_take_signals(NULL),
                        .terminal = open("/dev/tty", O_RDWR | O_NOCTTY | O_NONBLOCK | O_CLOEXEC),
                        .wants_terminal = isatty(STDIN_FILENO) && isatty(STDOUT_FILENO),
                        .borrower = init->pid};
    if (job->signals < 0)
        return FAIL_ERRNO(error, "cannot take signals");
    lend_terminal(job);
    link_send(init->link, NOTE_START, 0);
    return true;
}

static bool asks_for_terminal(int number)
{
    return number == SIGTTIN || number == SIGTTOU;
}

static sigset_t set_of(int number)
{
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, number);
    return set;
}

/* Our own copy is taken at once, or stop() would think that the job had been continued. */
static void continue_neighbours(void)
{
    sigset_t set = set_of(SIGCONT);
    kill(0, SIGCONT);
    sigtimedwait(&set, NULL, &(struct timespec){0});
}

static bool is_our_own(const struct job *job, const struct signalfd_siginfo *info)
{
    pid_t sender = info->ssi_code == SI_USER ? (pid_t)info->ssi_pid : 0;
    return sender && (sender == getpid() || sender == job->waker);
}

static void on_signal(struct job *job, const struct signalfd_siginfo *info)
{
    int number = (int)info->ssi_signo;
    bool is_from_terminal = info->ssi_code == SI_KERNEL;
    if (number == SIGCHLD || is_our_own(job, info))
        return;

    if (number == SIGCONT) {
        resume(job);
    } else if (is_from_terminal && asks_for_terminal(number) && job->has_lent) {
        /* Another process of the caller's group has been stopped for want of it. */
        take_terminal_back(job);
        job->wants_terminal = false;
        continue_neighbours();
    } else {
        bool is_for_all = is_from_terminal || number == SIGTSTP;
        link_send(job->init->link, is_for_all ? NOTE_SIGNAL_GROUP : NOTE_SIGNAL_COMMAND, number);
    }
}

/* All at once, so that a SIGCONT from the last stop is not still pending at the next. */
void job_on_signals(struct job *job)
{
    struct signalfd_siginfo taken[NSIG];
    ssize_t len = read(job->signals, taken, sizeof taken);
    for (ssize_t i = 0; i < len / (ssize_t)sizeof *taken; i++)
        on_signal(job, &taken[i]);
    job->waker = 0;
}

/* A script that runs the command must feel Ctrl-C too, or it would go on to its next line. */
void job_on_terminal_signal(int number)
{
    kill(0, number);
}

static bool await_news(const struct job *job, int timeout_ms)
{
    return poll(&(struct pollfd){job->init->link, POLLIN}, 1, timeout_ms) > 0;
}

static bool is_continued(void)
{
    sigset_t pending;
    return sigpending(&pending) == 0 && sigismember(&pending, SIGCONT);
}

/* The command may be continued or killed from inside, and news of that has to wake the front. One
 * SIGCONT would not do, since a stop that comes after it cancels it. */
static _Noreturn void keep_waking(const struct job *job, pid_t front)
{
    prctl(PR_SET_NAME, "postern-waker");
    for (;; poll(NULL, 0, WAKE_MS))
        if (await_news(job, -1))
            kill(front, SIGCONT);
}

/* Stops this process, or its whole group, until a SIGCONT or news. It returns at once if the kernel
 * will not, as for a group that no shell could continue. */
static void stop(struct job *job, bool is_for_group, int number)
{
    pid_t front = getpid();
    struct offspring waker = {0};
    struct error ignored; /* without a waker, the caller's shell can still continue the job */
    if (link_fork(&waker, 0, &ignored)) {
        if (!waker.pid)
            keep_waking(job, front);
        job->waker = waker.pid;
        setpgid(waker.pid, waker.pid);
    }

    if (!await_news(job, 0) && !is_continued()) {
        sigset_t set = set_of(number);
        signal(number, SIG_DFL);
        kill(is_for_group ? 0 : front, number);
        sigprocmask(SIG_UNBLOCK, &set, NULL);
        sigprocmask(SIG_BLOCK, &set, NULL);
        if (is_for_group && await_news(job, 0))
            kill(0, SIGCONT);
    }
    link_end(&waker, SIGKILL);
}

void job_on_stop(struct job *job, int number)
{
    bool lacks_terminal = job->terminal >= 0 && asks_for_terminal(number);
    job->wants_terminal |= lacks_terminal;
    if (lacks_terminal && is_in_foreground(job)) {
        job->borrower = job->init->pid;
        resume(job);
        return;
    }

    /* The terminal would have stopped the caller's whole group. It never sends SIGSTOP. */
    bool is_for_group = lacks_terminal || (job->has_lent && number == SIGTSTP);
    take_terminal_back(job);
    stop(job, is_for_group, number);
    if (await_news(job, 0)) {
        lend_terminal(job);
        return;
    }

    /* The SIGCONT waits its turn. A shell's "kill" sends another signal first, and so must we. */
    if (is_continued())
        return;
    if (lacks_terminal) {
        /* It can never have the terminal. This is what the kernel tells such a group. */
        if (job->has_hung_up)
            return;
        job->has_hung_up = true;
        link_send(job->init->link, NOTE_SIGNAL_GROUP, SIGHUP);
    }
    resume(job);
}

void job_end(struct job *job)
{
    pid_t holder = job->terminal < 0 ? -1 : tcgetpgrp(job->terminal);
    if (holder > 1 && kill(-holder, 0) != 0 && errno == ESRCH)
        tcsetpgrp(job->terminal, getpgrp());
}

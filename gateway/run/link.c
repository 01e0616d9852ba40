#include "run/link.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

bool link_fork(struct offspring *child, int namespaces, struct error *error)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
        return FAIL_ERRNO(error, "cannot make a socket pair");

    /* unshare() would put all later children in the new PID namespace too. */
    pid_t pid = namespaces ? (pid_t)syscall(SYS_clone, namespaces | SIGCHLD, 0, 0, 0, 0) : fork();
    if (pid < 0) {
        error_set_errno(error, "cannot start a process");
        close(ends[0]);
        close(ends[1]);
        return false;
    }
    *child = (struct offspring){pid, ends[pid == 0]};
    close(ends[pid != 0]);

    /* The parent may have died before the request, and in a new namespace it has no id to check. */
    if (pid == 0 &&
        (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || poll(&(struct pollfd){child->link}, 1, 0) != 0))
        _exit(1);
    return true;
}

void link_send(int link, enum note_kind kind, int number)
{
    send(link, &(struct note){kind, number}, offsetof(struct note, error), MSG_NOSIGNAL);
}

void link_send_failure(int link, const struct error *error)
{
    send(link, &(struct note){NOTE_FAILED, 0, *error}, sizeof(struct note), MSG_NOSIGNAL);
}

struct note link_receive(int link)
{
    /* An end that closes with notes unread is reported once, ahead of those that it had sent. */
    struct note note = {0};
    while (recv(link, &note, sizeof note, 0) < 0 && (errno == EINTR || errno == ECONNRESET))
        continue;
    return note;
}

bool link_await(const struct offspring *child, const char *name, struct error *error)
{
    struct note note = link_receive(child->link);
    *error = note.error;
    return note.kind == NOTE_READY ||
           (note.kind != NOTE_FAILED && FAIL(error, "%s died as it started", name));
}

void link_end(struct offspring *child, int signal)
{
    if (child->pid == 0)
        return;
    kill(child->pid, signal);
    while (waitpid(child->pid, NULL, 0) < 0 && errno == EINTR)
        continue;
    close(child->link);
    child->pid = 0;
}

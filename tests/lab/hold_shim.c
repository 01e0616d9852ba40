/* Preloaded into `postern run`, it can hold a process just before a call. While the folder HOLDS
 * has a FIFO named PROCESS.CALL, that call waits until a writer has come and gone. */
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#ifndef HOLDS
#define HOLDS "."
#endif

/* Gives the function that the caller stands in for. */
static void *hold(const char *call)
{
    char process[16] = "";
    char path[PATH_MAX];
    prctl(PR_GET_NAME, process);
    snprintf(path, sizeof path, HOLDS "/%s.%s", process, call);
    int fifo = open(path, O_RDONLY | O_CLOEXEC);
    if (fifo >= 0) {
        while (read(fifo, path, sizeof path) > 0)
            continue;
        close(fifo);
    }
    return dlsym(RTLD_NEXT, call);
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's names are reserved
int kill(pid_t pid, int number)
{
    return ((__typeof__(&kill))hold("kill"))(pid, number);
}

pid_t tcgetpgrp(int terminal)
{
    return ((__typeof__(&tcgetpgrp))hold("tcgetpgrp"))(terminal);
}

pid_t waitpid(pid_t pid, int *status, int options)
{
    return ((__typeof__(&waitpid))hold("waitpid"))(pid, status, options);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

// NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the sanitizer's hook
const char *__asan_default_options(void)
{
    return "verify_asan_link_order=0";
}

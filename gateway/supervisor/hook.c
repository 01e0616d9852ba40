#include <sys/mman.h>
#include <unistd.h>

#include "supervisor/state.h"

void hook_forget(struct hook *hook)
{
    if (hook->state == HOOK_DONE)
        hook->state = HOOK_IDLE;
}

/* It leads a group of its own, so what it started goes with it. */
void hook_kill(struct hook *hook)
{
    if (hook->state == HOOK_RUNNING && uv_is_active((uv_handle_t *)&hook->process))
        uv_kill(-hook->process.pid, SIGKILL);
}

static void on_patience_gone(struct deadline *deadline)
{
    struct hook *hook = CONTAINER_OF(deadline, struct hook, patience);
    hook->has_failed =
        !FAIL(&hook->failure, "%s took over %d seconds", hook->program, PATIENCE_MS / 1000);
    hook_kill(hook);
}

static void on_closed(uv_handle_t *handle)
{
    struct supervisor *supervisor = CONTAINER_OF(handle, struct supervisor, hook.process);
    supervisor->hook.state = HOOK_DONE;
    jobs_on_progress(supervisor);
}

static void end(struct hook *hook)
{
    deadline_clear(&hook->patience);
    if (hook->errors_fd >= 0)
        close(hook->errors_fd);
    uv_close((uv_handle_t *)&hook->process, on_closed);
}

static void on_hook_exit(uv_process_t *process, int64_t status, int signal)
{
    struct hook *hook = CONTAINER_OF(process, struct hook, process);
    char bytes[512];
    ssize_t len = pread(hook->errors_fd, bytes, sizeof bytes, 0);
    struct slice errors = slice_make(bytes, len < 0 ? 0 : (size_t)len);
    struct slice line = slice_split(&errors, '\n');
    if ((status || signal) && !hook->has_failed)
        hook->has_failed = !FAIL(&hook->failure, "%s failed%s%.*s", hook->program,
                                 line.len ? ": " : "", SLICE_ARG(line));
    end(hook);
}

static void start(struct supervisor *supervisor)
{
    struct hook *hook = &supervisor->hook;
    hook->state = HOOK_RUNNING;
    hook->has_failed = false;
    hook->errors_fd = memfd_create("postern-hook", MFD_CLOEXEC);

    /* libnftables leaves its socket inheritable, and whoever holds that keeps the tables alive. */
    close_range(STDERR_FILENO + 1, ~0U, CLOSE_RANGE_CLOEXEC);

    uv_stdio_container_t fds[] = {[STDERR_FILENO] = {UV_INHERIT_FD, .data.fd = hook->errors_fd}};
    uv_process_options_t options = {.exit_cb = on_hook_exit,
                                    .file = hook->program,
                                    .args = (char *[]){(char *)hook->program, NULL},
                                    .flags = UV_PROCESS_DETACHED,
                                    .stdio = fds,
                                    .stdio_count = COUNT_OF(fds)};
    int status = uv_spawn(&supervisor->loop.uv, &hook->process, &options);
    if (status == 0) {
        deadline_set(&supervisor->loop, &hook->patience, PATIENCE_MS, on_patience_gone);
        return;
    }
    hook->has_failed =
        !FAIL(&hook->failure, "cannot run %s: %s", hook->program, uv_strerror(status));
    end(hook);
}

bool hook_prepare(struct supervisor *supervisor)
{
    struct hook *hook = &supervisor->hook;
    if (hook->program && hook->state == HOOK_IDLE)
        start(supervisor);
    return hook->state != HOOK_RUNNING;
}

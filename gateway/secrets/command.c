#include "secrets/command.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/alloc.h"
#include "io/outpost.h"
#include "secrets/source.h"

#define OUTPUT_MAX (DOCUMENT_SIZE_MAX + KIB)

enum {
    PATIENCE_MS = 30000
};

struct command_run {
    uv_process_t process;
    command_callback *callback; /* NULL once cancelled */
    void *context;

    int fd;
    struct watch *watch;
    struct buffer output;
    struct deadline patience;
    bool has_failed;
    struct error problem;
};

static void fail(struct command_run *run, const char *problem)
{
    if (!run->has_failed)
        error_set(&run->problem, "its command %s", problem);
    run->has_failed = true;
    if (uv_is_active((uv_handle_t *)&run->process))
        uv_kill(-run->process.pid, SIGKILL); /* it leads a group of its own */
}

static void stop_reading(struct command_run *run)
{
    watch_close(run->watch);
    run->watch = NULL;
}

static void on_output(void *context, int events)
{
    (void)events;
    struct command_run *run = context;
    while (run->watch) {
        ssize_t len = read(run->fd, buffer_reserve(&run->output, 4 * KIB), 4 * KIB);
        if (len < 0 && (errno == EAGAIN || errno == EINTR))
            return;
        if (len > 0)
            buffer_commit(&run->output, (size_t)len);
        if (buffer_len(&run->output) > OUTPUT_MAX)
            fail(run, "printed too much");
        if (len <= 0 || run->has_failed)
            stop_reading(run);
    }
}

static void on_closed(uv_handle_t *handle)
{
    struct command_run *run = CONTAINER_OF(handle, struct command_run, process);
    if (run->callback)
        run->callback(run->context, buffer_view(&run->output),
                      run->has_failed ? run->problem.text : NULL);
    buffer_free(&run->output);
    free(run);
}

static void end(struct command_run *run)
{
    stop_reading(run);
    deadline_clear(&run->patience);
    uv_close((uv_handle_t *)&run->process, on_closed);
}

/* The pipe's end is not waited for, since a daemon that the program left behind may hold it. */
static void on_process_exit(uv_process_t *process, int64_t status, int signal)
{
    struct command_run *run = CONTAINER_OF(process, struct command_run, process);
    on_output(run, UV_READABLE);
    if ((status || signal) && !run->has_failed)
        run->has_failed = signal ? !FAIL(&run->problem, "its command died: %s", strsignal(signal))
                                 : !FAIL(&run->problem, "its command exited with %d", (int)status);
    end(run);
}

static void on_patience_gone(struct deadline *deadline)
{
    fail(CONTAINER_OF(deadline, struct command_run, patience), "took over 30 seconds");
}

static bool is_source_of(const struct secret_spec *spec, struct slice variable)
{
    for (size_t i = 0; spec && i < PART_COUNT; i++)
        if (spec->parts[i].kind == SOURCE_ENV &&
            slice_equal(slice_of(spec->parts[i].name), variable))
            return true;
    return false;
}

static char **environment_for(const struct config *config, struct arena *arena)
{
    size_t count = 0;
    while (environ[count])
        count++;
    char **kept = ARENA_NEW(arena, char *, count + 1);

    for (size_t i = 0, used = 0; i < count; i++) {
        struct slice name = slice_split((struct slice[]){slice_of(environ[i])}, '=');
        bool is_withheld =
            slice_equal(name, S("NOTIFY_SOCKET")) || is_source_of(config->vault.login, name);
        for (size_t s = 0; s < config->secret_count; s++)
            is_withheld |= is_source_of(&config->secrets[s], name);
        if (!is_withheld)
            kept[used++] = environ[i];
    }
    return kept;
}

static int spawn(struct loop *loop, struct command_run *run, const struct config *config,
                 struct words command, int output_fd)
{
    struct arena arena = {0};
    char **args = ARENA_NEW(&arena, char *, command.count + 1);
    for (size_t i = 0; i < command.count; i++)
        args[i] = (char *)command.items[i].data;
    const char *slash = strrchr(config->path, '/');

    /* libnftables leaves its socket inheritable, and whoever holds that keeps the tables alive. */
    close_range(STDERR_FILENO + 1, ~0U, CLOSE_RANGE_CLOEXEC);

    uv_stdio_container_t fds[3] = {[STDOUT_FILENO] = {UV_INHERIT_FD, .data.fd = output_fd}};
    uv_process_options_t options = {
        .exit_cb = on_process_exit,
        .file = args[0],
        .args = args,
        .env = environment_for(config, &arena),
        .cwd =
            slash ? arena_printf(&arena, "%.*s/", (int)(slash - config->path), config->path) : NULL,
        .flags = UV_PROCESS_DETACHED,
        .stdio = fds,
        .stdio_count = COUNT_OF(fds),
    };
    int status = outpost_spawn(host_outpost, loop, &run->process, &options);
    arena_free(&arena);
    return status;
}

struct command_run *command_start(struct loop *loop, const struct config *config,
                                  struct words command, command_callback *callback, void *context)
{
    struct command_run *run = NEW(struct command_run);
    *run = (struct command_run){.callback = callback, .context = context, .output = SECRET_BUFFER};

    /* Without a pipe the spawn fails too, and so every way ends by closing the process's handle. */
    int ends[2] = {-1, -1};
    if (pipe2(ends, O_CLOEXEC) == 0) {
        run->fd = ends[0];
        run->watch = watch_open(loop, run->fd, UV_READABLE, on_output, run);
    }
    int status = spawn(loop, run, config, command, ends[1]);
    if (ends[1] >= 0)
        close(ends[1]);

    if (status == 0) {
        deadline_set(loop, &run->patience, PATIENCE_MS, on_patience_gone);
    } else {
        run->has_failed =
            !FAIL(&run->problem, "cannot run %s: %s", command.items[0].data, uv_strerror(status));
        end(run);
    }
    return run;
}

void command_cancel(struct command_run *run)
{
    if (run) {
        run->callback = NULL;
        fail(run, "was cancelled");
    }
}

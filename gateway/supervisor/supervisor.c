#include "supervisor/supervisor.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/alloc.h"
#include "ca/store.h"
#include "supervisor/addresses.h"
#include "supervisor/privileges.h"
#include "supervisor/state.h"

enum {
    RESTART_DELAY_MS = 250
};

/* Closes all that keeps the loop running. The relay is gone, or was never there. */
static void finish(struct supervisor *supervisor)
{
    deadline_clear(&supervisor->restart);
    control_close(supervisor);
    bridge_close(supervisor->bridge);
    supervisor->bridge = NULL;
    if (supervisor->has_served)
        audit_log_admin(&supervisor->audit, "stop",
                        supervisor->has_failed ? supervisor->error->text : NULL);
    audit_log_close(&supervisor->audit);
    for (size_t i = 0; i < COUNT_OF(supervisor->signals); i++)
        uv_close((uv_handle_t *)&supervisor->signals[i], NULL);
}

static void stop(struct supervisor *supervisor)
{
    supervisor->is_stopping = true;
    if (supervisor->child.is_present)
        child_drain(supervisor, !supervisor->has_failed);
    else
        finish(supervisor);
}

static void fail(void *owner, const struct error *error)
{
    struct supervisor *supervisor = owner;
    if (!supervisor->has_failed)
        *supervisor->error = *error;
    supervisor->has_failed = true;
    if (!supervisor->is_stopping)
        stop(supervisor);
}

static void on_signal(uv_signal_t *handle, int number)
{
    struct supervisor *supervisor = handle->data;
    if (number == SIGHUP)
        report("SIGHUP is ignored; restart to apply a changed configuration");
    else if (supervisor->is_stopping)
        child_kill(supervisor);
    else
        stop(supervisor);
}

static void report_missing_ports(const struct supervisor *supervisor)
{
    enum {
        SHOWN_MAX = 10
    };
    size_t shown = 0;
    for (size_t i = 0; i < supervisor->config->sandbox_count && shown < SHOWN_MAX; i++) {
        const struct sandbox_spec *sandbox = &supervisor->config->sandboxes[i];
        if (sandbox->port && !bridge_is_attached(supervisor->bridge, sandbox)) {
            report("sandbox %s waits for its port %s to appear", sandbox->id, sandbox->port);
            shown++;
        }
    }
}

void supervisor_on_child_ready(struct supervisor *supervisor)
{
    const struct config *config = supervisor->config;
    struct error error;
    if (supervisor->has_served) {
        report("serving again");
    } else if (bridge_attach_ports(supervisor->bridge, &error)) {
        supervisor->has_served = true;
        report("serving %zu sandbox%s on %s", config->sandbox_count,
               config->sandbox_count == 1 ? "" : "es", config->bridge.name);
        report_missing_ports(supervisor);
    } else {
        fail(supervisor, &error);
    }
}

static void on_restart(struct deadline *deadline)
{
    struct supervisor *supervisor = CONTAINER_OF(deadline, struct supervisor, restart);
    audit_log_begin_run(&supervisor->audit, "relay_restart");
    child_start(supervisor);
}

void supervisor_on_child_gone(struct supervisor *supervisor)
{
    const struct child *child = &supervisor->child;
    struct error death;
    if (child->exit_signal)
        error_set(&death, "the relay died: %s", strsignal(child->exit_signal));
    else
        error_set(&death, "the relay died: exit status %d", (int)child->exit_status);

    if (supervisor->is_stopping) {
        if (child->exit_signal || child->exit_status)
            report("%s", death.text);
        finish(supervisor);
    } else if (!supervisor->has_served) {
        fail(supervisor, &death);
    } else {
        report("%s; starting another", death.text);
        audit_log_admin(&supervisor->audit, "relay_died", death.text);
        deadline_set(&supervisor->loop, &supervisor->restart, RESTART_DELAY_MS, on_restart);
    }
}

static const struct sandbox_spec *find_sandbox(void *owner, uint64_t mark)
{
    const struct config *config = ((struct supervisor *)owner)->config;
    size_t index = bridge_sandbox_of(config, mark);
    return index == SIZE_MAX ? NULL : &config->sandboxes[index];
}

static void on_audit_availability(void *owner, bool is_available)
{
    (void)is_available;
    briefing_send_audit_state(owner);
}

static void on_own_networks(void *owner)
{
    briefing_send_own_networks(owner);
}

static bool open_state(struct supervisor *supervisor, struct error *error)
{
    const struct config *config = supervisor->config;
    if (!store_prepare(config->state_dir, error))
        return false;
    supervisor->lock_fd = open(config->state_dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (supervisor->lock_fd < 0 || flock(supervisor->lock_fd, LOCK_EX | LOCK_NB) != 0)
        return errno == EWOULDBLOCK
                   ? FAIL(error, "another Postern is already running on %s", config->state_dir)
                   : FAIL_ERRNO(error, "cannot lock %s", config->state_dir);

    for (size_t i = 0; i < config->sandbox_count; i++) {
        struct holding *holding = &supervisor->holdings[i];
        holding->ca = store_open_ca(config->state_dir, config->sandboxes[i].id, time(NULL), error);
        if (!holding->ca || !addresses_load(&holding->book, config, &config->sandboxes[i], error))
            return false;
    }
    return true;
}

/* All that can be checked is checked before anything is changed. */
static bool start(struct supervisor *supervisor, struct error *error)
{
    static const struct bridge_events bridge_events = {on_own_networks, fail};
    static const struct audit_events audit_events = {find_sandbox, on_audit_availability};

    const struct config *config = supervisor->config;
    if (!inputs_load(&supervisor->inputs, config, error))
        return false;
    supervisor->bridge = bridge_plan(&supervisor->loop, config, &bridge_events, supervisor, error);
    if (!supervisor->bridge || !open_state(supervisor, error) || !control_open(supervisor, error) ||
        !audit_log_open(&supervisor->audit, &supervisor->loop, config->audit_file,
                        config->state_dir, &audit_events, supervisor, error) ||
        !bridge_build(supervisor->bridge, supervisor->inputs.workers, error) ||
        !privileges_reduce(error))
        return false;

    supervisor->audit.max_size = config->audit_max_size;
    audit_log_begin_run(&supervisor->audit, "start");
    child_start(supervisor);
    return true;
}

static void watch_signals(struct supervisor *supervisor)
{
    static const int numbers[COUNT_OF(supervisor->signals)] = {SIGTERM, SIGINT, SIGHUP};
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN); /* a file size limit is then a failed write, like a full disk */
    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        uv_signal_init(&supervisor->loop.uv, &supervisor->signals[i]);
        supervisor->signals[i].data = supervisor;
        uv_signal_start(&supervisor->signals[i], on_signal, numbers[i]);
    }
}

bool supervisor_run(const struct config *config, struct error *error)
{
    struct supervisor supervisor = {.config = config, .lock_fd = -1, .error = error};
    if (!loop_init(&supervisor.loop, error))
        return false;
    supervisor.holdings = alloc_zeroed(config->sandbox_count * sizeof *supervisor.holdings);
    watch_signals(&supervisor);

    struct error cause;
    if (!start(&supervisor, &cause))
        fail(&supervisor, &cause);
    loop_run(&supervisor.loop);

    for (size_t i = 0; i < config->sandbox_count; i++) {
        ca_free(supervisor.holdings[i].ca);
        book_free(&supervisor.holdings[i].book);
    }
    free(supervisor.holdings);
    inputs_free(&supervisor.inputs);
    if (supervisor.lock_fd >= 0)
        close(supervisor.lock_fd);
    return !supervisor.has_failed;
}

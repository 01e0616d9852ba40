#include "supervisor/supervisor.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/file.h"
#include "ca/store.h"
#include "supervisor/notify.h"
#include "supervisor/privileges.h"
#include "supervisor/reload.h"
#include "supervisor/roster.h"
#include "supervisor/state.h"

enum {
    RESTART_DELAY_MS = 250
};

/* Closes all that keeps the loop running. The relay is gone, or was never there. */
static void finish(struct supervisor *supervisor)
{
    deadline_clear(&supervisor->restart);
    keyring_stop(&supervisor->keyring);
    jobs_stop(supervisor);
    upkeep_stop(supervisor);
    control_close(supervisor);
    visits_close(supervisor);
    bridge_close(supervisor->bridge);
    supervisor->bridge = NULL;
    fleet_leave(supervisor);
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
    notify("STOPPING=1\nSTATUS=stopping");
    if (supervisor->child.is_present)
        child_drain(supervisor, !supervisor->has_failed && !supervisor->embedding);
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
    if (number == SIGHUP && supervisor->embedding)
        return; /* its configuration is no file's */
    if (number == SIGHUP)
        jobs_add(supervisor, &supervisor->hangup);
    else if (supervisor->is_stopping)
        child_kill(supervisor);
    else
        stop(supervisor);
}

bool supervisor_is_serving(const struct supervisor *supervisor)
{
    return child_is_ready(supervisor) && supervisor->has_served && !supervisor->is_stopping;
}

void supervisor_audit(struct supervisor *supervisor, const struct sandbox *sandbox,
                      struct record *record)
{
    record->event = EVENT_ADMIN;
    record->time_ms = record_time_now();
    if (sandbox) {
        record->mark = sandbox->mark;
        record->context = buffer_view(&sandbox->notes.context);
        record_set_policy(record, sandbox->standing->policy);
    }
    audit_log_add(&supervisor->audit, record);
}

/* A sandbox of the API's that the kernel will not seat is no reason to cut off all the others. */
static bool check_seats(const struct supervisor *supervisor, struct error *error)
{
    const struct sandbox *sandbox = registry_find_unseated(&supervisor->registry);
    return !sandbox || FAIL(error, "%s", sandbox->seat_problem);
}

static void report_start(const struct supervisor *supervisor)
{
    enum {
        SHOWN_MAX = 10
    };
    size_t count = supervisor->registry.by_id.count;
    report("serving %zu sandbox%s on %s", count, count == 1 ? "" : "es",
           supervisor->config->bridge.name);

    size_t shown = 0;
    map_each(entry, &supervisor->registry.by_id) {
        const struct sandbox *sandbox = entry->value;
        const struct sandbox_spec *spec = &sandbox->standing->spec;
        if (spec->port && !bridge_is_attached(supervisor->bridge, sandbox->mark) &&
            shown++ < SHOWN_MAX)
            report("sandbox %s waits for its port %s to appear", spec->id, spec->port);
    }
}

void supervisor_on_child_ready(struct supervisor *supervisor)
{
    if (supervisor->has_served) {
        report("serving again");
        notify("STATUS=serving");
        return;
    }
    struct error error;
    bridge_allow_attaching(supervisor->bridge);
    registry_seat_all(supervisor);
    if (!check_seats(supervisor, &error)) {
        fail(supervisor, &error);
        return;
    }
    supervisor->has_served = true;
    report_start(supervisor);
    notify("READY=1\nSTATUS=serving");
    if (supervisor->embedding)
        supervisor->embedding->on_ready(supervisor->embedding->context);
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
        notify("STATUS=the relay died; starting another");
        audit_log_admin(&supervisor->audit, "relay_died", death.text);
        deadline_set(&supervisor->loop, &supervisor->restart, RESTART_DELAY_MS, on_restart);
    }
}

static const struct sandbox_spec *find_sandbox(void *owner, uint64_t mark)
{
    const struct sandbox *sandbox =
        registry_find_mark(&((struct supervisor *)owner)->registry, mark);
    return sandbox ? &sandbox->standing->spec : NULL;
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

static bool lock_state(struct supervisor *supervisor, struct error *error)
{
    const struct config *config = supervisor->config;
    if (!store_prepare(config->state_dir, error))
        return false;
    supervisor->lock_fd = open(config->state_dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (supervisor->lock_fd < 0 || flock(supervisor->lock_fd, LOCK_EX | LOCK_NB) != 0)
        return errno == EWOULDBLOCK
                   ? FAIL(error, "another Postern is already running on %s", config->state_dir)
                   : FAIL_ERRNO(error, "cannot lock %s", config->state_dir);
    file_sweep_drafts(config->state_dir);
    return store_sweep(config->state_dir, error);
}

static bool load_sandboxes(struct supervisor *supervisor, struct error *error)
{
    struct roster roster = {supervisor, supervisor->config};
    bool ok = !roster_missing_secret(&roster, error) && roster_add_file(&roster, error) &&
              lock_state(supervisor, error) && roster_add_saved(&roster, error) &&
              roster_prepare(&roster, error);
    if (ok)
        roster_install(&roster);
    roster_free(&roster);
    return ok;
}

/* All that can be checked is checked before anything is changed. */
static bool start(struct supervisor *supervisor, struct error *error)
{
    static const struct bridge_events bridge_events = {on_own_networks, fail};
    static const struct audit_events audit_events = {find_sandbox, on_audit_availability};

    const struct config *config = supervisor->config;
    if (!registry_init(&supervisor->registry, error) ||
        !inputs_load(&supervisor->inputs, config, error) || !privileges_guard_memory(error) ||
        !tokens_open_keyring(supervisor, error))
        return false;
    supervisor->bridge = bridge_plan(&supervisor->loop, config, &bridge_events, supervisor, error);
    supervisor->audit.max_size = config->audit_max_size;
    supervisor->audit.workers = supervisor->inputs.workers;
    if (!supervisor->bridge || !load_sandboxes(supervisor, error) ||
        !fleet_open(supervisor, error) || !control_open(supervisor, error) ||
        !audit_log_open(&supervisor->audit, &supervisor->loop, config->audit_file,
                        config->state_dir, &audit_events, supervisor, error) ||
        !bridge_build(supervisor->bridge, supervisor->inputs.workers, error) ||
        !visits_open(supervisor, error))
        return false;

    briefing_send_change(supervisor, 0); /* to no one yet, but it notes what they will need */
    registry_settle(supervisor);
    if (!check_seats(supervisor, error) || !privileges_reduce(error))
        return false;

    if (supervisor->fleet.is_joined)
        snprintf(supervisor->audit.gateway, sizeof supervisor->audit.gateway, "%s",
                 supervisor->fleet.mirror.name);
    audit_log_begin_run(&supervisor->audit, "start");
    child_start(supervisor);
    keyring_start(&supervisor->keyring);
    upkeep_start(supervisor);
    fleet_start(supervisor);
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

bool supervisor_run(const struct config *config, const char *before_reload,
                    const struct embedding *embedding, struct error *error)
{
    struct supervisor supervisor = {.config = config,
                                    .embedding = embedding,
                                    .lock_fd = -1,
                                    .hangup = {.run = reload_on_hangup, .reads_file = true},
                                    .hook.program = before_reload,
                                    .error = error};
    if (!loop_init(&supervisor.loop, error))
        return false;
    list_init(&supervisor.jobs.waiting);
    watch_signals(&supervisor);

    struct error cause;
    if (!start(&supervisor, &cause))
        fail(&supervisor, &cause);
    loop_run(&supervisor.loop);

    registry_free(&supervisor.registry);
    fleet_free(&supervisor.fleet);
    briefing_free(&supervisor.briefing);
    keyring_free(&supervisor.keyring);
    config_free(supervisor.reloaded);
    inputs_free(&supervisor.inputs);
    if (supervisor.lock_fd >= 0)
        close(supervisor.lock_fd);
    return !supervisor.has_failed;
}

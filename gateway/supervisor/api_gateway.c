/* The routes that are about the gateway as a whole. */
#include <unistd.h>

#include "supervisor/api.h"
#include "supervisor/reload.h"

static bool is_revoked(const struct keyring_entry *entry)
{
    return entry_state(entry) == SECRET_REVOKED;
}

static json_t *list_secrets(const struct supervisor *supervisor,
                            bool (*is_listed)(const struct keyring_entry *entry))
{
    json_t *names = json_array();
    for (size_t i = 0; i < supervisor->config->secret_count; i++) {
        const char *name = supervisor->config->secrets[i].name;
        if (is_listed(keyring_find(&supervisor->keyring, slice_of(name))))
            json_array_append_new(names, json_string(name));
    }
    return names;
}

void api_get_status(struct call *call)
{
    const struct supervisor *supervisor = call->supervisor;
    const struct child *child = &supervisor->child;
    call_succeed(call, 200,
                 json_pack("{s:b, s:s, s:i, s:o, s:i, s:b, s:o, s:o, s:o, s:o*}", "serving",
                           supervisor_is_serving(supervisor), "version", POSTERN_VERSION, "pid",
                           getpid(), "relay_pid",
                           child->is_running ? json_integer(child->process.pid) : json_null(),
                           "workers", (int)supervisor->inputs.workers, "audit_available",
                           supervisor->audit.is_available, "revoked_secrets",
                           list_secrets(supervisor, is_revoked), "unavailable_secrets",
                           list_secrets(supervisor, entry_is_unavailable), "sandboxes",
                           api_view_all(supervisor, VIEW_FILE_FIRST), "fleet",
                           fleet_describe(&supervisor->fleet)));
}

void api_get_metrics(struct call *call)
{
    const struct supervisor *supervisor = call->supervisor;
    const struct holdings *all = &supervisor->registry.usage[USAGE_TOTAL].holdings;
    struct gauges gauges = {
        .is_serving = supervisor_is_serving(supervisor),
        .descriptors = all->of[RESOURCE_DESCRIPTORS],
        .memory = all->of[RESOURCE_MEMORY],
        .memory_max = inputs_caps(&supervisor->inputs, supervisor->config).total_memory,
        .is_fleet_closed = supervisor->fleet.is_joined && !supervisor->fleet.is_open,
        .fleet_revision = (uint64_t)supervisor->fleet.revision,
        .fleet_problems = fleet_problem_count(&supervisor->fleet),
    };
    map_each(entry, &supervisor->registry.by_id) {
        const struct sandbox *sandbox = entry->value;
        const struct standing *standing = sandbox->standing;
        uint64_t *state = standing->problem      ? &gauges.suspended
                          : !standing->spec.port ? &gauges.parked
                          : bridge_is_attached(supervisor->bridge, sandbox->mark) ? &gauges.attached
                                                                                  : &gauges.waiting;
        ++*state;
        gauges.by_mode[standing->policy->mode]++;
        gauges.narrowed += standing->narrowed_to != NULL;
        gauges.connections += registry_usage(&supervisor->registry, sandbox)->connections;
    }
    for (size_t i = 0; i < supervisor->config->secret_count; i++) {
        const struct keyring_entry *entry =
            keyring_find(&supervisor->keyring, slice_of(supervisor->config->secrets[i].name));
        gauges.revoked_secrets += is_revoked(entry);
        gauges.unavailable_secrets += entry_is_unavailable(entry);
    }

    struct buffer text = {0};
    metrics_write(&supervisor->audit, &gauges, &text);
    call_send(call, reply_make(&call->arena, 200, S("text/plain; version=0.0.4; charset=utf-8"),
                               buffer_view(&text)));
    buffer_free(&text);
}

bool api_refuse_unaudited(struct call *call)
{
    return call_refuse(call, 503, REASON_AUDIT_UNAVAILABLE,
                       "the audit log cannot be written, so nothing may be granted");
}

void api_reload(struct call *call)
{
    struct diff diff = {0};
    struct objection objection = {0};
    switch (reload_run(call->supervisor, call->target.widens, &diff, &objection.error)) {
    case RELOAD_DONE:
        call->record.is_widening = diff.is_wider;
        call_succeed(call, 200, diff_json(&diff));
        break;
    case RELOAD_INVALID:
        call_object(call, 400, REASON_NONE, &objection);
        break;
    case RELOAD_WIDENS:
        objection.diff = diff_json(&diff);
        call_object(call, 409, REASON_WIDENING_REFUSED, &objection);
        break;
    case RELOAD_NO_AUDIT:
        api_refuse_unaudited(call);
        break;
    }
    diff_free(&diff);
}

void api_check_seats(struct call *call)
{
    const struct sandbox *sandbox = registry_find_unseated(&call->supervisor->registry);
    if (sandbox)
        call_refuse(call, 500, REASON_NONE,
                    "the file is in force, but sandbox %s passes nothing: %s",
                    sandbox->standing->spec.id, sandbox->seat_problem);
}

static bool refuse_unread(struct call *call, const struct secret_spec *spec)
{
    return call_refuse(call, 503, REASON_SECRET_UNAVAILABLE,
                       "the secret %s cannot be read; the gateway's own output says why",
                       spec->name);
}

void api_revoke_secret(struct call *call)
{
    struct supervisor *supervisor = call->supervisor;
    const struct secret_spec *spec =
        config_find_secret(supervisor->config, call->target.secret_name);
    if (!spec) {
        call_refuse(call, 404, REASON_NONE, "the file has no such secret");
        return;
    }

    /* Were it read afresh, its next value could be the one to go. */
    struct keyring_entry *entry = keyring_find(&supervisor->keyring, slice_of(spec->name));
    bool is_known = entry_is_known(entry) || is_revoked(entry);
    call->record.secret = call->target.secret_name;
    if (!is_known &&
        !(api_read_secret(call, spec) && (entry_is_known(entry) || refuse_unread(call, spec))))
        return;

    struct error error;
    if (keyring_revoke(&supervisor->keyring, entry, &error))
        call_succeed(call, 204, NULL);
    else
        call_refuse(call, 503, REASON_STATE_UNAVAILABLE,
                    "the value is out of use, but a restart would bring it back: %s", error.text);
}

bool api_read_secret(struct call *call, const struct secret_spec *spec)
{
    struct error error;
    if (keyring_can_read(&call->supervisor->keyring, spec, &error))
        return true;
    report("%s", error.text);
    return refuse_unread(call, spec);
}

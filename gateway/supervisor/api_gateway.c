/* The routes that are about the gateway as a whole. */
#include <unistd.h>

#include "supervisor/api.h"
#include "supervisor/reload.h"

static json_t *list_revoked(const struct vault *vault)
{
    json_t *names = json_array();
    for (size_t i = 0; i < vault->config->secret_count; i++)
        if (vault->entries[i].is_revoked)
            json_array_append_new(names, json_string(vault->entries[i].source->name));
    return names;
}

void api_get_status(struct call *call)
{
    const struct supervisor *supervisor = call->supervisor;
    const struct child *child = &supervisor->child;
    call_succeed(call, 200,
                 json_pack("{s:b, s:s, s:i, s:o, s:i, s:b, s:o, s:o}", "serving",
                           supervisor_is_serving(supervisor), "version", POSTERN_VERSION, "pid",
                           getpid(), "relay_pid",
                           child->is_running ? json_integer(child->process.pid) : json_null(),
                           "workers", (int)supervisor->inputs.workers, "audit_available",
                           supervisor->audit.is_available, "revoked_secrets",
                           list_revoked(&supervisor->vault), "sandboxes",
                           api_view_all(supervisor, VIEW_FILE_FIRST)));
}

void api_get_metrics(struct call *call)
{
    const struct supervisor *supervisor = call->supervisor;
    struct gauges gauges = {.is_serving = supervisor_is_serving(supervisor)};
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
    for (size_t i = 0; i < supervisor->config->secret_count; i++)
        gauges.revoked_secrets += supervisor->vault.entries[i].is_revoked;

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

void api_revoke_secret(struct call *call)
{
    struct supervisor *supervisor = call->supervisor;
    struct vault_entry *entry = vault_find(&supervisor->vault, call->target.secret_name);
    if (!entry) {
        call_refuse(call, 404, REASON_NONE, "the file has no such secret");
        return;
    }

    /* Were it read afresh, a revoked secret's next value would be the one to go. */
    struct error error;
    call->record.secret = call->target.secret_name;
    if (!entry->is_revoked && !api_read_secret(call, entry))
        return;
    supervisor->briefing.must_resend = true;
    if (vault_revoke(&supervisor->vault, entry, &error))
        call_succeed(call, 204, NULL);
    else
        call_refuse(call, 503, REASON_STATE_UNAVAILABLE,
                    "the value is out of use, but a restart would bring it back: %s", error.text);
}

bool api_read_secret(struct call *call, struct vault_entry *entry)
{
    struct error error;
    if (buffer_len(&entry->value))
        return true;
    if (vault_refresh(&call->supervisor->vault, entry, &error)) {
        call->supervisor->briefing.must_resend = true;
        return true;
    }
    report("%s", error.text);
    return call_refuse(call, 503, REASON_SECRET_UNAVAILABLE,
                       "the secret %s cannot be read; the gateway's own output says why",
                       entry->source->name);
}

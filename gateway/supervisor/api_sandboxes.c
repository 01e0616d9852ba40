/* The routes that change a sandbox. Each checks, then saves, and only then edits the registry. */
#include "ca/store.h"
#include "rules/definition.h"
#include "rules/diff.h"
#include "supervisor/api.h"

static bool refuse_unsaved(struct call *call, const struct error *error)
{
    return call_refuse(call, 503, REASON_STATE_UNAVAILABLE, "nothing was changed: %s", error->text);
}

static bool is_not_of_fleet(struct call *call)
{
    return !call->subject || !call->subject->assignment ||
           call_refuse(call, 409, REASON_NONE,
                       "this sandbox is the fleet's; change it with `postern fleet`");
}

static bool is_of_api(struct call *call)
{
    return is_not_of_fleet(call) &&
           (!call->subject || call->subject->standing->definition ||
            call_refuse(call, 409, REASON_NONE,
                        "the file declares this sandbox; change it there, and reload"));
}

static void add_hash_in_force(struct call *call)
{
    if (call->subject)
        json_object_set_new(call->answer, "policy_hash",
                            json_string(call->subject->standing->policy->hash));
}

static bool names_hash(struct slice list, const char *hash)
{
    while (list.len) {
        struct slice tag = slice_trim(slice_split(&list, ','));
        if (slice_strip_prefix(&tag, S("\"")) && slice_ends_with(tag, S("\"")))
            tag.len--;
        if (slice_equal(tag, slice_of(hash)) || slice_equal(tag, S("*")))
            return true;
    }
    return false;
}

static bool meets_precondition(struct call *call)
{
    const struct field *field = fields_find(&call->head.fields, S("if-match"));
    if (!field ||
        (call->subject && names_hash(field->value, call->subject->standing->policy->hash)))
        return true;
    call_refuse(call, 412, REASON_NONE, "If-Match is not the hash of the policy in force");
    add_hash_in_force(call);
    return false;
}

/* The widening gate. The bounds of a new sandbox are the file's, which was approved itself. */
static bool passes_gate(struct call *call, const struct standing *standing)
{
    const struct config *config = call->supervisor->config;
    struct diff diff = {0};
    if (call->subject) {
        const struct standing *before = call->subject->standing;
        const char *subject = arena_printf(&call->arena, "sandbox %s", standing->spec.id);
        diff_policies(&diff, subject, (struct stance){config, before->policy},
                      (struct stance){config, standing->policy});
        diff_inbound(&diff, subject, before->spec.inbound, standing->spec.inbound);
    }

    bool ok = true;
    call->record.is_widening = diff.is_wider;
    if (diff.is_wider && !call->target.widens) {
        struct objection objection = {.diff = diff_json(&diff)};
        error_set(&objection.error, "this widens what the sandbox may do, and that needs approval");
        ok = call_object(call, 409, REASON_WIDENING_REFUSED, &objection);
        add_hash_in_force(call);
    } else if ((diff.is_wider || !call->subject) && !call->supervisor->audit.is_available) {
        ok = api_refuse_unaudited(call);
    }
    diff_free(&diff);
    return ok;
}

static bool has_room(struct call *call, const struct sandbox_spec *spec)
{
    struct registry *registry = &call->supervisor->registry;
    struct objection objection = {0};
    if (!call->subject && registry->by_slot.count >= SANDBOXES_MAX)
        return call_refuse(call, 409, REASON_LIMIT_EXCEEDED, "a gateway has at most %d sandboxes",
                           SANDBOXES_MAX);
    return registry_check_seat(call->supervisor, &registry->seating, spec, &objection) ||
           call_object(call, 409, REASON_NONE, &objection);
}

/* A secret that the sandbox has now must not stand in the way of narrowing it. */
static bool has_secrets(struct call *call, const struct standing *standing)
{
    const struct policy *policy = standing->policy;
    const struct policy *before = call->subject ? call->subject->briefed : NULL;
    struct slice name;
    for (size_t at = 0; standing->spec.port && policy_next_secret(policy, &at, &name);)
        if (!(before && policy_uses_secret(before, name.data)) &&
            !api_read_secret(call, config_find_secret(call->supervisor->config, name)))
            return false;
    return true;
}

/* An earlier sandbox with this id may have left its folder. The CA is taken on, and no more. */
static struct sandbox *open_new(const struct config *config, const char *id, struct error *error)
{
    struct sandbox *sandbox = sandbox_open(config, id, error);
    if (!sandbox || (!sandbox->notes.bytes_up && !buffer_len(&sandbox->notes.context)))
        return sandbox;
    buffer_free(&sandbox->notes.context);
    sandbox->notes.bytes_up = 0;
    if (saved_write_notes(config->state_dir, id, &sandbox->notes, error))
        return sandbox;
    sandbox_free(sandbox);
    return NULL;
}

static bool save_and_install(struct call *call, struct standing *standing, uint64_t expires_ms)
{
    const struct config *config = call->supervisor->config;
    const char *id = standing->spec.id;
    bool had_folder = store_has(config->state_dir, id);
    struct objection objection = {0};
    struct sandbox *sandbox =
        call->subject ? call->subject : open_new(config, id, &objection.error);
    if (!sandbox || !sandbox_reserve_addresses(sandbox, config, standing, &objection) ||
        !saved_write(config->state_dir, standing, expires_ms, &objection.error)) {
        struct error error;
        if (sandbox && !call->subject)
            sandbox_free(sandbox);
        if (!had_folder && !store_remove(config->state_dir, id, &error))
            report("%s", error.text);
        return *objection.field ? call_object(call, 409, REASON_NONE, &objection)
                                : refuse_unsaved(call, &objection.error);
    }
    sandbox->expires_ms = expires_ms;
    registry_install(&call->supervisor->registry, sandbox, standing);
    call_succeed(call, call->subject ? 200 : 201, NULL);
    call->subject = sandbox;
    return true;
}

/* Takes over `standing`. If that is NULL, the objection says why. */
static void stand(struct call *call, struct standing *standing, struct objection *objection,
                  uint64_t expires_ms)
{
    if (!standing && objection->diff)
        call_object(call, 403, REASON_WIDENING_REFUSED, objection);
    else if (!standing)
        call_object(call, 400, REASON_NONE, objection);
    else if (!has_room(call, &standing->spec) || !passes_gate(call, standing) ||
             !has_secrets(call, standing) || !save_and_install(call, standing, expires_ms))
        standing_free(standing);
}

void api_put_sandbox(struct call *call)
{
    struct objection objection = {0};
    if (!call->subject)
        call->record.action = S("sandbox_create");
    if (!sandbox_id_is_valid(call->target.sandbox_id)) {
        objection_set(&objection, "id", SANDBOX_ID_RULE);
        call_object(call, 400, REASON_NONE, &objection);
        return;
    }
    json_t *definition = is_of_api(call) && meets_precondition(call) ? call_read_json(call) : NULL;
    if (!definition)
        return;

    struct standing *standing = standing_of_definition(
        call->supervisor->config, call->target.sandbox_id.data, definition, NULL, &objection);
    json_decref(definition);
    stand(call, standing, &objection,
          standing && standing->ttl_ms ? upkeep_now(call->supervisor) + standing->ttl_ms : 0);
}

void api_lift_narrowing(struct call *call)
{
    struct objection objection = {0};
    if (api_has_subject(call) && is_not_of_fleet(call) && meets_precondition(call))
        stand(
            call,
            standing_narrowed(call->supervisor->config, call->subject->standing, NULL, &objection),
            &objection, call->subject->expires_ms);
}

void api_delete_sandbox(struct call *call)
{
    struct error error;
    if (!api_has_subject(call) || !is_of_api(call) || !meets_precondition(call))
        return;
    if (!store_remove(call->supervisor->config->state_dir, call->target.sandbox_id.data, &error)) {
        refuse_unsaved(call, &error);
        return;
    }
    registry_remove(&call->supervisor->registry, call->subject);
    call_succeed(call, 204, NULL);
}

void api_put_context(struct call *call)
{
    json_t *json = api_has_subject(call) ? call_read_json(call) : NULL;
    if (!json)
        return;

    struct sandbox *sandbox = call->subject;
    struct objection objection = {0};
    struct buffer context = {0};
    if (definition_read_context(json, &context, &objection)) {
        buffer_clear(&sandbox->notes.context);
        buffer_add(&sandbox->notes.context, buffer_view(&context));
        registry_touch(&call->supervisor->registry, sandbox);
        call_succeed(call, 204, NULL);
        /* Records that carry a stale context would do more harm than losing it at a restart. */
        if (!registry_save_notes(call->supervisor, sandbox, &objection.error))
            report("%s", objection.error.text);
    } else {
        call_object(call, 400, REASON_NONE, &objection);
    }
    buffer_free(&context);
    json_decref(json);
}

void api_rotate_ca(struct call *call)
{
    if (!api_has_subject(call) || !is_not_of_fleet(call))
        return;
    struct error error;
    struct ca *ca = store_replace_ca(call->supervisor->config->state_dir,
                                     call->target.sandbox_id.data, time(NULL), &error);
    if (!ca) {
        refuse_unsaved(call, &error);
        return;
    }
    ca_free(call->subject->ca);
    call->subject->ca = ca;
    registry_touch(&call->supervisor->registry, call->subject);
    call_succeed(call, 200, NULL);
}

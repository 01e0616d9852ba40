/* Sandboxes as the API shows them. */
#include <stdlib.h>

#include "rules/definition.h"
#include "rules/json.h"
#include "supervisor/api.h"

static void set(json_t *view, const char *key, json_t *value)
{
    json_object_set_new(view, key, value ? value : json_null());
}

static json_t *text_or_null(const char *text)
{
    return text ? json_from_text(slice_of(text)) : NULL;
}

static json_t *defined(const struct standing *standing, const char *key)
{
    return json_incref(json_object_get(standing->definition, key));
}

static void view_seat(const struct standing *standing, json_t *view)
{
    static const struct mac no_mac;
    const struct sandbox_spec *spec = &standing->spec;
    json_t *labels = json_object();
    for (size_t i = 0; i < spec->label_count; i++)
        set(labels, spec->labels[i].name.data, json_from_text(spec->labels[i].value));
    set(view, "port", text_or_null(spec->port));
    set(view, "vlan", spec->vlan ? json_integer(spec->vlan) : NULL);
    set(view, "shared_port", json_boolean(spec->shares_port));
    set(view, "mac",
        memcmp(&spec->mac, &no_mac, sizeof no_mac) ? json_string(mac_text(&spec->mac).text) : NULL);
    set(view, "address", spec->has_address ? json_string(address_text(&spec->address).text) : NULL);
    set(view, "inbound", openings_json(spec->inbound));
    set(view, "labels", labels);

    /* It has none of these, but an update must be able to start from what was asked for. */
    static const char *const keys[] = {"port",    "vlan",    "shared_port", "mac",
                                       "address", "inbound", "labels"};
    for (size_t i = 0; standing_is_suspended(standing) && i < COUNT_OF(keys); i++) {
        json_t *value = json_object_get(standing->definition, keys[i]);
        if (value && !json_is_null(value))
            json_object_set(view, keys[i], value);
    }
}

static json_t *view_time(uint64_t time_ms)
{
    struct buffer text = {0};
    record_write_time(&text, time_ms);
    json_t *json = json_string(buffer_string(&text));
    buffer_free(&text);
    return json;
}

static json_t *view_brief(const struct supervisor *supervisor, const struct sandbox *sandbox)
{
    const struct standing *standing = sandbox->standing;
    const struct policy *policy = standing->policy;
    const struct usage *usage = registry_usage(&supervisor->registry, sandbox);
    bool is_narrowed = standing->narrowed_to && !standing_is_suspended(standing);

    json_t *view = json_pack("{s:s, s:s}", "id", standing->spec.id, "source",
                             sandbox->assignment    ? "fleet"
                             : standing->definition ? "api"
                                                    : "file");
    view_seat(standing, view);
    set(view, "attached", json_boolean(bridge_is_attached(supervisor->bridge, sandbox->mark)));
    set(view, "context", definition_write_context(buffer_view(&sandbox->notes.context)));
    set(view, "policy", json_string(policy->name.data));
    set(view, "policy_hash", json_string(policy->hash));
    set(view, "mode", json_string(mode_name(policy->mode)));
    set(view, "narrowed_from", is_narrowed ? json_string(standing->spec.policy->name.data) : NULL);
    set(view, "ttl", defined(standing, "ttl"));
    set(view, "expires", sandbox->expires_ms ? view_time(sandbox->expires_ms) : NULL);
    set(view, "problem",
        text_or_null(standing->problem ? standing->problem : sandbox->seat_problem));
    set(view, "usage",
        json_pack("{s:I, s:I, s:I}", "connections", (json_int_t)usage->connections, "bytes_up",
                  (json_int_t)usage->bytes_up, "memory",
                  (json_int_t)usage->holdings.of[RESOURCE_MEMORY]));
    return view;
}

static int compare(const void *left, const void *right, void *order)
{
    const struct standing *a = (*(const struct sandbox *const *)left)->standing;
    const struct standing *b = (*(const struct sandbox *const *)right)->standing;
    if (*(enum view_order *)order == VIEW_BY_ID || (a->definition && b->definition))
        return strcmp(a->spec.id, b->spec.id);
    return a->definition ? 1 : b->definition ? -1 : (int)a->spec.index - (int)b->spec.index;
}

json_t *api_view_all(const struct supervisor *supervisor, enum view_order order)
{
    struct arena arena = {0};
    const struct map *by_id = &supervisor->registry.by_id;
    void **sorted = ARENA_NEW(&arena, void *, by_id->count);
    size_t count = 0;
    map_each(entry, by_id)
        sorted[count++] = entry->value;
    qsort_r(sorted, count, sizeof *sorted, compare, &order);

    json_t *views = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append_new(views, view_brief(supervisor, sorted[i]));
    arena_free(&arena);
    return views;
}

void api_list_sandboxes(struct call *call)
{
    call_succeed(call, 200,
                 json_pack("{s:o}", "sandboxes", api_view_all(call->supervisor, VIEW_BY_ID)));
}

bool api_has_subject(struct call *call)
{
    return call->subject || call_refuse(call, 404, REASON_NONE, "there is no such sandbox");
}

static void show(struct call *call, unsigned status)
{
    const struct sandbox *sandbox = call->subject;
    const struct policy *policy = sandbox->standing->policy;
    json_t *view = view_brief(call->supervisor, sandbox);
    if (slice_equal(policy->name, S(INLINE_POLICY)))
        set(view, "policy", defined(sandbox->standing, "policy"));
    json_object_update_new(view, saved_describe_trust(sandbox->standing, sandbox->ca));
    call_add_field(call, S("ETag"), arena_printf(&call->arena, "\"%s\"", policy->hash));
    call_succeed(call, status, view);
}

void api_get_sandbox(struct call *call)
{
    if (api_has_subject(call))
        show(call, 200);
}

void api_show_outcome(struct call *call)
{
    if (call->subject->seat_problem)
        call_refuse(call, 500, REASON_NONE,
                    "the change is saved, but the sandbox passes nothing: %s",
                    call->subject->seat_problem);
    else
        show(call, call->status);
}

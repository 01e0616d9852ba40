#include "supervisor/api.h"

static const struct route_entry routes[] = {
    {"GET", "/v1/status", NULL, NULL, api_get_status},
    {"GET", "/metrics", NULL, NULL, api_get_metrics},
    {"GET", "/v1/events", "sandbox after follow", NULL, api_get_events},
    {"POST", "/v1/reload", "widen", "reload", api_reload, api_check_seats, .reads_file = true},
    {"POST", "/v1/secrets/{name}/revoke", "", "secret_revoke", api_revoke_secret},
    {"GET", "/v1/sandboxes", "", NULL, api_list_sandboxes},
    {"GET", "/v1/sandboxes/{id}", "", NULL, api_get_sandbox},
    {"PUT", "/v1/sandboxes/{id}", "widen", "sandbox_update", api_put_sandbox, api_show_outcome},
    {"DELETE", "/v1/sandboxes/{id}", "", "sandbox_delete", api_delete_sandbox},
    {"PUT", "/v1/sandboxes/{id}/context", "", "context", api_put_context},
    {"POST", "/v1/sandboxes/{id}/ca", "", "ca_rotate", api_rotate_ca, api_show_outcome},
    {"DELETE", "/v1/sandboxes/{id}/narrowing", "widen", "narrowing_lift", api_lift_narrowing,
     api_show_outcome},
};

static bool match_path(const struct route_entry *route, struct slice path, struct target *target)
{
    *target = (struct target){.route = route, .follows = true};
    if (slice_ends_with(path, S("/")))
        return false;
    for (struct slice pattern = slice_of(route->path); pattern.len || path.len;) {
        struct slice wanted = slice_split(&pattern, '/');
        struct slice segment = slice_split(&path, '/');
        if (slice_equal(wanted, S("{id}")) && segment.len)
            target->sandbox_id = segment;
        else if (slice_equal(wanted, S("{name}")) && segment.len)
            target->secret_name = segment;
        else if (!slice_equal(wanted, segment))
            return false;
    }
    return true;
}

static bool read_flag(struct slice value, bool *flag)
{
    *flag = slice_equal(value, S("true"));
    return *flag || slice_equal(value, S("false"));
}

/* What the value should have been, or NULL. */
static const char *read_parameter(struct target *target, struct slice key, struct slice value)
{
    if (slice_equal(key, S("after"))) {
        target->has_after = true;
        return slice_to_number(value, INT64_MAX, &target->after) ? NULL : "a record's seq";
    }
    if (slice_equal(key, S("sandbox"))) {
        target->only_sandbox = value;
        return sandbox_id_is_valid(value) ? NULL : "a sandbox's id";
    }
    bool *flag = slice_equal(key, S("widen")) ? &target->widens : &target->follows;
    return read_flag(value, flag) ? NULL : "true or false";
}

static bool read_query(struct call *call, struct slice query)
{
    const char *keys = call->target.route->query_keys;
    const char *seen = "";
    while (keys && query.len) {
        struct slice value = slice_skip(query_next(&query), 1);
        if (value.len == 0)
            continue;
        struct slice key = arena_copy(&call->arena, slice_first(slice_split(&value, '='), 64));
        struct objection objection = {0};
        const char *expected = NULL;
        if (!slice_is_among(key, keys))
            objection_set(&objection, key.data, "this route's query takes %s",
                          *keys ? keys : "nothing");
        else if (slice_is_among(key, seen))
            objection_set(&objection, key.data, "it is given twice");
        else if ((expected = read_parameter(&call->target, key, value)))
            objection_set(&objection, key.data, "it takes %s", expected);
        if (*objection.error.text)
            return call_object(call, 400, REASON_NONE, &objection);
        seen = arena_printf(&call->arena, "%s %s", key.data, seen);
    }
    return true;
}

bool routes_resolve(struct call *call)
{
    struct url url;
    const char *allowed = NULL;
    bool is_url = url_parse(&url, call->head.target);
    for (size_t i = 0; is_url && i < COUNT_OF(routes); i++) {
        struct target target;
        if (!match_path(&routes[i], url.path, &target))
            continue;
        if (slice_equal(call->head.method, slice_of(routes[i].method))) {
            target.sandbox_id = arena_copy(&call->arena, target.sandbox_id);
            target.secret_name = arena_copy(&call->arena, target.secret_name);
            call->target = target;
            return read_query(call, url.query);
        }
        allowed = allowed ? arena_printf(&call->arena, "%s, %s", allowed, routes[i].method)
                          : routes[i].method;
    }
    if (!allowed)
        return call_refuse(call, 404, REASON_NONE, "There is no such route.");
    call_add_field(call, S("Allow"), allowed);
    return call_refuse(call, 405, REASON_NONE, "This route does not take that method.");
}

#include "relay/rewrite.h"

#include "base/encode.h"
#include "rules/slots.h"

static bool is_credential_header(const struct binding *bindings, struct slice name)
{
    for (const struct binding *binding = bindings; binding; binding = binding->next)
        if (binding->kind == SLOT_HEADER && slot_name_matches(binding->slot, name))
            return true;
    return slot_is_credential_header(name);
}

static bool is_credential_parameter(const struct binding *bindings, struct slice parameter)
{
    for (const struct binding *binding = bindings; binding; binding = binding->next)
        if (binding->kind == SLOT_QUERY && query_key_is(parameter, binding->slot))
            return true;
    return slot_is_credential_parameter(parameter);
}

static bool drops_parameter(const struct verdict *verdict, struct slice parameter)
{
    return verdict->bindings && is_credential_parameter(verdict->bindings, parameter);
}

/* Only then are keys such as `Expires` a signature's, and not the API's own. */
static bool replaces_presigning(const struct verdict *verdict, struct slice query)
{
    while (verdict->binding && verdict->binding->kind == SLOT_SIGV4 && query.len)
        if (slot_marks_presigning(query_next(&query)))
            return true;
    return false;
}

static bool must_remove(struct slice name, const struct policy *policy,
                        const struct verdict *verdict)
{
    for (size_t i = 0; i < policy->strip.count; i++)
        if (slot_name_matches(policy->strip.items[i], name))
            return true;
    return slot_is_routing_header(name) ||
           (verdict->bindings && is_credential_header(verdict->bindings, name));
}

void rewrite_request_fields(struct fields *fields, const struct policy *policy,
                            const struct verdict *verdict)
{
    size_t kept = 0;
    for (size_t i = 0; i < fields->count; i++)
        if (!must_remove(fields->items[i].name, policy, verdict))
            fields->items[kept++] = fields->items[i];
    fields->count = kept;
}

/* Appends the query without the guest's credentials. All else keeps its bytes and its order. */
static void add_clean_query(struct buffer *out, struct slice query, const struct verdict *verdict)
{
    bool is_presigned = replaces_presigning(verdict, query);
    for (bool is_first = true; query.len;) {
        struct slice parameter = query_next(&query);
        if (drops_parameter(verdict, parameter) ||
            (is_presigned && slot_is_presigning_parameter(parameter)))
            continue;
        buffer_add_char(out, (char)(is_first ? '?' : parameter.data[0]));
        buffer_add(out, slice_skip(parameter, 1));
        is_first = false;
    }
}

static struct slice keep(struct buffer *text, struct arena *arena)
{
    struct slice kept = arena_copy(arena, buffer_view(text));
    buffer_wipe(text);
    return kept;
}

static struct slice rewrite_target(const struct request *request, const struct verdict *verdict,
                                   struct slice secret, struct arena *arena)
{
    const struct binding *binding = verdict->binding;
    bool adds_parameter = binding && binding->kind == SLOT_QUERY;
    if (!request->query.len && !adds_parameter)
        return request->path;

    struct buffer target = {.is_secret = adds_parameter};
    buffer_add(&target, request->path);
    add_clean_query(&target, request->query, verdict);
    if (adds_parameter) {
        if (buffer_len(&target) != request->path.len + 1) /* a bare "?" needs no separator */
            buffer_add_char(&target, buffer_len(&target) == request->path.len ? '?' : '&');
        buffer_add(&target, binding->slot);
        buffer_add_char(&target, '=');
        encode_percent(&target, secret);
    }
    return keep(&target, arena);
}

static struct slice header_value(const struct binding *binding, struct slice secret,
                                 struct arena *arena)
{
    struct buffer value = SECRET_BUFFER;
    if (binding->kind == SLOT_BASIC) {
        encode_basic_login(&value, binding->prefix, secret);
    } else {
        buffer_add(&value, binding->prefix);
        buffer_add(&value, secret);
    }
    return keep(&value, arena);
}

struct head rewrite_request(const struct head *head, const struct request *request,
                            const struct policy *policy, const struct verdict *verdict,
                            struct slice secret, struct arena *arena)
{
    struct head out = *head;
    out.fields.capacity = head->fields.count + 2; /* a credential, and a coding */
    out.fields.items = ARENA_NEW(arena, struct field, out.fields.capacity);
    for (size_t i = 0; i < head->fields.count; i++)
        out.fields.items[i] = head->fields.items[i];
    rewrite_request_fields(&out.fields, policy, verdict);

    const struct binding *binding = verdict->binding;
    if (binding && (binding->kind == SLOT_HEADER || binding->kind == SLOT_BASIC))
        fields_add(&out.fields, arena,
                   (struct field){binding->slot, header_value(binding, secret, arena),
                                  .is_sensitive = true});
    out.target = rewrite_target(request, verdict, secret, arena);
    return out;
}

bool rewrite_removes_more(const struct head *head, const struct request *request,
                          struct ruling before, struct ruling now)
{
    for (size_t i = 0; i < head->fields.count; i++)
        if (must_remove(head->fields.items[i].name, now.policy, now.verdict) &&
            !must_remove(head->fields.items[i].name, before.policy, before.verdict))
            return true;
    for (struct slice query = request->query; query.len;) {
        struct slice parameter = query_next(&query);
        if (drops_parameter(now.verdict, parameter) && !drops_parameter(before.verdict, parameter))
            return true;
    }
    return false;
}

void rewrite_reply_fields(struct fields *fields)
{
    /* It would send the guest to HTTP/3 or to another host, where it would only time out. */
    fields_remove(fields, S("alt-svc"));
}

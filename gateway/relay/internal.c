#include "relay/internal.h"

#include "base/encode.h"
#include "ca/trust.h"
#include "relay/worker.h"

static void write_index(const struct sandbox *sandbox, struct buffer *out)
{
    (void)sandbox;
    buffer_add(out, S("This sandbox reaches the network through Postern, an egress gateway.\n\n"
                      "/policy      what it may reach, as JSON\n"
                      "/ca.pem      the certificate authority that it must trust\n"
                      "/env         the environment variables that its tools need\n"
                      "/install.sh  installs both; run it as root\n"));
}

static void write_ca(const struct sandbox *sandbox, struct buffer *out)
{
    buffer_add(out, sandbox->ca_pem);
}

static void write_trust(const struct sandbox *sandbox, struct buffer *out,
                        void (*write)(const struct trust *trust, struct buffer *out))
{
    struct buffer variables = {0};
    for (const struct variable *v = sandbox->policy->variables; v; v = v->next)
        buffer_add(&variables, slice_make(&(struct trust_variable){v->name, v->value},
                                          sizeof(struct trust_variable)));
    write(&(struct trust){sandbox->ca_pem, (void *)variables.data,
                          buffer_len(&variables) / sizeof(struct trust_variable)},
          out);
    buffer_free(&variables);
}

static void write_env(const struct sandbox *sandbox, struct buffer *out)
{
    write_trust(sandbox, out, trust_write_env);
}

static void write_script(const struct sandbox *sandbox, struct buffer *out)
{
    write_trust(sandbox, out, trust_write_script);
}

static void write_item(struct buffer *out, const char *key, size_t index, size_t count,
                       struct slice text)
{
    if (index == 0)
        buffer_printf(out, ",\"%s\":[", key);
    encode_json_utf8(out, text);
    buffer_add_char(out, index + 1 < count ? ',' : ']');
}

/* Leaves the object open. */
static void open_grant(struct buffer *out, const struct host_pattern *host,
                       const struct scope *scope)
{
    buffer_add(out, slice_ends_with(buffer_view(out), S("[")) ? S("\n  ") : S(",\n  "));
    buffer_add(out, S("{\"host\":\""));
    host_pattern_write(host, out);
    buffer_add_char(out, '"');
    for (size_t i = 0; i < scope->methods.count; i++)
        write_item(out, "methods", i, scope->methods.count, scope->methods.items[i]);
    for (size_t i = 0; i < scope->path_count; i++)
        write_item(out, "paths", i, scope->path_count, scope->paths[i].text);
}

static void write_rules(const struct policy *policy, bool denies, struct buffer *out)
{
    for (const struct rule *rule = policy->rules; rule < policy->rules + policy->rule_count;
         rule++) {
        if (rule->is_deny != denies)
            continue;
        open_grant(out, &rule->host, &rule->scope);
        if (rule->allows_websocket != !rule->scope.methods.count)
            buffer_printf(out, ",\"websocket\":%s", rule->allows_websocket ? "true" : "false");
        if (rule->narrow_to.len && !slice_equal(rule->narrow_to, policy->name))
            buffer_add(out, S(",\"narrows\":true"));
        buffer_add_char(out, '}');
    }
}

/* What the guest could find out by trying. Secrets' names and internal networks are not among it.
 */
static void write_policy(const struct sandbox *sandbox, struct buffer *out)
{
    const struct policy *policy = sandbox->policy;
    buffer_printf(out,
                  "{\"version\":\"" POSTERN_VERSION
                  "\",\"hash\":\"%s\",\"explain_denials\":%s,\n\"allow\":[",
                  policy->hash, policy->explains_denials ? "true" : "false");
    write_rules(policy, false, out);
    buffer_add(out, S("],\n\"deny\":["));
    write_rules(policy, true, out);
    buffer_add(out, S("],\n\"credentials\":["));
    for (size_t i = 0; i < policy->binding_count; i++) {
        open_grant(out, &policy->bindings[i].host, &policy->bindings[i].scope);
        buffer_add_char(out, '}');
    }
    buffer_add(out, S("]}\n"));
}

static const struct page {
    const char *path, *content_type;
    void (*write)(const struct sandbox *sandbox, struct buffer *out);
} pages[] = {
    {"/", "text/plain", write_index},
    {"/ca.pem", "application/x-pem-file", write_ca},
    {"/env", "text/plain; charset=utf-8", write_env},
    {"/install.sh", "text/x-shellscript; charset=utf-8", write_script},
    {"/policy", "application/json", write_policy},
};

struct reply internal_answer(void *context, const struct head *request, struct arena *arena)
{
    struct slice path = slice_first(request->target, slice_find(request->target, "?"));
    for (const struct page *page = pages; page < pages + COUNT_OF(pages); page++) {
        if (!slice_equal(path, slice_of(page->path)))
            continue;
        if (!slice_equal(request->method, S("GET")) && !slice_equal(request->method, S("HEAD")))
            return reply_problem(arena, 405, NULL,
                                 "These pages can only be read, with GET or HEAD.");

        struct buffer text = {0};
        page->write(context, &text);
        struct slice body = arena_copy(arena, buffer_view(&text));
        buffer_free(&text);
        return reply_make(arena, 200, slice_of(page->content_type), body);
    }
    return reply_problem(arena, 404, NULL,
                         "There is no such page. http://" INTERNAL_HOST "/ lists them.");
}

/* From a compiled policy back to configuration text. The policy's hash is taken over this text, so
 * a policy that does not use a newer key must keep its spelling. */
#include <inttypes.h>

#include "rules/policy.h"

void policy_write_string(struct buffer *out, struct slice text)
{
    buffer_add_char(out, '"');
    for (size_t i = 0; i < text.len; i++) {
        if (text.data[i] == '"' || text.data[i] == '\\')
            buffer_add_char(out, '\\');
        buffer_add_char(out, text.data[i]);
    }
    buffer_add_char(out, '"');
}

static void write_setting(struct buffer *out, const char *key, struct slice value)
{
    buffer_printf(out, " %s = ", key);
    policy_write_string(out, value);
    buffer_add_char(out, ';');
}

/* Writes one item of the list `key`, opening and closing the list around its ends. */
static void write_item(struct buffer *out, const char *key, size_t index, size_t count,
                       struct slice value)
{
    if (index == 0)
        buffer_printf(out, " %s = [ ", key);
    policy_write_string(out, value);
    buffer_add(out, index + 1 < count ? S(", ") : S(" ];"));
}

static void write_words(struct buffer *out, const char *key, struct words words)
{
    for (size_t i = 0; i < words.count; i++)
        write_item(out, key, i, words.count, words.items[i]);
}

void host_pattern_write(const struct host_pattern *host, struct buffer *out)
{
    static const char *const wildcards[] = {
        [WILDCARD_NONE] = "", [WILDCARD_ONE] = "*.", [WILDCARD_MANY] = "**."};

    if (host->scheme)
        buffer_printf(out, "%s://", scheme_name(host->scheme).data);
    buffer_printf(out, "%s%s", wildcards[host->wildcard], host->name.data);
    if (host->port)
        buffer_printf(out, ":%u", host->port);
}

static void open_group(struct buffer *out, const struct host_pattern *host,
                       const struct scope *scope)
{
    buffer_add(out, S("{ host = \""));
    host_pattern_write(host, out);
    buffer_add(out, S("\";"));
    write_words(out, "methods", scope->methods);
    for (size_t i = 0; i < scope->path_count; i++)
        write_item(out, "paths", i, scope->path_count, scope->paths[i].text);
}

void rule_write(const struct rule *rule, struct buffer *out)
{
    open_group(out, &rule->host, &rule->scope);
    for (size_t i = 0; i < rule->networks.count; i++)
        write_item(out, "networks", i, rule->networks.count,
                   slice_of(network_text(&rule->networks.items[i]).text));
    if (rule->allows_websocket != !rule->scope.methods.count)
        buffer_printf(out, " websocket = %s;", rule->allows_websocket ? "true" : "false");
    if (rule->keeps_guest_credentials)
        buffer_add(out, S(" guest_credentials = true;"));
    if (rule->narrow_to.len)
        write_setting(out, "narrow_to", rule->narrow_to);
    buffer_add(out, S(" }"));
}

static void write_rules(struct buffer *out, const struct policy *policy, bool denies)
{
    buffer_add(out, denies ? S("deny = (\n") : S("allow = (\n"));
    for (size_t i = 0; i < policy->rule_count; i++) {
        if (policy->rules[i].is_deny == denies) {
            rule_write(&policy->rules[i], out);
            buffer_add(out, S(",\n"));
        }
    }
    buffer_add(out, S(");\n"));
}

void grant_write(const struct grant *grant, struct buffer *out)
{
    write_words(out, "repositories", grant->repositories);
    for (size_t i = 0; i < grant->permission_count; i++) {
        const struct permission *permission = &grant->permissions[i];
        buffer_add(out, i == 0 ? S(" permissions = {") : S(""));
        write_setting(out, permission->name.data, slice_of(level_name(permission->level)));
        buffer_add(out, i + 1 == grant->permission_count ? S(" };") : S(""));
    }
}

static void write_if_set(struct buffer *out, const char *key, struct slice value)
{
    if (value.len)
        write_setting(out, key, value);
}

static void write_binding(struct buffer *out, const struct binding *binding)
{
    open_group(out, &binding->host, &binding->scope);
    write_if_set(out, "secret", binding->secret);
    write_if_set(out, "certificate", binding->certificate);
    switch (binding->kind) {
    case SLOT_HEADER:
        write_setting(out, "header", binding->slot);
        write_setting(out, "prefix", binding->prefix);
        break;
    case SLOT_BASIC:
        write_setting(out, "basic", binding->prefix);
        break;
    case SLOT_QUERY:
        write_setting(out, "query", binding->slot);
        break;
    case SLOT_SIGV4:
        buffer_add(out, S(" sigv4 = {"));
        write_if_set(out, "service", binding->service);
        write_if_set(out, "region", binding->region);
        buffer_add(out, S(" };"));
        break;
    case SLOT_NONE:
        break;
    }
    grant_write(&binding->grant, out);
    if (binding->secret.len && !binding->masks)
        buffer_add(out, S(" mask = false;"));
    buffer_add(out, S(" },\n"));
}

static void write_limits(struct buffer *out, const struct limits *limits)
{
    if (!limits->connections && !limits->requests_per_second && !limits->bytes_up)
        return;
    buffer_add(out, S(" limits = {"));
    if (limits->connections)
        buffer_printf(out, " connections = %" PRIu64 ";", limits->connections);
    if (limits->requests_per_second)
        buffer_printf(out, " requests_per_second = %" PRIu64 ";", limits->requests_per_second);
    if (limits->bytes_up)
        buffer_printf(out, " bytes_up = \"%" PRIu64 "B\";", limits->bytes_up);
    buffer_add(out, S(" };"));
}

void policy_write(const struct policy *policy, struct buffer *out)
{
    write_rules(out, policy, false);
    write_rules(out, policy, true);

    buffer_add(out, S("credentials = (\n"));
    for (size_t i = 0; i < policy->binding_count; i++)
        write_binding(out, &policy->bindings[i]);
    buffer_add(out, S(");\nenv = {"));
    for (const struct variable *variable = policy->variables; variable; variable = variable->next)
        write_setting(out, variable->name.data, variable->value);
    buffer_add(out, S(" };"));
    write_words(out, "strip", policy->strip);
    if (policy->explains_denials)
        buffer_add(out, S(" explain_denials = true;"));
    if (policy->mode != MODE_ENFORCE)
        write_setting(out, "mode", slice_of(mode_name(policy->mode)));
    write_limits(out, &policy->limits);
    buffer_add_char(out, '\n');
}

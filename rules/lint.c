#include "rules/judge.h"
#include "rules/lint_parts.h"

static bool reaches_sensitive_space(const struct network *network)
{
    static const struct address landmarks[] = {
        {{[10] = 0xff, 0xff, 127, 0, 0, 1}},
        {{[10] = 0xff, 0xff, 169, 254, 0, 1}},
        {{[15] = 1}},
        {{0xfd, 0x00, 0x0e, 0xc2}},
    };
    for (size_t i = 0; i < COUNT_OF(landmarks); i++)
        if (network_contains(network, &landmarks[i]))
            return true;
    return address_classify(&network->first) == ADDRESS_SENSITIVE;
}

static void lint_allow(struct lint *lint, const struct policy *policy, const struct rule *rule)
{
    const struct host_pattern *host = &rule->host;
    const char *name = host->name.data;
    struct destination to = {host->scheme, host->name, host->port};

    if (host->wildcard)
        lint_wildcard(lint, rule);
    else if (!rule->preset && judge_destination(policy, &to).fault.reason)
        WARN(lint, rule->line, "%s is allowed, but a deny rule covers all of it", name);
    if (host->scheme == SCHEME_TCP)
        WARN(lint, rule->line,
             "traffic to %s:%u is not inspected: the guest can say anything there, and reach "
             "whatever else that address serves",
             name, host->port);
    else if (host->scheme == SCHEME_HTTP)
        WARN(lint, rule->line, "plain HTTP to %s can be read and changed on its way", name);
    else if (!host->wildcard && !slice_has_any(host->name, "."))
        WARN(lint, rule->line, "no certificate can be verified for the one-label name %s", name);
    if (rule->keeps_guest_credentials)
        WARN(lint, rule->line, "guest_credentials lets the guest use any account of its own at %s",
             name);
    for (size_t i = 0; i < rule->networks.count; i++)
        if (reaches_sensitive_space(&rule->networks.items[i]))
            WARN(lint, rule->line,
                 "%s lets %s resolve to loopback, link-local or metadata addresses",
                 network_text(&rule->networks.items[i]).text, name);
}

/* A deny with a misspelt method would deny nothing. */
static void lint_methods(struct lint *lint, const struct rule *rule)
{
    static const char known[] = " GET HEAD POST PUT PATCH DELETE OPTIONS QUERY CONNECT TRACE COPY "
                                "MOVE LOCK UNLOCK MKCOL PROPFIND PROPPATCH REPORT SEARCH PURGE ";
    for (size_t i = 0; i < rule->scope.methods.count; i++) {
        const char *method = rule->scope.methods.items[i].data;
        if (!strstr(known, arena_printf(&lint->arena, " %s ", method)))
            WARN(lint, rule->line, "%s is not a common HTTP method; is it misspelt?", method);
    }
}

static void lint_mode(struct lint *lint, const struct config *config, const struct policy *policy)
{
    const char *name = policy->name.data;
    if (policy->mode == MODE_LEARN)
        WARN(lint, policy->mode_line,
             "the policy %s is in learn mode: its guests can reach, and send data to, any public "
             "host that it does not name%s",
             name,
             config->upstream.networks.count ? ", and any name that resolves into upstream.networks"
                                             : "");
    if (policy->mode == MODE_OBSERVE)
        WARN(lint, policy->mode_line,
             "the policy %s is in observe mode: TLS to any host%s is relayed unopened, so no "
             "credential is added, the guest's own get through, and methods and paths are not "
             "judged, in denies either",
             name, config->upstream.networks.count ? ", those in upstream.networks too," : "");
}

static void lint_binding(struct lint *lint, const struct binding *binding)
{
    if (binding->kind == SLOT_QUERY)
        WARN(lint, binding->line,
             "origins repeat the query in redirects and errors, in forms that masking may miss, "
             "which shows the guest the secret %s; use a header if the vendor takes one",
             binding->secret.data);
    if (binding->secret.len && !binding->masks)
        WARN(lint, binding->line,
             "with mask = false, an origin that repeats %s shows it to the guest",
             binding->secret.data);
}

static void lint_policy(struct lint *lint, const struct config *config, const struct policy *policy)
{
    lint_mode(lint, config, policy);
    for (size_t r = 0; r < policy->rule_count; r++) {
        lint_methods(lint, &policy->rules[r]);
        if (!policy->rules[r].is_deny)
            lint_allow(lint, policy, &policy->rules[r]);
    }
    lint_undone_limits(lint, policy);
    for (size_t b = 0; b < policy->binding_count; b++)
        lint_binding(lint, &policy->bindings[b]);
}

void lint_warn(struct lint *lint, unsigned line, const char *warning)
{
    /* The rules of one preset share a line, and would repeat each other. */
    struct slice key = slice_of(arena_printf(&lint->arena, "%u %s", line, warning));
    if (!map_get(&lint->given, key))
        lint->warn(lint->context, line, warning);
    map_put(&lint->given, key, lint);
}

void lint_config(const struct config *config, lint_callback *warn, void *context)
{
    struct lint lint = {.warn = warn, .context = context, .suffixes = psl_latest(NULL)};

    for (size_t i = 0; i < config->upstream.networks.count; i++)
        if (address_classify(&config->upstream.networks.items[i].first) == ADDRESS_SENSITIVE)
            WARN(&lint, 0,
                 "%s in upstream.networks has no effect; only a rule's networks can grant it",
                 network_text(&config->upstream.networks.items[i]).text);

    for (size_t s = 0; s < config->secret_count; s++) {
        const struct secret_spec *secret = &config->secrets[s];
        /* One that lists hosts is there for inline policies. */
        bool is_used = secret->host_count || config->upstream.proxy.secret == secret;
        for (size_t p = 0; p < config->policy_count; p++)
            is_used |= policy_uses_secret(config->policies[p], secret->name);
        if (!is_used)
            WARN(&lint, secret->line, "no credential uses the secret %s", secret->name);
    }

    for (size_t p = 0; p < config->policy_count; p++)
        lint_policy(&lint, config, config->policies[p]);
    psl_free(lint.suffixes);
    map_free(&lint.given, NULL);
    arena_free(&lint.arena);
}

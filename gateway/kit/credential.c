/* The capability credential: each of an API key's `inject` entries becomes a binding. */
#include "kit/import.h"
#include "rules/judge.h"

enum {
    SERVICE_MAX = 60
};

struct credential {
    struct slice service;
    const char *secret;
    struct slice variable; /* or empty */
};

/* One entry of `inject`, in one phase. */
struct injection {
    const struct credential *credential;
    struct phase *phase;
    const struct node *node;
    struct slice domain;
    struct buffer keys; /* of its bindings, after the host */
};

static void leave_out(struct import *import, const struct injection *injection, const char *why)
{
    kit_warn(import, injection->node, "%s: the credential %s for \"%.*s\" is left out: %s",
             injection->phase->name, injection->credential->service.data, SHOWN(injection->domain),
             why);
}

static void add_key(struct injection *injection, const char *key, struct slice value)
{
    buffer_printf(&injection->keys, " %s = ", key);
    policy_write_string(&injection->keys, value);
    buffer_add_char(&injection->keys, ';');
}

static bool is_printable(struct slice text)
{
    for (size_t i = 0; i < text.len; i++)
        if (ascii_is_control(text.data[i]) || (unsigned char)text.data[i] >= 0x80)
            return false;
    return true;
}

static const char *add_header(struct injection *injection, struct slice header, struct slice format)
{
    struct slice prefix = slice_first(format, slice_find(format, "%"));
    if (format.len && !slice_equal(slice_skip(format, prefix.len), S("%s")))
        return "Postern can put text only before the value, so the format must end in its one %s";
    if (!slice_equal_nocase(header, S("Authorization")) || !slice_equal(prefix, S("Bearer "))) {
        add_key(injection, "header", header);
        if (prefix.len)
            add_key(injection, "prefix", prefix);
    }
    return NULL;
}

/* Writes where the value goes. Returns why that cannot be expressed, or NULL. */
static const char *read_slot(struct import *import, struct injection *injection)
{
    const struct node *node = injection->node;
    struct slice header = kit_text(import, kit_field(import, node, "header", NODE_TEXT));
    struct slice format = kit_text(import, kit_field(import, node, "format", NODE_TEXT));
    struct slice scheme = kit_text(import, kit_field(import, node, "scheme", NODE_TEXT));
    struct slice user = kit_text(import, kit_field(import, node, "username", NODE_TEXT));
    if (!scheme.len)
        return header.len && !user.len ? add_header(injection, header, format)
                                       : "it needs a header, or a scheme";
    if (format.len || (header.len && !slice_equal_nocase(header, S("Authorization"))))
        return "it has a scheme beside a header or a format";
    if (slice_equal_nocase(scheme, S("basic")) && user.len)
        add_key(injection, "basic", user);
    else if (!slice_equal_nocase(scheme, S("bearer")))
        return "Postern knows the schemes bearer, and basic with a username";
    return NULL;
}

static const char *read_keys(struct import *import, struct injection *injection)
{
    add_key(injection, "secret", slice_of(injection->credential->secret));
    const char *problem = read_slot(import, injection);
    if (problem)
        return problem;
    if (injection->credential->variable.len)
        add_key(injection, "env", injection->credential->variable);
    if (!is_printable(buffer_view(&injection->keys)))
        return "it has a character outside printable ASCII";
    if (strstr(buffer_string(&injection->keys), "${{"))
        return "it needs an argument or a variable that has no default";

    const char *body = arena_printf(
        &import->arena, "allow = \"a.example\"; credentials = { host = \"a.example\";%s };",
        buffer_string(&injection->keys));
    policy_free(kit_compile(import, slice_of(body), &problem));
    return problem;
}

static const char *host_text(struct import *import, const struct destination *to)
{
    return to->port == 443 ? to->host.data
                           : arena_printf(&import->arena, "%s:%u", to->host.data, to->port);
}

/* False if the host has a credential already. */
static bool add_binding(struct import *import, struct injection *injection,
                        const struct destination *to)
{
    struct phase *phase = injection->phase;
    const char *host = host_text(import, to);
    const struct node *owner = map_get(&phase->bound_hosts, slice_of(host));
    if (owner) {
        if (owner != injection->node)
            leave_out(import, injection, "that host has a credential already");
        return false;
    }
    map_put(&phase->bound_hosts, slice_of(host), (void *)injection->node);
    if (kit_spend(import, injection->node, buffer_len(&injection->keys)))
        buffer_printf(&phase->credentials, "      { host = \"%s\";%s },\n", host,
                      buffer_string(&injection->keys));

    const struct credential *credential = injection->credential;
    if (!map_get(&import->secret_names, slice_of(credential->secret)))
        buffer_printf(&import->secrets, "  %s = { file = \"secrets/%s.key\"; };\n",
                      credential->secret, credential->service.data);
    map_put(&import->secret_names, slice_of(credential->secret), import);
    return true;
}

/* A domain with no port stands for every port that the phase allows it on. */
static void bind_allowed_ports(struct import *import, struct injection *injection,
                               const struct authority *domain)
{
    struct phase *phase = injection->phase;
    struct destination to = {SCHEME_HTTPS, hostname_slice(&domain->host), 0};
    struct map tried = {0};
    bool is_allowed = false;
    for (size_t i = 0; i < phase->rules->rule_count; i++) {
        const struct rule *rule = &phase->rules->rules[i];
        to.port = rule->host.port;
        if (rule->is_deny || (domain->port && domain->port != to.port) ||
            !host_pattern_covers(&rule->host, &to) || map_get(&tried, MAP_KEY(to.port)))
            continue;
        map_put(&tried, MAP_KEY(to.port), phase);
        if (!judge_destination(phase->rules, &to).fault.reason) {
            is_allowed = true;
            add_binding(import, injection, &to);
        }
    }
    map_free(&tried, NULL);
    if (is_allowed)
        return;

    /* "*" was left out, but this one host of it is plainly needed. */
    to.port = authority_port(domain, SCHEME_HTTPS);
    if (!phase->allows_all_hosts || hostname_is_numeric(&domain->host) ||
        destination_is_internal(&to) ||
        judge_destination(phase->rules, &to).fault.reason != REASON_HOST_NOT_ALLOWED)
        leave_out(import, injection, "the policy does not allow HTTPS to that host");
    else if (add_binding(import, injection, &to))
        buffer_printf(&phase->allow, "      \"%s\",\n", host_text(import, &to));
}

static void read_injection(struct import *import, struct injection injection)
{
    kit_check_keys(import, injection.node, "domain header format scheme username");
    injection.domain = kit_text(import, kit_require(import, injection.node, "domain", NODE_TEXT));
    if (!kit_spend(import, injection.node,
                   injection.node->weight + injection.credential->variable.len +
                       injection.phase->rules->rule_count))
        return;

    struct authority domain;
    const char *problem = read_keys(import, &injection);
    if (!authority_parse(&domain, injection.domain))
        leave_out(import, &injection, "Postern binds a credential to one exact host");
    else if (!kit_allows(import, injection.phase, hostname_slice(&domain.host)))
        kit_fail(import, injection.node, "the inject domain %s is not allowed in the %s phase",
                 domain.host.text, injection.phase->name);
    else if (problem)
        leave_out(import, &injection, problem);
    else
        bind_allowed_ports(import, &injection, &domain);
    buffer_free(&injection.keys);
}

/* The name is a secret's and a file's, so it can say nothing of where that is. */
static bool is_service(struct slice name)
{
    for (size_t i = 0; i < name.len; i++)
        if (ascii_lower(name.data[i]) != name.data[i])
            return false;
    return name.len > 0 && name.len <= SERVICE_MAX && slice_is_word(name, "-_") &&
           slice_is_word(slice_first(name, 1), "");
}

static void read_phase(struct import *import, const struct credential *credential,
                       const struct node *node, const struct node *inject)
{
    struct slice name = kit_text(import, node);
    struct phase *phase = NULL;
    for (size_t i = 0; i < PHASE_COUNT; i++)
        if (slice_equal(name, slice_of(import->phases[i].name)))
            phase = &import->phases[i];
    if (!phase) {
        kit_fail(import, node, "a phase is install or runtime, not \"%.*s\"", SHOWN(name));
        return;
    }

    if (map_get(&phase->services, slice_of(credential->secret)))
        kit_fail(import, node, "the service %s has two credentials in the %s phase",
                 credential->service.data, phase->name);
    map_put(&phase->services, slice_of(credential->secret), phase);
    for (size_t i = 0; inject && i < inject->count && !import->failed; i++)
        read_injection(import, (struct injection){credential, phase, .node = inject->items[i]});
}

static void warn_of_the_rest(struct import *import, const struct node *config, const char *service,
                             const struct node *inject)
{
    const struct node *key = kit_field(import, config, "apiKey", NODE_MAP);
    const struct node *oauth = kit_field(import, config, "oauth", NODE_MAP);
    if (!key && !oauth)
        kit_fail(import, config, "a credential needs \"apiKey\" or \"oauth\"");
    if (oauth)
        kit_warn(
            import, oauth,
            "the oauth block of %s is left out: Postern does not stand in for a token endpoint",
            service);
    if (key && (!inject || inject->count == 0))
        kit_warn(import, key,
                 "the API key of %s is left out: it is injected nowhere, and Postern never gives a "
                 "guest the value",
                 service);
}

void kit_read_credential(struct import *import, const struct node *config, unsigned version)
{
    kit_check_keys(import, config,
                   version == 1 ? "service phase apiKey oauth"
                                : "service phase apiKey oauth onMissing");
    const struct node *service = kit_require(import, config, "service", NODE_TEXT);
    const struct node *key = kit_field(import, config, "apiKey", NODE_MAP);
    kit_check_keys(import, key, "name proxyManaged inject");
    const struct node *inject = kit_field(import, key, "inject", NODE_LIST);

    struct credential credential = {.service = kit_text(import, service)};
    credential.variable = kit_text(import, kit_field(import, key, "name", NODE_TEXT));
    if (strstr(credential.service.data, "${{")) {
        kit_warn(import, service, "this credential is left out: its service has no default");
        return;
    }
    if (!is_service(credential.service)) {
        kit_fail(import, service,
                 "a service is a name of up to %d lower-case letters, digits and -", SERVICE_MAX);
        return;
    }
    credential.secret = arena_printf(&import->arena, "%s%s",
                                     ascii_is_digit(credential.service.data[0]) ? "Kit-" : "",
                                     credential.service.data);
    warn_of_the_rest(import, config, credential.service.data, inject);

    const struct node *phases = node_member(config, "phase");
    if (!phases || (phases->kind == NODE_LIST && phases->count == 0))
        kit_fail(import, config, "\"phase\" is missing: install, runtime, or a list of them");
    else if (phases->kind != NODE_LIST)
        read_phase(import, &credential, phases, inject);
    else
        for (size_t i = 0; i < phases->count && !import->failed; i++)
            read_phase(import, &credential, phases->items[i], inject);
}

/* From a policy's settings to its compiled form. */
#include <stdio.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "rules/digest.h"
#include "rules/judge.h"
#include "rules/preset_parts.h"
#include "rules/slots.h"
#include "rules/syntax.h"

#define DEFAULT_PLACEHOLDER "postern-placeholder"

/* An empty list could mean "none" or "any", so it means neither. */
static setting nonempty_list(struct reader *reader, setting group, const char *key)
{
    setting list = setting_member(group, key);
    if (list && setting_item_count(list) == 0)
        reader_fail(reader, list, "\"%s\" cannot be empty; leave it out to mean any", key);
    return list;
}

static struct scope read_scope(struct reader *reader, setting group, bool is_deny)
{
    setting methods = nonempty_list(reader, group, "methods");
    struct scope scope = {.methods = setting_words(reader, methods)};
    for (size_t i = 0; i < scope.methods.count && !reader->failed; i++) {
        struct slice *method = &scope.methods.items[i];
        *method = arena_copy_upper(reader->arena, *method);
        const char *upper = method->data;
        if (!slice_is_word(*method, "-_") || !strcmp(upper, "ANY") || !strcmp(upper, "ALL"))
            reader_fail(reader, methods,
                        "\"%s\" is not a method; list each, or leave \"methods\" out to mean any",
                        upper);
        if (!is_deny && (!strcmp(upper, "CONNECT") || !strcmp(upper, "TRACE")))
            reader_fail(reader, methods, "%s is always refused, and cannot be allowed", upper);
    }

    setting paths = nonempty_list(reader, group, "paths");
    scope.path_count = setting_item_count(paths);
    scope.paths = ARENA_NEW(reader->arena, struct path_pattern, scope.path_count);
    for (size_t i = 0; i < scope.path_count; i++) {
        struct error error;
        setting path = setting_item(paths, i);
        if (!path_pattern_parse(&scope.paths[i], setting_word(reader, path), reader->arena, &error))
            reader_fail(reader, path, "%s", error.text);
    }
    return scope;
}

static void check_tcp_rule(struct reader *reader, setting s, const struct rule *rule)
{
    static const char *const http_keys[] = {"methods", "paths", "websocket", "guest_credentials"};
    for (size_t i = 0; i < COUNT_OF(http_keys); i++)
        if (setting_member(s, http_keys[i]))
            reader_fail(reader, s, "tcp:// traffic is not read, so \"%s\" cannot apply",
                        http_keys[i]);
    if (rule->is_deny)
        return;
    if (rule->host.wildcard || !rule->host.port)
        reader_fail(reader, s,
                    "a tcp:// grant needs an exact name and a port: tcp://db.example.com:5432");
    if (rule->host.port == DNS_PORT)
        reader_fail(reader, s, "port 53 is always answered by Postern itself");
}

static struct rule read_rule(struct reader *reader, setting s, bool is_deny)
{
    bool is_group = config_setting_is_group(s);
    if (is_group)
        setting_check_group(reader, s,
                            is_deny ? "host methods paths"
                                    : "host methods paths networks websocket guest_credentials "
                                      "narrow_to");

    struct rule rule = {.is_deny = is_deny, .line = setting_line(s), .preset = preset_origin(s)};
    rule.host = setting_host(reader, is_group ? setting_require(reader, s, "host") : s, is_deny);
    rule.scope = read_scope(reader, s, is_deny);
    rule.networks = setting_networks(reader, setting_member(s, "networks"));
    rule.keeps_guest_credentials = setting_bool(reader, setting_member(s, "guest_credentials"));
    rule.narrow_to = setting_word(reader, setting_member(s, "narrow_to"));
    setting websocket = setting_member(s, "websocket");
    rule.allows_websocket = websocket ? setting_bool(reader, websocket) : !rule.scope.methods.count;

    if (rule.host.scheme == SCHEME_TCP)
        check_tcp_rule(reader, s, &rule);
    if (slice_equal(rule.host.name, S(INTERNAL_HOST)) &&
        (!is_deny || rule.scope.methods.count || rule.scope.path_count))
        reader_fail(reader, s,
                    INTERNAL_HOST
                    " is the gateway itself; it needs no grant, and can only be denied whole");
    return rule;
}

static void check_no_bypass(struct reader *reader, setting allow, const struct policy *policy)
{
    for (size_t i = 0; i < setting_item_count(allow); i++) {
        const struct host_pattern *host = &policy->rules[i].host;
        struct destination to = {host->scheme, host->name, host->port};
        const struct rule *other =
            host->scheme == SCHEME_TCP ? judge_bypassed_rule(policy, &to) : NULL;
        if (other)
            reader_fail(reader, setting_item(allow, i),
                        "this tcp:// grant would bypass the HTTP rule on %s, for the same host "
                        "and port",
                        reader_place(reader, other->line));
    }
}

/* So that no request has two policies to choose from. */
static void check_one_target(struct reader *reader, const struct policy *policy)
{
    const struct rule *end = policy->rules + policy->rule_count;
    for (const struct rule *rule = policy->rules; rule < end && !reader->failed; rule++) {
        const struct rule *rival = rule->narrow_to.len ? judge_rival_narrowing(policy, rule) : NULL;
        if (rival)
            reader_fail_at(reader, rule->line,
                           "the rule on %s covers this host too, and narrows to %s; they must "
                           "name the same policy",
                           reader_place(reader, rival->line), rival->narrow_to.data);
    }
}

static void read_rules(struct reader *reader, setting group, setting presets, struct policy *policy)
{
    setting allow = setting_member(group, "allow");
    const struct {
        setting list;
        bool is_deny;
    } sources[] = {{allow, false},
                   {setting_member(presets, "allow"), false},
                   {setting_member(group, "deny"), true},
                   {setting_member(presets, "deny"), true}};

    size_t room = 0;
    for (size_t s = 0; s < COUNT_OF(sources); s++)
        room += setting_item_count(sources[s].list);
    policy->rules = ARENA_NEW(reader->arena, struct rule, room);
    for (size_t s = 0; s < COUNT_OF(sources); s++)
        for (size_t i = 0; i < setting_item_count(sources[s].list); i++)
            policy->rules[policy->rule_count++] =
                read_rule(reader, setting_item(sources[s].list, i), sources[s].is_deny);
    if (!reader->failed)
        preset_merge_rules(policy);

    for (size_t i = policy->rule_count; i-- > 0;) {
        struct rule *rule = &policy->rules[i];
        rule->next = map_get(&policy->rules_by_name, rule->host.name);
        map_put(&policy->rules_by_name, rule->host.name, rule);
    }
    check_no_bypass(reader, allow, policy);
    check_one_target(reader, policy);
}

static void add_variable(struct reader *reader, setting at, struct policy *policy,
                         struct slice name, struct slice value)
{
    if (!is_variable_name(name) || !ascii_is_letter(name.data[0]))
        reader_fail(reader, at, "a variable's name is a letter, then letters, digits and \"_\"");
    if (slice_equal_nocase(name, S("true")) || slice_equal_nocase(name, S("false")))
        reader_fail(reader, at, "%s cannot be a variable's name", name.data);

    struct variable **link = &policy->variables;
    for (; *link; link = &(*link)->next) {
        if (slice_equal((*link)->name, name)) {
            if (!slice_equal((*link)->value, value))
                reader_fail(reader, at, "the variable %s is given two values", name.data);
            return;
        }
    }
    *link = ARENA_NEW(reader->arena, struct variable, 1);
    **link = (struct variable){.name = arena_copy(reader->arena, name), .value = value};
}

static void read_placeholders(struct reader *reader, setting s, struct policy *policy)
{
    setting env = setting_member(s, "env");
    setting placeholder = setting_member(s, "placeholder");
    if (placeholder && !env)
        reader_fail(reader, placeholder, "\"placeholder\" needs \"env\", the variable to hold it");

    struct slice text = placeholder ? setting_word(reader, placeholder) : S(DEFAULT_PLACEHOLDER);
    struct words names = setting_words(reader, env);
    for (size_t i = 0; i < names.count; i++)
        add_variable(reader, env, policy, names.items[i], text);
}

static void read_slot(struct reader *reader, setting s, struct binding *binding)
{
    setting header = setting_member(s, "header");
    setting prefix = setting_member(s, "prefix");
    setting basic = setting_member(s, "basic");
    setting query = setting_member(s, "query");
    if (!!header + !!basic + !!query > 1)
        reader_fail(reader, s, "choose one of \"header\", \"basic\" and \"query\"");
    if (prefix && !header)
        reader_fail(reader, prefix, "\"prefix\" needs \"header\"");

    binding->kind = query ? SLOT_QUERY : basic ? SLOT_BASIC : SLOT_HEADER;
    binding->slot =
        header || query ? setting_word(reader, header ? header : query) : S("Authorization");
    binding->prefix =
        header || basic || query ? setting_text(reader, basic ? basic : prefix) : S("Bearer ");

    if (basic && slice_has_any(binding->prefix, ":"))
        reader_fail(reader, basic, "\"basic\" is the user name alone, which cannot hold \":\"");
    if (query && !slice_is_word(binding->slot, "-._~$"))
        reader_fail(reader, query, "\"query\" is a parameter's name: letters, digits and -._~$");
    if (header && (!slot_is_token(binding->slot) || slice_has_any(binding->slot, "*")))
        reader_fail(reader, header, "\"header\" is a header's name alone, such as \"x-api-key\"");
    if (header && (slot_is_framing_header(binding->slot) || slot_is_routing_header(binding->slot)))
        reader_fail(reader, header, "the %s header cannot carry a credential", binding->slot.data);
}

bool scopes_overlap(const struct scope *a, const struct scope *b)
{
    bool share_method = !a->methods.count || !b->methods.count;
    for (size_t i = 0; i < a->methods.count; i++)
        for (size_t j = 0; j < b->methods.count; j++)
            share_method |= slice_equal(a->methods.items[i], b->methods.items[j]);

    bool share_path = !a->path_count || !b->path_count;
    for (size_t i = 0; i < a->path_count; i++)
        for (size_t j = 0; j < b->path_count; j++)
            share_path |= path_patterns_overlap(&a->paths[i], &b->paths[j]);
    return share_method && share_path;
}

static struct binding read_binding(struct reader *reader, setting s, struct policy *policy)
{
    setting_check_group(reader, s,
                        "host secret header prefix basic query methods paths env placeholder");
    struct binding binding = {.line = setting_line(s), .preset = preset_origin(s)};
    binding.host = setting_host(reader, setting_require(reader, s, "host"), false);
    binding.secret = setting_word(reader, setting_require(reader, s, "secret"));
    binding.scope = read_scope(reader, s, false);
    read_slot(reader, s, &binding);
    read_placeholders(reader, s, policy);

    if (binding.host.wildcard)
        reader_fail(reader, s, "a credential is bound to one exact host, not to a wildcard");
    if (binding.host.scheme != SCHEME_HTTPS)
        reader_fail(reader, s,
                    "plain HTTP and tcp:// never carry a credential; bind it to an HTTPS host");
    return binding;
}

static void fail_overlap(struct reader *reader, const struct binding *binding,
                         const struct binding *other)
{
    const char *place = reader_place(reader, other->line);
    if (binding->preset)
        reader_fail_at(reader, binding->line,
                       "the preset %s's credential for %s overlaps the one on %s, which sends "
                       "another secret or sends it another way; make them agree, or give a preset "
                       "secret = false",
                       binding->preset, binding->host.name.data, place);
    else
        reader_fail_at(reader, binding->line,
                       "this credential overlaps the one on %s; part them by methods or paths",
                       place);
}

static void index_binding(struct reader *reader, struct policy *policy, struct binding *binding)
{
    const struct host_pattern *host = &binding->host;
    struct destination to = {host->scheme, host->name, host->port};
    if (judge_destination(policy, &to).fault.reason)
        reader_fail_at(reader, binding->line,
                       "the credential's host %s:%u is not allowed by this policy", host->name.data,
                       host->port);

    binding->next = map_get(&policy->bindings_by_name, host->name);
    map_put(&policy->bindings_by_name, host->name, binding);
    for (const struct binding *other = binding->next; other; other = other->next)
        if (other->host.port == host->port && scopes_overlap(&other->scope, &binding->scope))
            fail_overlap(reader, binding, other);
}

static void read_bindings(struct reader *reader, setting group, setting presets,
                          struct policy *policy)
{
    setting own = setting_member(group, "credentials");
    setting added = setting_member(presets, "credentials");
    size_t own_count = setting_item_count(own);
    policy->binding_count = own_count + setting_item_count(added);
    policy->bindings = ARENA_NEW(reader->arena, struct binding, policy->binding_count);
    for (size_t i = 0; i < policy->binding_count; i++)
        policy->bindings[i] = read_binding(
            reader, i < own_count ? setting_item(own, i) : setting_item(added, i - own_count),
            policy);

    if (!reader->failed)
        preset_merge_bindings(policy);
    for (size_t i = 0; i < policy->binding_count && !reader->failed; i++)
        index_binding(reader, policy, &policy->bindings[i]);
}

static enum mode read_mode(struct reader *reader, setting s)
{
    struct spelling spelling = {.typed = setting_word(reader, s)};
    for (enum mode mode = 0; mode < MODE_COUNT; mode++) {
        if (!s || slice_equal_nocase(spelling.typed, slice_of(mode_name(mode))))
            return mode;
        spelling_consider(&spelling, slice_of(mode_name(mode)));
    }
    reader_fail_unknown(reader, setting_line(s), "mode", &spelling);
    return MODE_ENFORCE;
}

static struct limits read_limits(struct reader *reader, setting group)
{
    enum {
        COUNT_MAX = 1000000
    };
    struct limits limits;
    setting_check_group(reader, group, "connections requests_per_second bytes_up");
    limits.connections =
        setting_number(reader, setting_member(group, "connections"), 1, COUNT_MAX, 0);
    limits.requests_per_second =
        setting_number(reader, setting_member(group, "requests_per_second"), 1, COUNT_MAX, 0);
    limits.bytes_up = setting_size(reader, setting_member(group, "bytes_up"));
    return limits;
}

static void read_body(struct reader *reader, setting group, struct policy *policy)
{
    setting_check_group(reader, group,
                        "use allow deny credentials strip env explain_denials mode limits");
    policy->limits = read_limits(reader, setting_member(group, "limits"));
    policy->explains_denials = setting_bool(reader, setting_member(group, "explain_denials"));

    config_t presets;
    preset_expand(reader, setting_member(group, "use"), &presets);
    read_rules(reader, group, config_root_setting(&presets), policy);
    read_bindings(reader, group, config_root_setting(&presets), policy);
    config_destroy(&presets);

    setting strip = setting_member(group, "strip");
    policy->strip = setting_words(reader, strip);
    for (size_t i = 0; i < policy->strip.count; i++) {
        struct slice name = policy->strip.items[i];
        if (!slot_is_token(name) || slice_has_any(slice_first(name, name.len - 1), "*"))
            reader_fail(reader, strip, "\"%s\" is not a header's name, or a prefix and \"*\"",
                        name.data);
    }

    setting env = setting_member(group, "env");
    setting_check_group(reader, env, NULL);
    for (size_t i = 0; i < setting_member_count(env); i++) {
        setting s = setting_member_at(env, i);
        add_variable(reader, s, policy, slice_of(config_setting_name(s)), setting_text(reader, s));
    }

    /* Last, since a credential's host must be one that the rules themselves allow. */
    policy->mode = read_mode(reader, setting_member(group, "mode"));
    policy->mode_line = setting_line(setting_member(group, "mode"));
}

static void add_text_and_hash(struct policy *policy)
{
    struct buffer text = {0};
    policy_write(policy, &text);
    policy->text = arena_copy(&policy->arena, buffer_view(&text));
    buffer_free(&text);

    memcpy(policy->hash, digest_of(policy->text).text, POLICY_HASH_LEN);
    policy->key = slice_of(arena_printf(&policy->arena, "%s %s", policy->hash, policy->name.data));
}

struct policy *policy_read(struct reader *outer, setting group, struct slice name)
{
    struct policy *policy = NEW(struct policy);
    struct reader reader = *outer;
    reader.arena = &policy->arena;
    policy->holders = 1;
    policy->name = arena_copy(&policy->arena, name);
    read_body(&reader, group, policy);
    if (!reader.failed) {
        add_text_and_hash(policy);
        return policy;
    }
    outer->failed = true;
    policy_free(policy);
    return NULL;
}

struct policy *policy_parse(struct slice name, struct slice text, struct error *error)
{
    config_t tree;
    if (!syntax_parse(&tree, text, error))
        return NULL;
    struct policy *policy =
        policy_read(&(struct reader){.error = error}, config_root_setting(&tree), name);
    config_destroy(&tree);
    return policy;
}

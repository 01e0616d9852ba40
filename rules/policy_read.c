/* From a policy's settings to its compiled form. */
#include <stdio.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "rules/digest.h"
#include "rules/judge.h"
#include "rules/policy_parts.h"
#include "rules/preset_parts.h"
#include "rules/shortlist.h"
#include "rules/slots.h"
#include "rules/syntax.h"

/* An empty list could mean "none" or "any", so it means neither. */
static setting nonempty_list(struct reader *reader, setting group, const char *key)
{
    setting list = setting_member(group, key);
    if (list && setting_item_count(list) == 0)
        reader_fail(reader, list, "\"%s\" cannot be empty; leave it out to mean any", key);
    return list;
}

struct scope policy_read_scope(struct reader *reader, setting group, bool is_deny)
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
    rule.scope = policy_read_scope(reader, s, is_deny);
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
    shortlist_prepare(policy);
    check_no_bypass(reader, allow, policy);
    check_one_target(reader, policy);
}

void policy_add_variable(struct reader *reader, setting at, struct policy *policy,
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
    policy_read_bindings(reader, group, config_root_setting(&presets), policy);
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
        policy_add_variable(reader, s, policy, slice_of(config_setting_name(s)),
                            setting_text(reader, s));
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

/* A policy's `credentials`. */
#include "rules/judge.h"
#include "rules/policy_parts.h"
#include "rules/preset_parts.h"
#include "rules/slots.h"

#define DEFAULT_PLACEHOLDER "postern-placeholder"

static void read_placeholders(struct reader *reader, setting s, struct policy *policy)
{
    setting env = setting_member(s, "env");
    setting placeholder = setting_member(s, "placeholder");
    if (placeholder && !env)
        reader_fail(reader, placeholder, "\"placeholder\" needs \"env\", the variable to hold it");

    struct slice text = placeholder ? setting_word(reader, placeholder) : S(DEFAULT_PLACEHOLDER);
    struct words names = setting_words(reader, env);
    for (size_t i = 0; i < names.count; i++)
        policy_add_variable(reader, env, policy, names.items[i], text);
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

static struct slice read_aws_name(struct reader *reader, setting s)
{
    struct slice name = setting_word(reader, s);
    if (s && !slot_is_aws_name(name))
        reader_fail(reader, s, "expected a name such as \"s3\" or \"eu-west-1\"");
    return name;
}

static void read_sigv4(struct reader *reader, setting s, struct binding *binding)
{
    if (!config_setting_is_group(s) && !setting_bool(reader, s))
        reader_fail(reader, s, "\"sigv4\" is true, or a group; leave it out for no signature");
    if (config_setting_is_group(s))
        setting_check_group(reader, s, "service region");
    binding->kind = SLOT_SIGV4;
    binding->service = read_aws_name(reader, setting_member(s, "service"));
    binding->region = read_aws_name(reader, setting_member(s, "region"));
}

static void refuse_keys(struct reader *reader, setting group, const char *keys, const char *why)
{
    for (size_t i = 0; i < setting_member_count(group); i++) {
        setting s = setting_member_at(group, i);
        if (slice_is_among(slice_of(config_setting_name(s)), keys))
            reader_fail(reader, s, "\"%s\" %s", config_setting_name(s), why);
    }
}

static void read_what_is_sent(struct reader *reader, setting s, struct binding *binding)
{
    setting certificate = setting_member(s, "certificate");
    setting secret =
        certificate ? setting_member(s, "secret") : setting_require(reader, s, "secret");
    setting sigv4 = setting_member(s, "sigv4");
    setting mask = setting_member(s, "mask");
    binding->secret = setting_word(reader, secret);
    binding->certificate = setting_word(reader, certificate);
    binding->masks = secret && (!mask || setting_bool(reader, mask));
    binding->grant = grant_read(reader, s);

    binding->slot = S("Authorization");
    binding->prefix = S("");
    if (!secret) {
        binding->kind = SLOT_NONE;
        refuse_keys(reader, s, "header prefix basic query sigv4 mask repositories permissions",
                    "needs \"secret\"");
    } else if (sigv4) {
        read_sigv4(reader, sigv4, binding);
        refuse_keys(reader, s, "header prefix basic query", "cannot go with \"sigv4\"");
    } else {
        read_slot(reader, s, binding);
    }
}

static struct binding read_binding(struct reader *reader, setting s, struct policy *policy)
{
    setting_check_group(reader, s,
                        "host secret header prefix basic query methods paths env placeholder "
                        "certificate sigv4 mask repositories permissions");
    struct binding binding = {.line = setting_line(s), .preset = preset_origin(s)};
    binding.host = setting_host(reader, setting_require(reader, s, "host"), false);
    read_what_is_sent(reader, s, &binding);
    binding.scope = policy_read_scope(reader, s, false);
    read_placeholders(reader, s, policy);

    if (binding.host.wildcard && binding.kind != SLOT_SIGV4)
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

static bool is_allowed(const struct policy *policy, const struct host_pattern *host)
{
    if (!host->wildcard)
        return !judge_destination(policy,
                                  &(struct destination){host->scheme, host->name, host->port})
                    .fault.reason;
    for (const struct rule *rule = policy->rules; rule < policy->rules + policy->rule_count; rule++)
        if (!rule->is_deny && rule->host.scheme == host->scheme && rule->host.port == host->port &&
            host_names_overlap(&rule->host, host))
            return true;
    return false;
}

/* So that each host has one chain of bindings. A pattern is looked for at and above its own name,
 * since the wider of two that overlap is there. */
static void check_one_pattern(struct reader *reader, const struct policy *policy,
                              const struct binding *binding)
{
    const struct host_pattern *host = &binding->host;
    for (struct slice suffix = host->name; suffix.len; slice_split(&suffix, '.')) {
        const struct binding *other = map_get(&policy->bindings_by_suffix, suffix);
        if (other && host_names_overlap(&other->host, host) &&
            (other->host.wildcard != host->wildcard || suffix.len != host->name.len))
            reader_fail_at(
                reader, binding->line,
                "the wildcard credential on %s overlaps this one; no host can come under "
                "two patterns",
                reader_place(reader, other->line));
    }
}

static void index_binding(struct reader *reader, struct policy *policy, struct binding *binding)
{
    const struct host_pattern *host = &binding->host;
    if (!is_allowed(policy, host))
        reader_fail_at(reader, binding->line,
                       "the credential's host %s%s:%u is not allowed by this policy",
                       host->wildcard ? "under " : "", host->name.data, host->port);

    struct map *chains = host->wildcard ? &policy->bindings_by_suffix : &policy->bindings_by_name;
    binding->next = map_get(chains, host->name);
    map_put(chains, host->name, binding);
    for (const struct binding *other = binding->next; other; other = other->next)
        if (other->host.port == host->port && scopes_overlap(&other->scope, &binding->scope))
            fail_overlap(reader, binding, other);
}

void policy_read_bindings(struct reader *reader, setting group, setting presets,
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
    for (size_t i = 0; i < policy->binding_count && !reader->failed; i++)
        check_one_pattern(reader, policy, &policy->bindings[i]);
}

#include "rules/config.h"

#include <errno.h>
#include <fnmatch.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/file.h"
#include "rules/config_parts.h"
#include "rules/diff.h"
#include "rules/syntax.h"

/* Agents' own request guards refuse every special-purpose range, so the default is ordinary unicast
 * space. Its holder runs no public service there, and no packet for it leaves the gateway. */
#define DEFAULT_POOL "28.80.0.0/16"

#define AUDIT_SIZE_MIN (64 * KIB)

enum {
    DEFAULT_TIMEOUT_MS = 30 * 60 * 1000
};

static const char *resolve_path(struct config *config, struct slice path)
{
    const char *slash = strrchr(config->path, '/');
    if (slice_starts_with(path, S("/")) || !slash)
        return path.data;
    return arena_printf(&config->arena, "%.*s/%s", (int)(slash - config->path), config->path,
                        path.data);
}

const char *config_read_path(struct reader *reader, struct config *config, setting s,
                             const char *fallback)
{
    struct slice path = setting_word(reader, s);
    if (slice_starts_with(path, S("~")))
        reader_fail(reader, s, "\"~\" is not expanded; write the whole path");
    return s ? resolve_path(config, path) : fallback;
}

const char *config_read_link_name(struct reader *reader, setting s, const char *fallback)
{
    struct slice name = setting_word(reader, s);
    if (s && (name.len > LINK_NAME_MAX || !slice_is_word(name, "_.-") || !strcmp(name.data, "lo")))
        reader_fail(reader, s,
                    "\"%s\" is not a usable interface name: up to 15 letters, digits and _.-",
                    name.data);
    return s ? name.data : fallback;
}

static void read_bridge(struct reader *reader, setting group, struct config *config)
{
    setting_check_group(reader, group, "name ports uplink");
    config->bridge.name = config_read_link_name(reader, setting_member(group, "name"), "br0");
    config->bridge.uplink = config_read_link_name(reader, setting_member(group, "uplink"), NULL);
    if (config->bridge.uplink && !strcmp(config->bridge.uplink, config->bridge.name))
        reader_fail(reader, group, "the uplink cannot be the bridge itself");

    setting ports = setting_member(group, "ports");
    config->bridge.ports = setting_words(reader, ports);
    for (size_t i = 0; i < config->bridge.ports.count; i++) {
        struct slice pattern = config->bridge.ports.items[i];
        if (!slice_is_word(pattern, "_.-*?[]"))
            reader_fail(reader, ports, "\"%s\" is not an interface name or pattern", pattern.data);
        if (config->bridge.uplink && !strcmp(pattern.data, config->bridge.uplink))
            reader_fail(reader, ports, "%s is the uplink, and never a guest port", pattern.data);
    }
}

static void read_audit(struct reader *reader, setting group, struct config *config)
{
    setting_check_group(reader, group, "file max_size");
    config->audit_file = config_read_path(reader, config, setting_member(group, "file"),
                                          "/var/log/postern/audit.jsonl");
    setting max_size = setting_member(group, "max_size");
    config->audit_max_size = setting_size(reader, max_size);
    if (max_size && config->audit_max_size < AUDIT_SIZE_MIN)
        reader_fail(reader, max_size, "\"max_size\" must be at least 64KiB");
}

static void read_dns(struct reader *reader, setting group, struct config *config)
{
    setting_check_group(reader, group, "pool");
    setting s = setting_member(group, "pool");
    struct slice text = s ? setting_word(reader, s) : S(DEFAULT_POOL);
    struct network *pool = &config->pool;
    if (!network_parse(pool, text) || !address_is_v4(&pool->first) || pool->bits < 96 + 8 ||
        pool->bits > 96 + 30 || address_classify(&pool->first) > ADDRESS_PRIVATE)
        reader_fail(reader, s,
                    "\"pool\" must be an IPv4 unicast network from /8 to /30, such as "
                    "\"198.18.0.0/24\"");
}

static void read_upstream(struct reader *reader, setting group, struct config *config)
{
    setting_check_group(reader, group, "resolvers trust networks timeout proxy");
    config_read_proxy(reader, setting_member(group, "proxy"), config);

    setting resolvers = setting_member(group, "resolvers");
    struct words words = setting_words(reader, resolvers);
    if (resolvers && (words.count == 0 || words.count > RESOLVERS_MAX))
        reader_fail(reader, resolvers, "\"resolvers\" takes 1 to %d addresses", RESOLVERS_MAX);
    config->upstream.resolver_count = size_min(words.count, RESOLVERS_MAX);
    for (size_t i = 0; i < config->upstream.resolver_count; i++)
        if (!endpoint_parse(&config->upstream.resolvers[i], words.items[i], DNS_PORT))
            reader_fail(reader, resolvers, "\"%s\" is not an IP address, with or without a port",
                        words.items[i].data);

    setting trust = setting_member(group, "trust");
    config->upstream.trust = setting_words(reader, trust);
    if (trust && config->upstream.trust.count == 0)
        reader_fail(reader, trust,
                    "\"trust\" cannot be empty; leave it out for the system's roots");
    for (size_t i = 0; i < config->upstream.trust.count; i++)
        config->upstream.trust.items[i] =
            slice_of(config_read_path(reader, config, setting_item(trust, i), NULL));

    config->upstream.networks = setting_networks(reader, setting_member(group, "networks"));
    config->upstream.timeout_ms =
        setting_duration(reader, setting_member(group, "timeout"), DEFAULT_TIMEOUT_MS);
}

const struct secret_spec *config_require_secret(struct reader *reader, const struct config *config,
                                                struct slice name, unsigned line)
{
    const struct secret_spec *secret = config_find_secret(config, name);
    struct spelling spelling = {.typed = name};
    for (size_t i = 0; !secret && i < config->secret_count; i++)
        spelling_consider(&spelling, slice_of(config->secrets[i].name));
    if (!secret)
        reader_fail_unknown(reader, line, "secret", &spelling);
    return secret;
}

const struct policy *config_require_policy(struct reader *reader, const struct config *config,
                                           struct slice name, unsigned line)
{
    const struct policy *policy = config_find_policy(config, name);
    struct spelling spelling = {.typed = name};
    for (size_t i = 0; !policy && i < config->policy_count; i++)
        spelling_consider(&spelling, config->policies[i]->name);
    if (!policy)
        reader_fail_unknown(reader, line, "policy", &spelling);
    return policy;
}

static void check_binding_secret(struct reader *reader, const struct config *config,
                                 const struct binding *binding)
{
    if (!binding->secret.len ||
        config_require_secret(reader, config, binding->secret, binding->line) || !binding->preset)
        return;

    /* The name may be a preset's default, which is nowhere in the file. A long one may be a key. */
    struct error cause = *reader->error;
    error_set(
        reader->error,
        "%s%s The preset %s sends it: add %s = { file = \"PATH\"; }; to \"secrets\", or write "
        "{ preset = \"%s\"; secret = \"OTHER\"; }, or secret = false for no credential",
        cause.text, slice_ends_with(slice_of(cause.text), S("?")) ? "" : ".", binding->preset,
        binding->secret.len <= 32 ? binding->secret.data : "NAME", binding->preset);
}

void config_check_names(struct reader *reader, const struct config *config,
                        const struct policy *policy)
{
    size_t binding_count = config->role == CONFIG_OF_PROPOSAL ? 0 : policy->binding_count;
    for (size_t i = 0; i < binding_count && !reader->failed; i++) {
        const struct binding *binding = &policy->bindings[i];
        check_binding_secret(reader, config, binding);
        if (binding->certificate.len)
            config_require_secret(reader, config, binding->certificate, binding->line);
        config_check_kinds(reader, config, binding);
    }
    for (size_t i = 0; i < policy->rule_count && !reader->failed; i++)
        if (policy->rules[i].narrow_to.len)
            config_require_policy(reader, config, policy->rules[i].narrow_to,
                                  policy->rules[i].line);
}

static void read_policies(struct reader *reader, setting group, struct config *config)
{
    setting_check_group(reader, group, NULL);
    config->policies = ARENA_NEW(reader->arena, struct policy *, setting_member_count(group));

    for (size_t i = 0; i < setting_member_count(group) && !reader->failed; i++) {
        setting s = setting_member_at(group, i);
        struct policy *policy = policy_read(reader, s, slice_of(config_setting_name(s)));
        if (policy)
            config->policies[config->policy_count++] = policy;
    }
    for (size_t i = 0; i < config->policy_count; i++)
        config_check_names(reader, config, config->policies[i]);

    for (size_t i = 0; i < config->policy_count && !reader->failed; i++) {
        unsigned line;
        struct error error;
        if (!diff_check_narrowing((struct stance){config, config->policies[i]}, &line, &error))
            reader_fail_at(reader, line, "%s", error.text);
    }
}

void config_check_root(struct reader *reader, setting root, const char *keys)
{
    /* A newer file would otherwise be blamed for its newer keys. */
    setting version = setting_member(root, "version");
    if (setting_number(reader, version, 0, INT32_MAX, 1) != 1)
        reader_fail(reader, version, "this Postern reads only \"version = 1;\"");
    setting_check_group(reader, root, keys);
    if (!version)
        reader_fail(reader, root, "\"version\" is missing; start the file with: version = 1;");
}

static void read_root(struct reader *reader, setting root, struct config *config)
{
    config_check_root(reader, root,
                      "version bridge state_dir control audit dns dhcp workers relay_user upstream "
                      "caps vault secrets policies sandboxes fleet");
    config->state_dir =
        config_read_path(reader, config, setting_member(root, "state_dir"), "/var/lib/postern");
    config->workers = setting_number(reader, setting_member(root, "workers"), 1, WORKERS_MAX, 0);
    setting user = setting_member(root, "relay_user");
    config->relay_user = user ? setting_word(reader, user).data : NULL;

    read_bridge(reader, setting_member(root, "bridge"), config);
    read_audit(reader, setting_member(root, "audit"), config);
    read_dns(reader, setting_member(root, "dns"), config);
    config_read_dhcp(reader, setting_member(root, "dhcp"), &config->dhcp);
    config_read_caps(reader, setting_member(root, "caps"), &config->caps);
    config_read_fleet(reader, setting_member(root, "fleet"), config);
    config_read_vault(reader, setting_member(root, "vault"), config);
    config_read_secrets(reader, setting_member(root, "secrets"), config);
    read_upstream(reader, setting_member(root, "upstream"), config);
    read_policies(reader, setting_member(root, "policies"), config);
    config_read_control(reader, setting_member(root, "control"), config);
    config_read_sandboxes(reader, setting_member(root, "sandboxes"), config);
}

struct config *config_parse(const char *path, struct slice text, struct error *error)
{
    struct config *config = NEW(struct config);
    struct reader reader = {.arena = &config->arena, .error = error};
    config->path = arena_copy(&config->arena, slice_of(path)).data;

    config_t tree;
    if (syntax_parse(&tree, text, error)) {
        read_root(&reader, config_root_setting(&tree), config);
        config_destroy(&tree);
        if (!reader.failed)
            return config;
    }
    struct error cause = *error;
    error_set(error, "%s:%s", path, cause.text);
    config_free(config);
    return NULL;
}

struct config *config_load(const char *path, struct error *error)
{
    struct buffer text = {0};
    struct config *config = NULL;
    if (file_read(path, CONFIG_SIZE_MAX, &text, error)) {
        config = config_parse(path, buffer_view(&text), error);
        errno = EINVAL;
    }
    buffer_free(&text);
    return config;
}

void config_free(struct config *config)
{
    if (!config)
        return;
    for (size_t i = 0; i < config->policy_count; i++)
        policy_free(config->policies[i]);
    arena_free(&config->arena);
    free(config);
}

const struct policy *config_find_policy(const struct config *config, struct slice name)
{
    for (size_t i = 0; i < config->policy_count; i++)
        if (slice_equal(config->policies[i]->name, name))
            return config->policies[i];
    return NULL;
}

const struct secret_spec *config_find_secret(const struct config *config, struct slice name)
{
    for (size_t i = 0; i < config->secret_count; i++)
        if (slice_equal(slice_of(config->secrets[i].name), name))
            return &config->secrets[i];
    return NULL;
}

bool config_offers_port(const struct config *config, const char *name)
{
    for (size_t i = 0; i < config->bridge.ports.count; i++)
        if (fnmatch(config->bridge.ports.items[i].data, name, 0) == 0)
            return true;
    return config->role == CONFIG_OF_PROPOSAL;
}

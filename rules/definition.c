#include "rules/definition.h"

#include "rules/config_parts.h"
#include "rules/diff.h"
#include "rules/judge.h"

/* One JSON body on its way through the file's validator. */
struct reading {
    config_t tree;
    struct arena scratch;
    struct fields_by_line fields;
    struct reader reader;
    struct error error;
};

/* What is read goes to `arena`, or if that is NULL, lasts until the reading ends. */
static setting reading_begin(struct reading *reading, json_t *json, struct arena *arena)
{
    *reading = (struct reading){.fields.arena = &reading->scratch};
    reading->reader = (struct reader){.arena = arena ? arena : &reading->scratch,
                                      .error = &reading->error,
                                      .json = &reading->fields};
    config_init(&reading->tree);
    setting_from_json(&reading->reader, &reading->tree, json);
    return config_root_setting(&reading->tree);
}

static bool reading_end(struct reading *reading, struct objection *objection)
{
    if (reading->reader.failed)
        objection_set(objection, reading->fields.blamed ? reading->fields.blamed : "", "%s",
                      reading->error.text);
    config_destroy(&reading->tree);
    arena_free(&reading->scratch);
    return !reading->reader.failed;
}

static bool lists_host(const struct secret_spec *secret, const struct host_pattern *host)
{
    for (size_t i = 0; i < secret->host_count; i++)
        if (secret->hosts[i].port == host->port && host_names_include(&secret->hosts[i], host))
            return true;
    return false;
}

static void check_host(struct reader *reader, const struct config *config,
                       const struct binding *binding, struct slice name)
{
    if (name.len && !lists_host(config_find_secret(config, name), &binding->host))
        reader_fail_at(reader, binding->line,
                       "%s policy can bind the secret %s only to the \"hosts\" that "
                       "the file lists for it, and %s%s:%u is not one",
                       config->role == CONFIG_OF_FLEET ? "a fleet's" : "an inline", name.data,
                       binding->host.wildcard ? "all under " : "", binding->host.name.data,
                       binding->host.port);
}

static void check_networks(struct reader *reader, const struct config *config,
                           const struct rule *rule)
{
    for (size_t i = 0; i < rule->networks.count; i++) {
        const struct network *network = &rule->networks.items[i];
        if (config->role == CONFIG_OF_FILE)
            reader_fail_at(reader, rule->line,
                           "an inline policy cannot set \"networks\"; name a policy of the file");
        else if (!networks_include(config->fleet.networks, network))
            reader_fail_at(reader, rule->line, "%s is not within this gateway's fleet.networks",
                           network_text(network).text);
    }
}

/* What the file lets a policy do that is not written in it. */
static void check_bounds(struct reader *reader, const struct config *config,
                         const struct policy *policy)
{
    config_check_names(reader, config, policy);
    if (config->role == CONFIG_OF_PROPOSAL)
        return;
    for (size_t i = 0; i < policy->rule_count; i++)
        check_networks(reader, config, &policy->rules[i]);

    for (size_t i = 0; i < policy->binding_count && !reader->failed; i++) {
        const struct binding *binding = &policy->bindings[i];
        check_host(reader, config, binding, binding->secret);
        check_host(reader, config, binding, binding->certificate);
    }
}

bool definition_check_bounds(const struct config *config, const struct policy *policy,
                             unsigned *line, struct error *error)
{
    struct arena scratch = {0};
    struct fields_by_line no_fields = {0};
    struct reader reader = {.arena = &scratch, .error = error, .json = &no_fields};
    check_bounds(&reader, config, policy);
    arena_free(&scratch);
    *line = reader.line;
    return !reader.failed;
}

/* Workers compile the canonical text, and one that cannot is a dead relay. JSON can say things that
 * the file's syntax cannot, so that is tried here first. */
static void check_round_trip(struct reader *reader, setting s, const struct policy *policy)
{
    struct error error;
    const struct policy *again = policy_parse(policy->name, policy->text, &error);
    if (!again || !slice_equal(again->text, policy->text))
        reader_fail(reader, s, "it cannot be written in the configuration's syntax");
    policy_free(again);
}

static void check_inline(struct reader *reader, const struct config *config,
                         const struct policy *policy)
{
    check_bounds(reader, config, policy);
    unsigned line = 0;
    struct error error;
    if (!reader->failed && !diff_check_narrowing((struct stance){config, policy}, &line, &error))
        reader_fail_at(reader, line, "%s", error.text);
}

/* The caller holds the result. */
static const struct policy *read_policy(struct reader *reader, setting s,
                                        const struct config *config)
{
    if (s && config_setting_type(s) == CONFIG_TYPE_STRING)
        return policy_hold(
            config_require_policy(reader, config, setting_word(reader, s), setting_line(s)));
    if (s && !config_setting_is_group(s))
        reader_fail(reader, s, "\"policy\" takes a policy's name, or an object");

    const struct policy *policy = policy_read(reader, s, S(INLINE_POLICY));
    if (policy) {
        check_round_trip(reader, s, policy);
        check_inline(reader, config, policy);
    }
    return policy;
}

static bool check_ceiling(const struct config *config, const struct policy *policy,
                          struct objection *objection)
{
    struct stance ceiling = {config, config->control.ceiling};
    struct stance asked = {config, policy};
    if (!ceiling.policy || !slice_equal(policy->name, S(INLINE_POLICY)) ||
        !diff_is_wider(ceiling, asked))
        return true;

    struct diff diff = {0};
    diff_policies(&diff, "control.ceiling", ceiling, asked);
    objection->diff = diff_json(&diff);
    diff_free(&diff);
    return OBJECT(objection, "policy", "it is wider than %s, the ceiling for inline policies",
                  ceiling.policy->name.data);
}

bool definition_read(struct standing *standing, const struct config *config,
                     struct objection *objection)
{
    struct sandbox_spec *spec = &standing->spec;
    struct reading reading;
    struct reader *reader = &reading.reader;
    setting root = reading_begin(&reading, standing->definition, &standing->arena);
    setting_check_group(reader, root,
                        config->role == CONFIG_OF_FILE ? SANDBOX_KEYS " ttl" : SANDBOX_KEYS);

    setting id = setting_member(root, "id");
    if (id && !slice_equal(setting_word(reader, id), slice_of(spec->id)))
        reader_fail(reader, id, "it differs from the id in the path");
    config_read_sandbox(reader, root, config, spec);
    if (spec->port && !config_offers_port(config, spec->port))
        reader_fail(
            reader, setting_member(root, "port"),
            "%s matches nothing in bridge.ports, which is what the API or a fleet may attach",
            spec->port);
    standing->ttl_ms = setting_duration(reader, setting_member(root, "ttl"), 0);
    spec->policy = read_policy(reader, setting_require(reader, root, "policy"), config);
    return reading_end(&reading, objection) && check_ceiling(config, spec->policy, objection);
}

bool definition_read_context(json_t *json, struct buffer *out, struct objection *objection)
{
    struct reading reading;
    struct reader *reader = &reading.reader;
    setting root = reading_begin(&reading, json, NULL);
    setting_check_group(reader, root, NULL);

    for (size_t i = 0; i < setting_member_count(root) && !reader->failed; i++) {
        setting s = setting_member_at(root, i);
        buffer_printf(out, "%s%c%s%c", config_setting_name(s), '\0', setting_text(reader, s).data,
                      '\0');
        if (i >= CONTEXT_KEYS_MAX || buffer_len(out) > CONTEXT_SIZE_MAX)
            reader_fail(reader, s, "a context has at most %d keys, and %d bytes in all",
                        CONTEXT_KEYS_MAX, CONTEXT_SIZE_MAX);
    }
    return reading_end(&reading, objection);
}

json_t *definition_write_context(struct slice context)
{
    json_t *json = json_object();
    while (context.len) {
        const char *name = slice_split(&context, '\0').data;
        json_object_set_new(json, name, json_string(slice_split(&context, '\0').data));
    }
    return json;
}

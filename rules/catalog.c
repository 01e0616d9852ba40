#include "rules/catalog.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "rules/definition.h"
#include "rules/diff.h"

void catalog_init(struct catalog *catalog, const struct config *gateway)
{
    *catalog = (struct catalog){.config = {.role = CONFIG_OF_PROPOSAL, .bridge.name = ""}};
    if (!gateway)
        return;
    struct config *config = &catalog->config;
    *config = *gateway;
    config->role = CONFIG_OF_FLEET;
    config->arena = (struct arena){0};
    config->policies = NULL;
    config->policy_count = config->sandbox_count = 0;
    config->control.ceiling = NULL;
}

void catalog_free(struct catalog *catalog)
{
    for (size_t i = 0; i < catalog->config.policy_count; i++)
        policy_free(catalog->config.policies[i]);
    free(catalog->config.policies);
    arena_free(&catalog->config.arena);
    map_free(&catalog->refusals, free);
    *catalog = (struct catalog){0};
}

void catalog_remove(struct catalog *catalog, struct slice name)
{
    struct config *config = &catalog->config;
    free(map_remove(&catalog->refusals, name));
    for (size_t i = 0; i < config->policy_count; i++) {
        if (slice_equal(config->policies[i]->name, name)) {
            policy_free(config->policies[i]);
            memmove(&config->policies[i], &config->policies[i + 1],
                    (--config->policy_count - i) * sizeof(struct policy *));
            return;
        }
    }
}

void catalog_add(struct catalog *catalog, const struct policy *policy)
{
    struct config *config = &catalog->config;
    policy_hold(policy);
    catalog_remove(catalog, policy->name);
    config->policies =
        alloc_resize(config->policies, (config->policy_count + 1) * sizeof(struct policy *));
    config->policies[config->policy_count++] = (struct policy *)policy;
}

void catalog_refuse(struct catalog *catalog, struct slice name, const struct refusal *refusal)
{
    name = arena_copy(&catalog->config.arena, name); /* it may be the policy's own */
    catalog_remove(catalog, name);
    map_put(&catalog->refusals, name, memcpy(NEW(struct refusal), refusal, sizeof *refusal));
}

static bool refuse_all_out_of_bounds(struct catalog *catalog)
{
    const struct config *config = &catalog->config;
    size_t count = config->policy_count;
    struct refusal refusal;
    for (size_t i = count; i-- > 0;)
        if (!definition_check_bounds(config, config->policies[i], &refusal.line, &refusal.error))
            catalog_refuse(catalog, config->policies[i]->name, &refusal);
    return config->policy_count < count;
}

/* Only one, since the comparison needs every name that a policy narrows to to be there. */
static bool refuse_one_that_widens(struct catalog *catalog)
{
    const struct config *config = &catalog->config;
    struct refusal refusal;
    for (size_t i = 0; i < config->policy_count; i++) {
        struct stance stance = {config, config->policies[i]};
        if (!diff_check_narrowing(stance, &refusal.line, &refusal.error)) {
            catalog_refuse(catalog, stance.policy->name, &refusal);
            return true;
        }
    }
    return false;
}

void catalog_settle(struct catalog *catalog)
{
    while (refuse_all_out_of_bounds(catalog) || refuse_one_that_widens(catalog))
        continue;
}

struct standing *catalog_standing(const struct catalog *catalog, const char *id, json_t *definition,
                                  const char *narrowed_to, struct error *error)
{
    const char *name = json_string_value(json_object_get(definition, "policy"));
    const struct refusal *refusal = name ? map_get(&catalog->refusals, slice_of(name)) : NULL;
    if (refusal) {
        error_set(error, "the policy %s cannot be used: %s", name, refusal->error.text);
        return NULL;
    }
    struct objection objection = {0};
    struct standing *standing =
        standing_of_definition(&catalog->config, id, definition, narrowed_to, &objection);
    if (!standing)
        *error = objection.error;
    json_decref(objection.diff);
    return standing;
}

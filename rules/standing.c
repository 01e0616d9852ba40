#include "rules/standing.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "rules/definition.h"
#include "rules/diff.h"

static struct standing *standing_new(json_t *definition, const char *narrowed_to)
{
    struct standing *standing = NEW(struct standing);
    standing->definition = json_incref(definition);
    if (narrowed_to)
        standing->narrowed_to = arena_copy(&standing->arena, slice_of(narrowed_to)).data;
    return standing;
}

static struct standing *close_for(struct standing *standing, const char *problem)
{
    struct error impossible;
    standing->policy = policy_parse(S(CLOSED_POLICY), S(""), &impossible);
    standing->problem = arena_copy(&standing->arena, slice_of(problem)).data;
    assert(standing->policy);
    return standing;
}

void standing_close(struct standing *standing, const char *problem)
{
    policy_free(standing->policy);
    standing->spec.inbound = (struct openings){0};
    close_for(standing, problem);
}

/* The file may have changed since the sandbox narrowed. It is then held to both policies, which
 * takes one that lies within the other. */
static struct standing *settle(struct standing *standing, const struct config *config)
{
    struct stance declared = {config, standing->spec.policy};
    struct stance narrowed = {config, config_find_policy(config, slice_of(standing->narrowed_to))};
    if (narrowed.policy && !diff_is_wider(declared, narrowed))
        standing->policy = policy_hold(narrowed.policy);
    else if (!standing->narrowed_to || (narrowed.policy && !diff_is_wider(narrowed, declared)))
        standing->policy = policy_hold(declared.policy);
    else
        close_for(standing, arena_printf(&standing->arena, "it narrowed to the policy %s, which %s",
                                         standing->narrowed_to,
                                         narrowed.policy ? "no longer lies within its own"
                                         : config->role == CONFIG_OF_FILE ? "the file no longer has"
                                                                          : "is no longer there"));
    return standing;
}

struct standing *standing_of_entry(const struct config *config, const struct sandbox_spec *spec,
                                   const char *narrowed_to)
{
    struct standing *standing = standing_new(NULL, narrowed_to);
    standing->spec = *spec;
    policy_hold(spec->policy);
    return settle(standing, config);
}

struct standing *standing_of_definition(const struct config *config, const char *id,
                                        json_t *definition, const char *narrowed_to,
                                        struct objection *objection)
{
    struct standing *standing = standing_new(definition, narrowed_to);
    standing->spec.id = arena_copy(&standing->arena, slice_of(id)).data;
    if (definition_read(standing, config, objection))
        return settle(standing, config);
    standing_free(standing);
    return NULL;
}

struct standing *standing_suspended(const char *id, json_t *definition, const char *narrowed_to,
                                    const char *problem)
{
    struct standing *standing = standing_new(definition, narrowed_to);
    standing->spec.id = arena_copy(&standing->arena, slice_of(id)).data;
    return close_for(standing, problem);
}

struct standing *standing_narrowed(const struct config *config, const struct standing *standing,
                                   const char *narrowed_to, struct objection *objection)
{
    return standing->definition
               ? standing_of_definition(config, standing->spec.id, standing->definition,
                                        narrowed_to, objection)
               : standing_of_entry(config, &standing->spec, narrowed_to);
}

void standing_free(struct standing *standing)
{
    if (!standing)
        return;
    policy_free(standing->policy);
    policy_free(standing->spec.policy);
    json_decref(standing->definition);
    arena_free(&standing->arena);
    free(standing);
}

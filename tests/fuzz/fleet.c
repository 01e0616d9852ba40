/* A file for `postern fleet apply`; or what etcd holds for a gateway, as lines of a folder's
 * letter, a name, a space and a value. */
#include "ca/seal.h"
#include "fleet/entries.h"
#include "fuzz.h"
#include "policies.h"
#include "rules/fleet_file.h"

#define SECRET_HOST "api.example.com"

static const char gateway_file[] =
    "version = 1; bridge = { ports = \"tap*\"; };"
    "secrets = { key = { env = \"KEY\"; hosts = \"" SECRET_HOST "\"; }; };";

/* Whatever is written there, the gateway's own file has the last word. */
static void check_bounds(const struct standing *standing)
{
    const struct policy *policy = standing->policy;
    MILESTONE(policy->binding_count, "a sandbox with a credential");
    MILESTONE(standing->narrowed_to && !standing->problem, "a sandbox that has narrowed");
    REQUIRE(!standing->spec.port || slice_starts_with(slice_of(standing->spec.port), S("tap")));
    for (size_t i = 0; i < policy->rule_count; i++)
        REQUIRE(policy->rules[i].networks.count == 0);
    for (size_t i = 0; i < policy->binding_count; i++)
        REQUIRE_EQUAL(policy->bindings[i].host.name, S(SECRET_HOST));
    check_canonical_text(policy);
}

static void try_sandbox(const struct catalog *catalog, json_t *definition, const char *narrowed_to)
{
    struct error error;
    struct standing *standing = catalog_standing(catalog, "box", definition, narrowed_to, &error);
    if (standing)
        check_bounds(standing);
    standing_free(standing);
}

static void try_as_file(struct catalog *catalog, struct slice text)
{
    struct fleet_file file;
    struct error error;
    if (fleet_file_parse(&file, text, &error)) {
        MILESTONE(file.sandbox_count, "a file with a sandbox");
        for (size_t i = 0; i < file.policy_count; i++)
            catalog_add(catalog, file.policies[i]);
        catalog_settle(catalog);
        for (size_t i = 0; i < file.sandbox_count; i++)
            try_sandbox(catalog, file.sandboxes[i].definition, NULL);
    } else {
        CHECK(ascii_is_digit(error.text[0]), "no line in: %s", error.text);
    }
    fleet_file_free(&file);
}

static void try_as_entries(struct catalog *catalog, struct slice text)
{
    struct shelf policies = {0};
    struct shelf assigned = {0};
    struct shelf narrowed = {0};
    for (int64_t revision = 1; text.len; revision++) {
        struct etcd_pair pair = {.value = slice_split(&text, '\n'), .revision = revision};
        pair.key = slice_split(&pair.value, ' ');
        struct shelf *shelf = slice_starts_with(pair.key, S("p"))   ? &policies
                              : slice_starts_with(pair.key, S("n")) ? &narrowed
                                                                    : &assigned;
        shelf_update(shelf, "/", (struct etcd_found){&pair, 1});
    }
    entries_fill_catalog(&policies, catalog);
    catalog_settle(catalog);
    MILESTONE(catalog->refusals.count, "a policy that is refused");

    map_each(at, &assigned.items) {
        struct placement placement;
        struct error error;
        if (!entries_read_placement(&placement, at->value, shelf_get(&narrowed, shelf_name(at)),
                                    &error))
            continue;
        REQUIRE(!ca_unseal(slice_of(placement.sealed_ca), &(struct sealing_key){0}, S("box")));
        try_sandbox(catalog, placement.definition, placement.narrowed_to);
    }
    shelf_free(&policies);
    shelf_free(&assigned);
    shelf_free(&narrowed);
}

void fuzz(struct slice input)
{
    struct error error;
    struct catalog catalog;
    struct config *gateway = config_parse("postern.cfg", slice_of(gateway_file), &error);
    CHECK(gateway, "%s", error.text);
    catalog_init(&catalog, gateway);
    (contains(input, S("version")) ? try_as_file : try_as_entries)(&catalog, input);
    catalog_free(&catalog);
    config_free(gateway);
}

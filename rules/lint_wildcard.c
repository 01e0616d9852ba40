/* Wildcards over names that anyone can get. */
#include "rules/lint_parts.h"

/* The Public Suffix List says what is above a name, not what is below it. These domains are not on
 * it, or not in every version, but their tenants' names are further down. */
static const char shared_domains[] =
    "aliyuncs.com azure.net azureedge.net cloudflarestorage.com "
    "digitaloceanspaces.com fastly.net googleapis.com googleusercontent.com hf.space "
    "ngrok-free.app "
    "on.aws oraclecloud.com r2.dev run.app sharepoint.com trycloudflare.com";

/* Under these, a wildcard at any depth may stand where the tenant's name goes. */
static const char tenant_domains[] = "amazonaws.com azure.com windows.net";

static bool is_under_tenant_domain(struct slice name)
{
    for (; name.len; slice_split(&name, '.'))
        if (slice_is_among(name, tenant_domains))
            return true;
    return false;
}

static bool is_shared(struct lint *lint, struct slice name)
{
    /* Without NO_STAR_RULE every unknown top label, such as "corp", would count. */
    const int kinds = PSL_TYPE_ANY | PSL_TYPE_NO_STAR_RULE;
    const char *child = arena_printf(&lint->arena, "any-name.%s", name.data);
    const psl_ctx_t *list = lint->suffixes;
    bool is_listed = list && (psl_is_public_suffix2(list, name.data, kinds) ||
                              psl_is_public_suffix2(list, child, kinds));
    return is_listed || slice_is_among(name, shared_domains) || is_under_tenant_domain(name);
}

void lint_wildcard(struct lint *lint, const struct rule *rule)
{
    const char *name = rule->host.name.data;
    if (is_shared(lint, rule->host.name))
        WARN(lint, rule->line,
             "%s is a public suffix or shared hosting: anyone can get a name under it, so the "
             "wildcard lets the guest send data to a stranger; name exact hosts",
             name);
    else if (!rule->preset) /* a preset's wildcard is over one vendor's own names */
        WARN(lint, rule->line,
             "the wildcard lets the guest choose names under %s, reach whoever can host there, and "
             "put data in the labels that Postern looks up",
             name);
}

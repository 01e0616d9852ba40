/* postern fleet list and show. */
#include <stdio.h>

#include "cli/fleet_parts.h"
#include "cli/listing.h"
#include "cli/terminal.h"
#include "supervisor/saved.h"

static json_t *describe_member(const struct member *member)
{
    const struct standing *standing = member->was;
    json_t *view = json_pack("{s:s, s:s}", "id", member->id, "gateway", member->before.gateway);
    json_object_update_missing(view, member->before.definition);
    bool is_narrowed = standing && standing->narrowed_to;
    if (standing && !slice_equal(standing->policy->name, S(INLINE_POLICY)))
        json_object_set_new(view, "policy", json_string(standing->policy->name.data));
    json_object_update_new(
        view,
        json_pack("{s:s?, s:s?, s:o?}", "policy_hash", standing ? standing->policy->hash : NULL,
                  "narrowed_from", is_narrowed ? standing->spec.policy->name.data : NULL, "problem",
                  !standing           ? json_from_text(slice_of(member->problem))
                  : standing->problem ? json_from_text(slice_of(standing->problem))
                                      : NULL));
    return view;
}

typedef json_t *fleet_look(struct proposal *proposal, const struct invocation *call,
                           struct error *error);

static enum exit_status look_at_proposal(const struct invocation *call, fleet_look *look,
                                         void (*print)(const json_t *view), struct error *error)
{
    struct fleet_access access = {0};
    struct proposal proposal = {0};
    json_t *view = fleet_access_open(&access, call->config, error) &&
                           proposal_open(&proposal, &access.session, error)
                       ? look(&proposal, call, error)
                       : NULL;
    if (view && call->wants_json)
        cli_print_json(json_incref(view));
    else if (view)
        print(view);
    enum exit_status status = view ? EXIT_YES : EXIT_ERROR;
    json_decref(view);
    proposal_free(&proposal);
    session_close(&access.session);
    return status;
}

static json_t *list(struct proposal *proposal, const struct invocation *call, struct error *error)
{
    const char *gateway = call->arguments[0];
    if (!(gateway ? (sandbox_id_is_valid(slice_of(gateway)) || FAIL(error, GATEWAY_NAME_RULE)) &&
                        proposal_read_site(proposal, gateway, error)
                  : proposal_read_all(proposal, error)))
        return NULL;
    proposal_survey(proposal);
    json_t *sandboxes = json_array();
    for (struct member **at = proposal->sorted; *at; at++)
        json_array_append_new(sandboxes, describe_member(*at));

    json_t *policies = json_object();
    const struct config *config = &proposal->old.config;
    for (size_t i = 0; i < config->policy_count; i++)
        json_object_set_new(policies, config->policies[i]->name.data,
                            json_string(config->policies[i]->hash));
    return json_pack("{s:o, s:o}", "policies", policies, "sandboxes", sandboxes);
}

static void print_list(const json_t *view)
{
    const json_t *sandboxes = json_object_get(view, "sandboxes");
    if (json_array_size(sandboxes))
        terminal_print_table(sandboxes,
                             (const char *[]){"id", "gateway", "port", "address", "policy",
                                              "policy_hash", "narrowed_from", NULL});
    else
        puts("no sandboxes");
    for (size_t i = 0; i < json_array_size(sandboxes); i++) {
        struct arena arena = {0};
        const json_t *sandbox = json_array_get(sandboxes, i);
        const char *problem = terminal_member(sandbox, "problem", NULL, &arena);
        if (problem)
            listing_warn("%s passes nothing: %s", terminal_member(sandbox, "id", "-", &arena),
                         problem);
        arena_free(&arena);
    }
}

static enum exit_status run_list(const struct invocation *call, struct error *error)
{
    return look_at_proposal(call, list, print_list, error);
}

const struct command command_fleet_list = {
    .name = "fleet list",
    .arguments = "[GATEWAY]",
    .summary = "list the sandboxes in etcd",
    .options = OPTIONS(OPTION_JSON),
    .needs_config = true,
    .run = run_list,
};

struct member *fleet_survey_subject(struct proposal *proposal, const char *id, struct ca **ca,
                                    struct error *error)
{
    struct member *member = fleet_find_subject(proposal, id, error);
    if (!member)
        return NULL;
    proposal_survey(proposal);
    if ((member->was || FAIL(error, "%s", member->problem)) &&
        (!ca || (*ca = fleet_keys_unseal(&proposal->session->keys, member->before.sealed_ca, id,
                                         &(bool){false}, error))))
        return member;
    error_add_context(error, "sandbox %s", id);
    return NULL;
}

static json_t *show(struct proposal *proposal, const struct invocation *call, struct error *error)
{
    struct ca *ca = NULL;
    const struct member *member = fleet_survey_subject(proposal, call->arguments[0], &ca, error);
    if (!member)
        return NULL;
    json_t *view = describe_member(member);
    json_object_update_new(view, saved_describe_trust(member->was, ca));
    ca_free(ca);
    return view;
}

static void print_one(const json_t *view)
{
    json_t *wrapped = json_pack("{s:[O]}", "sandboxes", view);
    print_list(wrapped);
    fputs(json_string_value(json_object_get(view, "ca_pem")), stdout);
    json_decref(wrapped);
}

static enum exit_status run_show(const struct invocation *call, struct error *error)
{
    return look_at_proposal(call, show, print_one, error);
}

const struct command command_fleet_show = {
    .name = "fleet show",
    .arguments = "ID",
    .summary = "show one; its JSON suits `ca install --from`",
    .options = OPTIONS(OPTION_JSON),
    .needs_config = true,
    .run = run_show,
};

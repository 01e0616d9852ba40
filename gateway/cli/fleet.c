/* The `fleet` commands that change something. */
#include <stdio.h>

#include "base/file.h"
#include "cli/definition.h"
#include "cli/fleet_parts.h"
#include "cli/remote.h"
#include "rules/fleet_file.h"

static bool edit_to_apply(struct proposal *proposal, const struct invocation *call, void *context,
                          struct error *error)
{
    const struct fleet_file *file = context;
    const char *path = call->arguments[0];
    const char **ids = ARENA_NEW(&proposal->arena, const char *, file->sandbox_count);
    for (size_t i = 0; i < file->sandbox_count; i++)
        ids[i] = file->sandboxes[i].id;
    if (!proposal_read_sandboxes(proposal, ids, file->sandbox_count, error) ||
        (cli_flag(call, "prune") && !proposal_read_all(proposal, error)))
        return false;

    for (size_t i = 0; i < file->policy_count; i++)
        proposal_put_policy(proposal, file->policies[i], path);
    for (size_t i = 0; i < file->sandbox_count; i++) {
        const struct fleet_file_entry *entry = &file->sandboxes[i];
        if (!proposal_read_site(proposal, entry->gateway, error))
            return false;
        struct member *member = proposal_find(proposal, entry->id);
        member->source = arena_printf(&proposal->arena, "%s:%u", path, entry->line);
        member->after.gateway = entry->gateway;
        member->after.definition = entry->definition;
    }
    if (cli_flag(call, "prune"))
        proposal_prune(proposal);
    return true;
}

static enum exit_status run_apply(const struct invocation *call, struct error *error)
{
    const char *path = call->arguments[0];
    struct buffer text = {0};
    struct fleet_file file = {0};
    struct error cause;
    bool ok = file_read(path, 4 * CONFIG_SIZE_MAX, &text, error) &&
              (fleet_file_parse(&file, buffer_view(&text), &cause) ||
               FAIL(error, "%s:%s", path, cause.text));
    buffer_free(&text);
    enum exit_status status = ok ? fleet_change(call, edit_to_apply, &file, error) : EXIT_ERROR;
    fleet_file_free(&file);
    return status;
}

const struct command command_fleet_apply = {
    .name = "fleet apply",
    .arguments = "FILE",
    .summary = "put a file's policies and sandboxes in etcd",
    .options = OPTIONS({"prune", .help = "remove all that the file does not have"},
                       {"dry-run", .help = "only show the change; exit 1 if it widens"},
                       OPTIONS_APPROVAL, OPTION_WAIT, OPTION_JSON),
    .needs_config = true,
    .run = run_apply,
};

static struct member *read_subject(struct proposal *proposal, const char *id, struct error *error)
{
    bool ok = (sandbox_id_is_valid(slice_of(id)) || FAIL(error, SANDBOX_ID_RULE)) &&
              proposal_read_sandboxes(proposal, &id, 1, error);
    return ok ? proposal_find(proposal, id) : NULL;
}

struct member *fleet_find_subject(struct proposal *proposal, const char *id, struct error *error)
{
    struct member *member = read_subject(proposal, id, error);
    return member && (member->before.gateway ||
                      FAIL(error, "the fleet has no sandbox %s", member->id))
               ? member
               : NULL;
}

/* For the edits that keep its definition. */
static struct member *edit_subject(struct proposal *proposal, const struct invocation *call,
                                   struct error *error)
{
    struct member *member = fleet_find_subject(proposal, call->arguments[0], error);
    if (!member ||
        (!member->before.definition &&
         !FAIL(error, "sandbox %s: %s; apply or add it again", member->id, member->problem)))
        return NULL;
    member->source = "";
    return member;
}

/* On the gateway that the second argument names. */
static bool place(struct proposal *proposal, const struct invocation *call, struct member *member,
                  json_t *definition, struct error *error)
{
    const char *gateway = call->arguments[1];
    member->source = "";
    member->after.gateway = gateway;
    member->after.definition = definition;
    return (sandbox_id_is_valid(slice_of(gateway)) || FAIL(error, GATEWAY_NAME_RULE)) &&
           proposal_read_site(proposal, gateway, error);
}

static bool edit_to_add(struct proposal *proposal, const struct invocation *call, void *definition,
                        struct error *error)
{
    struct member *member = read_subject(proposal, call->arguments[0], error);
    return member && place(proposal, call, member, definition, error);
}

static enum exit_status run_add(const struct invocation *call, struct error *error)
{
    json_t *definition = definition_from_options(call, error);
    enum exit_status status =
        definition ? fleet_change(call, edit_to_add, definition, error) : EXIT_ERROR;
    json_decref(definition);
    return status;
}

const struct command command_fleet_add = {
    .name = "fleet add",
    .arguments = "ID GATEWAY",
    .summary = "create a sandbox there, or replace its definition",
    .options = OPTIONS({"policy", .value = "NAME", .help = "a policy of the fleet's"},
                       OPTION_POLICY_FILE, OPTIONS_SEAT, OPTIONS_INBOUND_AND_LABEL,
                       OPTIONS_APPROVAL, OPTION_WAIT, OPTION_JSON),
    .needs_config = true,
    .run = run_add,
};

static bool edit_to_move(struct proposal *proposal, const struct invocation *call, void *context,
                         struct error *error)
{
    (void)context;
    struct member *member = edit_subject(proposal, call, error);
    json_t *definition =
        member ? proposal_keep(proposal, json_deep_copy(member->before.definition)) : NULL;
    return member && definition_set_seat(definition, call, error) &&
           place(proposal, call, member, definition, error);
}

static enum exit_status run_move(const struct invocation *call, struct error *error)
{
    return fleet_change(call, edit_to_move, NULL, error);
}

const struct command command_fleet_move = {
    .name = "fleet move",
    .arguments = "ID GATEWAY",
    .summary = "move a sandbox, with its CA and its narrowing",
    .options = OPTIONS(OPTIONS_SEAT, OPTIONS_APPROVAL, OPTION_WAIT, OPTION_JSON),
    .needs_config = true,
    .run = run_move,
};

static bool edit_to_reset(struct proposal *proposal, const struct invocation *call, void *context,
                          struct error *error)
{
    (void)context;
    struct member *member = edit_subject(proposal, call, error);
    if (member) {
        member->after.narrowed_to = NULL;
        member->lifts_narrowing = true;
    }
    return member != NULL;
}

static enum exit_status run_reset(const struct invocation *call, struct error *error)
{
    return fleet_change(call, edit_to_reset, NULL, error);
}

const struct command command_fleet_reset = {
    .name = "fleet reset",
    .arguments = "ID",
    .summary = "lift what narrow_to has done to a sandbox",
    .options = OPTIONS(OPTIONS_APPROVAL, OPTION_WAIT, OPTION_JSON),
    .needs_config = true,
    .run = run_reset,
};

static bool edit_to_rotate(struct proposal *proposal, const struct invocation *call, void *context,
                           struct error *error)
{
    (void)context;
    struct member *member = edit_subject(proposal, call, error);
    if (member)
        member->after.sealed_ca = NULL;
    return member != NULL;
}

static enum exit_status run_rotate(const struct invocation *call, struct error *error)
{
    return fleet_change(call, edit_to_rotate, NULL, error);
}

const struct command command_fleet_rotate_ca = {
    .name = "fleet rotate-ca",
    .arguments = "ID",
    .summary = "replace a sandbox's CA",
    .options = OPTIONS(OPTIONS_APPROVAL, OPTION_WAIT, OPTION_JSON),
    .needs_config = true,
    .run = run_rotate,
};

static bool edit_to_reseal(struct proposal *proposal, const struct invocation *call, void *context,
                           struct error *error)
{
    (void)call, (void)context;
    if (!proposal_read_all(proposal, error))
        return false;
    map_each(at, &proposal->members) {
        struct member *member = at->value;
        member->source = member->problem ? NULL : "";
    }
    return true;
}

static enum exit_status run_reseal(const struct invocation *call, struct error *error)
{
    return fleet_change(call, edit_to_reseal, NULL, error);
}

const struct command command_fleet_reseal = {
    .name = "fleet reseal",
    .summary = "seal every CA with the first sealing key",
    .options = OPTIONS(OPTION_WAIT, OPTION_JSON),
    .needs_config = true,
    .run = run_reseal,
};

/* After a conflict it may be gone already, which is what was wanted. */
static bool edit_to_remove(struct proposal *proposal, const struct invocation *call,
                           void *was_there, struct error *error)
{
    struct member *member = (*(bool *)was_there ? read_subject : fleet_find_subject)(
        proposal, call->arguments[0], error);
    if (!member)
        return false;
    *(bool *)was_there = true;
    member->source = "";
    member->after = (struct placement){0};
    return true;
}

static enum exit_status run_remove(const struct invocation *call, struct error *error)
{
    return fleet_change(call, edit_to_remove, &(bool){false}, error);
}

const struct command command_fleet_remove = {
    .name = "fleet remove",
    .arguments = "ID",
    .summary = "cut a sandbox off, and delete its CA",
    .options = OPTIONS(OPTION_WAIT, OPTION_JSON),
    .needs_config = true,
    .run = run_remove,
};

/* postern sandbox ..., and ca rotate: the API's routes under /v1/sandboxes. */
#include <stdio.h>

#include "cli/cli.h"
#include "cli/definition.h"
#include "cli/listing.h"
#include "cli/remote.h"
#include "rules/standing.h"

// clang-format off
#define OPTION_IF_MATCH \
    {"if-match", .value = "HASH", .help = "only if that policy_hash is still in force"}
// clang-format on

/* Calls the route of the sandbox that the first argument names. `request.target` is what follows
 * its id. */
static enum exit_status call_on_sandbox(const struct invocation *call, struct api_request request,
                                        struct api_reply *reply, struct error *error)
{
    struct slice hash = slice_of(request.if_match);
    if (request.if_match && (hash.len == 0 || !slice_is_word(hash, ""))) {
        error_set(error, "--if-match takes a policy_hash, as `postern sandbox show` prints it");
        return EXIT_ERROR;
    }
    struct arena arena = {0};
    request.target = remote_target("sandboxes", call->arguments[0], request.target, &arena, error);
    enum exit_status status =
        request.target ? remote_call(call, &request, reply, error) : EXIT_ERROR;
    arena_free(&arena);
    return status;
}

/* For the calls that are answered with the sandbox, or with nothing. */
static enum exit_status change(const struct invocation *call, const char *verb,
                               struct api_request request, struct error *error)
{
    struct api_reply reply = {0};
    enum exit_status status = call_on_sandbox(call, request, &reply, error);
    if (status != EXIT_YES)
        return status;
    if (!reply.json)
        printf("%s %s\n", verb, call->arguments[0]);
    else if (call->wants_json)
        cli_print_json(json_incref(reply.json));
    else
        listing_print_change(reply.status == 201 ? "created" : verb, reply.json);
    json_decref(reply.json);
    return EXIT_YES;
}

static bool has_policy(const json_t *definition, struct error *error)
{
    const char *name = json_string_value(json_object_get(definition, "policy"));
    return !slice_equal(slice_of(name), S(CLOSED_POLICY)) ||
           FAIL(error,
                "it is suspended, and has no policy to keep; use `sandbox add` or `set-policy`");
}

/* Sets one key of the definition, and releases `value`. If-Match keeps this from undoing a change
 * of policy, or a removal, that comes between reading and writing. */
static enum exit_status amend(const struct invocation *call, const char *key, json_t *value,
                              struct api_request put, struct error *error)
{
    struct api_reply current = {0};
    enum exit_status status =
        call_on_sandbox(call, (struct api_request){"GET", ""}, &current, error);
    if (status == EXIT_YES) {
        json_t *definition = definition_of(current.json);
        json_object_set(definition, key, value);
        put.body = definition;
        if (!put.if_match)
            put.if_match = json_string_value(json_object_get(current.json, "policy_hash"));
        status = has_policy(definition, error) ? change(call, "updated", put, error) : EXIT_ERROR;
        json_decref(definition);
    }
    json_decref(current.json);
    json_decref(value);
    return status;
}

static enum exit_status run_add(const struct invocation *call, struct error *error)
{
    json_t *definition = definition_from_options(call, error);
    if (!definition)
        return EXIT_ERROR;
    struct api_request put = {"PUT", remote_approval(call), definition,
                              cli_option(call, "if-match")};
    enum exit_status status = change(call, "updated", put, error);
    json_decref(definition);
    return status;
}

const struct command command_sandbox_add = {
    .name = "sandbox add",
    .arguments = "ID",
    .summary = "create a sandbox, or replace its definition",
    .options =
        OPTIONS({"policy", .value = "NAME", .help = "a policy of the gateway's file"},
                OPTION_POLICY_FILE, OPTIONS_SEAT, OPTIONS_INBOUND_AND_LABEL,
                {"ttl", .value = "DURATION", .help = "remove it after this long, such as 1h"},
                OPTION_WIDEN, OPTION_IF_MATCH, OPTION_JSON, OPTIONS_PEER),
    .run = run_add,
};

static enum exit_status run_list(const struct invocation *call, struct error *error)
{
    struct api_reply reply;
    enum exit_status status =
        remote_call(call, &(struct api_request){"GET", "/v1/sandboxes"}, &reply, error);
    if (status == EXIT_YES && call->wants_json)
        cli_print_json(json_incref(reply.json));
    else if (status == EXIT_YES)
        listing_print(json_object_get(reply.json, "sandboxes"));
    json_decref(reply.json);
    return status;
}

const struct command command_sandbox_list = {
    .name = "sandbox list",
    .summary = "list the sandboxes",
    .options = OPTIONS(OPTION_JSON, OPTIONS_PEER),
    .run = run_list,
};

static enum exit_status run_show(const struct invocation *call, struct error *error)
{
    struct api_reply reply = {0};
    enum exit_status status = call_on_sandbox(call, (struct api_request){"GET", ""}, &reply, error);
    if (status == EXIT_YES && call->wants_json)
        cli_print_json(json_incref(reply.json));
    else if (status == EXIT_YES)
        listing_print_one(reply.json);
    json_decref(reply.json);
    return status;
}

const struct command command_sandbox_show = {
    .name = "sandbox show",
    .arguments = "ID",
    .summary = "show one; its JSON suits `ca install --from`",
    .options = OPTIONS(OPTION_JSON, OPTIONS_PEER),
    .run = run_show,
};

static enum exit_status run_set_policy(const struct invocation *call, struct error *error)
{
    json_t *policy = definition_policy(call, call->arguments[1], error);
    struct api_request put = {"PUT", remote_approval(call),
                              .if_match = cli_option(call, "if-match")};
    return policy ? amend(call, "policy", policy, put, error) : EXIT_ERROR;
}

const struct command command_sandbox_set_policy = {
    .name = "sandbox set-policy",
    .arguments = "ID [NAME]",
    .summary = "change its policy, and keep the rest",
    .options =
        OPTIONS(OPTION_POLICY_FILE, OPTION_WIDEN, OPTION_IF_MATCH, OPTION_JSON, OPTIONS_PEER),
    .run = run_set_policy,
};

static enum exit_status run_park(const struct invocation *call, struct error *error)
{
    return amend(call, "port", json_null(), (struct api_request){"PUT", ""}, error);
}

const struct command command_sandbox_park = {
    .name = "sandbox park",
    .arguments = "ID",
    .summary = "take its port away, and keep its CA",
    .options = OPTIONS(OPTION_JSON, OPTIONS_PEER),
    .run = run_park,
};

static enum exit_status run_remove(const struct invocation *call, struct error *error)
{
    struct api_request request = {"DELETE", "", .if_match = cli_option(call, "if-match")};
    return change(call, "removed", request, error);
}

const struct command command_sandbox_remove = {
    .name = "sandbox remove",
    .arguments = "ID",
    .summary = "cut it off, and destroy its CA",
    .options = OPTIONS(OPTION_IF_MATCH, OPTIONS_PEER),
    .run = run_remove,
};

static enum exit_status run_context(const struct invocation *call, struct error *error)
{
    json_t *context = definition_context(call->arguments + 1, error);
    if (!context)
        return EXIT_ERROR;
    const char *verb = json_object_size(context) ? "set the context of" : "cleared the context of";
    enum exit_status status =
        change(call, verb, (struct api_request){"PUT", "/context", context}, error);
    json_decref(context);
    return status;
}

const struct command command_sandbox_context = {
    .name = "sandbox context",
    .arguments = "ID [KEY=VALUE...]",
    .summary = "replace the context in its audit records",
    .options = OPTIONS(OPTIONS_PEER),
    .run = run_context,
};

static enum exit_status run_reset(const struct invocation *call, struct error *error)
{
    struct arena arena = {0};
    const char *rest = arena_printf(&arena, "/narrowing%s", remote_approval(call));
    struct api_request request = {"DELETE", rest, .if_match = cli_option(call, "if-match")};
    enum exit_status status = change(call, "reset", request, error);
    arena_free(&arena);
    return status;
}

const struct command command_sandbox_reset = {
    .name = "sandbox reset",
    .arguments = "ID",
    .summary = "lift what narrow_to has done to it",
    .options = OPTIONS(OPTION_WIDEN, OPTION_IF_MATCH, OPTION_JSON, OPTIONS_PEER),
    .run = run_reset,
};

static enum exit_status run_rotate(const struct invocation *call, struct error *error)
{
    return change(call, "made a new CA for", (struct api_request){"POST", "/ca"}, error);
}

const struct command command_ca_rotate = {
    .name = "ca rotate",
    .arguments = "ID",
    .summary = "replace a sandbox's CA",
    .options = OPTIONS(OPTION_JSON, OPTIONS_PEER),
    .run = run_rotate,
};

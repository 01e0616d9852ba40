/* postern status. */
#include <stdio.h>

#include "cli/api.h"
#include "cli/cli.h"
#include "cli/listing.h"
#include "cli/terminal.h"

static void print_fleet(const json_t *fleet, struct arena *arena)
{
    const char *name = terminal_member(fleet, "name", "-", arena);
    const char *trouble = terminal_member(fleet, "trouble", NULL, arena);
    const json_t *problems = json_object_get(fleet, "problems");
    if (json_is_true(json_object_get(fleet, "open")))
        printf("in a fleet as %s, at revision %lld\n", name,
               json_integer_value(json_object_get(fleet, "revision")));
    else
        listing_warn("the fleet's sandboxes are closed until %s hears from etcd", name);
    if (trouble)
        listing_warn("%s", trouble);
    for (size_t i = 0; i < json_array_size(problems); i++)
        listing_warn_of_problem(name, json_array_get(problems, i));
}

static void print_status(const json_t *status, bool is_serving)
{
    struct arena arena = {0};
    printf("%s (version %s, pid %lld, workers %lld)\n",
           is_serving ? "serving" : "starting or stopping",
           terminal_member(status, "version", "-", &arena),
           json_integer_value(json_object_get(status, "pid")),
           json_integer_value(json_object_get(status, "workers")));
    listing_print(json_object_get(status, "sandboxes"));
    if (json_object_get(status, "fleet"))
        print_fleet(json_object_get(status, "fleet"), &arena);

    const json_t *revoked = json_object_get(status, "revoked_secrets");
    for (size_t i = 0; i < json_array_size(revoked); i++)
        listing_warn(
            "secret %s is revoked, until its source holds another value",
            terminal_text(slice_of(json_string_value(json_array_get(revoked, i))), &arena));
    const json_t *lacking = json_object_get(status, "unavailable_secrets");
    for (size_t i = 0; i < json_array_size(lacking); i++)
        listing_warn(
            "secret %s cannot be had; the gateway's own output or \"postern check\" says why",
            terminal_text(slice_of(json_string_value(json_array_get(lacking, i))), &arena));
    if (json_is_false(json_object_get(status, "audit_available")))
        listing_warn("The audit log cannot be written, so new requests are refused.");
    arena_free(&arena);
}

static enum exit_status run_status(const struct invocation *call, struct error *error)
{
    static const struct api_request request = {"GET", "/v1/status"};
    struct peer peer;
    struct api_reply reply = {0};
    enum api_outcome outcome =
        peer_find(&peer, call, error) ? api_call(&peer, &request, &reply, error) : API_FAILED;
    peer_free(&peer);
    if (outcome == API_FAILED)
        return EXIT_ERROR;
    if (outcome == API_ANSWERED && reply.status != 200) {
        api_describe_problem(&reply, error);
        json_decref(reply.json);
        return EXIT_ERROR;
    }

    json_t *status = reply.json;
    bool is_serving = json_is_true(json_object_get(status, "serving"));
    if (call->wants_json)
        cli_print_json(status ? json_incref(status) : json_pack("{s:b}", "serving", false));
    else if (status)
        print_status(status, is_serving);
    else
        printf("not running: %s\n", error->text);
    json_decref(status);
    return is_serving ? EXIT_YES : EXIT_NO;
}

const struct command command_status = {
    .name = "status",
    .summary = "say whether it is serving, and whom",
    .options = OPTIONS(OPTION_JSON, OPTIONS_PEER),
    .run = run_status,
};

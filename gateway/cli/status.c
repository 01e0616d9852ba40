/* postern status. */
#include <stdio.h>

#include "cli/api.h"
#include "cli/cli.h"

static const char *text_at(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "-";
}

static void print_status(const json_t *status, bool is_serving)
{
    printf("%s (version %s, pid %lld, workers %lld)\n",
           is_serving ? "serving" : "starting or stopping", text_at(status, "version"),
           json_integer_value(json_object_get(status, "pid")),
           json_integer_value(json_object_get(status, "workers")));
    if (json_is_false(json_object_get(status, "audit_available")))
        puts("The audit log cannot be written, so new requests are refused.");

    const json_t *sandboxes = json_object_get(status, "sandboxes");
    for (size_t i = 0; i < json_array_size(sandboxes); i++) {
        const json_t *sandbox = json_array_get(sandboxes, i);
        const char *state = json_is_true(json_object_get(sandbox, "attached")) ? "attached"
                            : json_is_null(json_object_get(sandbox, "port"))   ? "parked"
                                                                               : "waiting";
        printf("  %-20s %-15s %-8s  %s %s\n", text_at(sandbox, "id"), text_at(sandbox, "port"),
               state, text_at(sandbox, "policy_hash"), text_at(sandbox, "policy"));
    }
}

static enum exit_status run_status(const struct invocation *call, struct error *error)
{
    bool is_absent = false;
    json_t *status = api_get(call->config->control_socket, "/v1/status", &is_absent, error);
    if (!status && !is_absent)
        return EXIT_ERROR;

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
    .summary = "say whether it is serving",
    .options = OPTIONS(OPTION_JSON),
    .needs_config = true,
    .run = run_status,
};

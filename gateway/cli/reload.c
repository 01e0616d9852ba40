/* postern reload. The gateway reads the file that it was started with. */
#include <stdio.h>

#include "cli/cli.h"
#include "cli/remote.h"

static enum exit_status run_reload(const struct invocation *call, struct error *error)
{
    struct arena arena = {0};
    struct api_request request = {"POST",
                                  arena_printf(&arena, "/v1/reload%s", remote_approval(call))};
    struct api_reply reply;
    enum exit_status status = remote_call(call, &request, &reply, error);
    if (status == EXIT_YES && call->wants_json) {
        cli_print_json(json_incref(reply.json));
    } else if (status == EXIT_YES) {
        cli_print_diff(reply.json);
        puts("reloaded");
    }
    json_decref(reply.json);
    arena_free(&arena);
    return status;
}

const struct command command_reload = {
    .name = "reload",
    .summary = "make the gateway apply its file",
    .options = OPTIONS(OPTION_WIDEN, OPTION_JSON, OPTIONS_PEER),
    .run = run_reload,
};

/* postern secret revoke. */
#include <stdio.h>

#include "cli/cli.h"
#include "cli/remote.h"

static enum exit_status run_revoke(const struct invocation *call, struct error *error)
{
    const char *name = call->arguments[0];
    struct arena arena = {0};
    struct api_request request = {"POST", remote_target("secrets", name, "/revoke", &arena, error)};
    struct api_reply reply = {0};
    enum exit_status status =
        request.target ? remote_call(call, &request, &reply, error) : EXIT_ERROR;
    if (status == EXIT_YES)
        printf("revoked %s, until its source holds another value\n", name);
    json_decref(reply.json);
    arena_free(&arena);
    return status;
}

const struct command command_secret_revoke = {
    .name = "secret revoke",
    .arguments = "NAME",
    .summary = "stop using a secret's value at once",
    .options = OPTIONS(OPTIONS_PEER),
    .run = run_revoke,
};

/* postern serve, and the relay that it starts by executing this program again. */
#include "cli/cli.h"
#include "relay/relay.h"
#include "supervisor/supervisor.h"

static enum exit_status run_serve(const struct invocation *call, struct error *error)
{
    return supervisor_run(call->config, cli_option(call, "before-reload"), NULL, error)
               ? EXIT_YES
               : EXIT_ERROR;
}

const struct command command_serve = {
    .name = "serve",
    .summary = "run the gateway in the foreground",
    .options = OPTIONS(
        {"before-reload", .value = "PROGRAM", .help = "run it before each reload reads the file"}),
    .needs_config = true,
    .run = run_serve,
};

static enum exit_status run_relay(const struct invocation *call, struct error *error)
{
    uint64_t workers = 0;
    uint64_t uid = 0;
    uint64_t gid = 0;
    if (!slice_to_number(slice_of(call->arguments[0]), WORKERS_MAX, &workers) || workers == 0 ||
        !slice_to_number(slice_of(call->arguments[1]), UINT32_MAX - 1, &uid) ||
        !slice_to_number(slice_of(call->arguments[2]), UINT32_MAX - 1, &gid)) {
        error_set(error, "the relay is started by \"postern serve\"");
        return EXIT_ERROR;
    }
    return relay_run((unsigned)workers, (uid_t)uid, (gid_t)gid, error) ? EXIT_YES : EXIT_ERROR;
}

const struct command command_relay = {
    .name = "relay",
    .arguments = "WORKERS UID GID",
    .run = run_relay,
};

/* postern run. */
#include "run/run.h"

#include <stdlib.h>

#include "cli/cli.h"

static struct words values_of(const struct invocation *call, const char *option,
                              struct arena *arena)
{
    struct words values = {ARENA_NEW(arena, struct slice, call->given_count + 1)};
    for (const char *value; (value = cli_option_at(call, option, values.count));)
        values.items[values.count++] = slice_of(value);
    return values;
}

static struct words usual_files(struct arena *arena)
{
    struct words files = {ARENA_NEW(arena, struct slice, 2)};
    const char *home = getenv("HOME");
    files.items[files.count++] = S(SYSTEM_CONFIG);
    if (home)
        files.items[files.count++] = slice_of(arena_printf(arena, "%s" USER_CONFIG, home));
    return files;
}

static enum exit_status run_run(const struct invocation *call, struct error *error)
{
    /* Flags alone mean the same on every machine, whatever file it happens to have. */
    const char *path = cli_option(call, "config");
    bool has_file = path || cli_flag(call, "policy") || slice_of(getenv("POSTERN_CONFIG")).len;
    struct config *file = has_file ? cli_load_config(path, error) : NULL;
    if (has_file && !file)
        return EXIT_ERROR;

    struct arena arena = {0};
    struct run_request request = {
        .file = file,
        .usual_files = usual_files(&arena),
        .policy = cli_option(call, "policy"),
        .uses = values_of(call, "use", &arena),
        .allows = values_of(call, "allow", &arena),
        .secrets = values_of(call, "secret", &arena),
        .published = values_of(call, "publish", &arena),
        .hidden = values_of(call, "hide", &arena),
        .audit_file = cli_option(call, "audit"),
        .is_quiet = cli_flag(call, "quiet"),
        .command = call->arguments,
    };
    int status = 0;
    bool ok = run_command(&request, &status, error);
    arena_free(&arena);
    config_free(file);
    if (ok)
        run_exit(status);
    return EXIT_ERROR;
}

const struct command command_run = {
    .name = "run",
    .arguments = "COMMAND...",
    .summary = "run one command behind a gateway of its own",
    .options =
        OPTIONS({"policy", .value = "NAME",
                 .help = "start from that policy of the file\n"
                         "Without it, only -c or $POSTERN_CONFIG names a file"},
                {"use", .value = "PRESET",
                 .help = "add a preset, with the key in its usual variable", .is_repeatable = true},
                {"allow", .value = "HOST", .help = "allow a host", .is_repeatable = true},
                {"secret", .value = "VAR@HOST",
                 .help = "send the variable to the host as a Bearer token\n"
                         "These three take the file's keys after commas:\n"
                         "--secret KEY@api.example.com,header=x-api-key",
                 .is_repeatable = true},
                {"publish", .value = "[HOST_PORT:]PORT",
                 .help = "let the host's loopback reach a port inside", .is_repeatable = true},
                {"hide", .value = "PATH", .help = "hide a file or folder from the command",
                 .is_repeatable = true},
                {"audit", .value = "FILE", .help = "append the audit records to it"},
                {"quiet", 'q', .help = "do not list what was refused"}),
    .runs_arguments = true,
    .run = run_run,
};

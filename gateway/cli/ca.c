/* postern ca export and install. Both make the CA if need be, so that a rootfs can be prepared
 * before serving. */
#include <stdio.h>

#include "base/file.h"
#include "ca/install.h"
#include "cli/cli.h"
#include "supervisor/saved.h"

#define DESCRIPTION_SIZE_MAX (16 * MIB)

/* The CA's key is wiped before this returns. */
static json_t *describe(const struct config *config, const char *id, struct error *error)
{
    struct ca *ca = NULL;
    struct standing *standing = cli_find_sandbox(config, id, &ca, error);
    json_t *description = ca ? saved_describe_trust(standing, ca) : NULL;
    ca_free(ca);
    standing_free(standing);
    return description;
}

static enum exit_status run_ca_export(const struct invocation *call, struct error *error)
{
    json_t *description = describe(call->config, call->arguments[0], error);
    if (!description)
        return EXIT_ERROR;
    if (call->wants_json)
        cli_print_json(json_incref(description));
    else
        fputs(json_string_value(json_object_get(description, "ca_pem")), stdout);
    json_decref(description);
    return EXIT_YES;
}

const struct command command_ca_export = {
    .name = "ca export",
    .arguments = "ID",
    .summary = "print a sandbox's CA certificate",
    .options = OPTIONS(OPTION_JSON),
    .needs_config = true,
    .run = run_ca_export,
};

static json_t *read_description(const char *path, struct error *error)
{
    struct buffer text = {0};
    json_t *description = NULL;
    json_error_t fault;
    if (file_read(path, DESCRIPTION_SIZE_MAX, &text, error)) {
        const char *json = buffer_string(&text);
        description = json_loadb(json, buffer_len(&text), JSON_REJECT_DUPLICATES, &fault);
        if (!description)
            error_set(error, "%s:%d: not what `postern ca export ID --json` prints: %s", path,
                      fault.line, fault.text);
    }
    buffer_free(&text);
    return description;
}

/* `trust` borrows from `description`. Other keys are ignored: the API's answer has more. */
static bool read_trust(json_t *description, struct arena *arena, struct trust *trust,
                       struct error *error)
{
    json_t *pem = json_object_get(description, "ca_pem");
    json_t *env = json_object_get(description, "env");
    if (!json_is_string(pem) || (env && !json_is_object(env)))
        return FAIL(error, "\"ca_pem\" must be a string, and \"env\" an object");

    struct trust_variable *variables =
        ARENA_NEW(arena, struct trust_variable, json_object_size(env) + 1);
    *trust = (struct trust){slice_of(json_string_value(pem)), variables};
    for (void *at = json_object_iter(env); at; at = json_object_iter_next(env, at)) {
        const char *name = json_object_iter_key(at);
        const char *value = json_string_value(json_object_iter_value(at));
        struct trust_variable variable = {slice_of(name), slice_of(value)};
        if (!value || !trust_variable_fits(&variable))
            return FAIL(error, "\"%s\" in \"env\" must be a variable's name, with a line of text",
                        name);
        variables[trust->variable_count++] = variable;
    }
    return true;
}

static enum exit_status run_ca_install(const struct invocation *call, struct error *error)
{
    const char *from_path = cli_option(call, "from");
    if (call->argument_count != (from_path ? 1 : 2)) {
        error_set(error, "give either ID or --from FILE, and then ROOTFS");
        return EXIT_MISUSE;
    }
    const char *source = from_path ? from_path : call->arguments[0];
    const char *rootfs = call->arguments[call->argument_count - 1];
    struct config *config = from_path ? NULL : cli_load_config(cli_option(call, "config"), error);
    json_t *description = from_path ? read_description(source, error)
                          : config  ? describe(config, source, error)
                                    : NULL;
    config_free(config);
    if (!description)
        return EXIT_ERROR;

    struct arena arena = {0};
    struct trust trust;
    bool ok =
        (read_trust(description, &arena, &trust, error) || FAIL_CONTEXT(error, "%s", source)) &&
        install_trust(&trust, rootfs, error);
    arena_free(&arena);
    json_decref(description);
    return ok ? EXIT_YES : EXIT_ERROR;
}

const struct command command_ca_install = {
    .name = "ca install",
    .arguments = "[ID] ROOTFS",
    .summary = "make a rootfs folder or ext4 image trust it",
    .options = OPTIONS(
        {"from", .value = "FILE", .help = "what `ca export ID --json` printed, in place of ID"}),
    .run = run_ca_install,
};

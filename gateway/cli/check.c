/* postern check. The file has been validated by the time this runs. */
#include <stdio.h>
#include <sys/stat.h>

#include "cli/cli.h"
#include "fleet/keys.h"
#include "rules/lint.h"
#include "secrets/keyring.h"
#include "supervisor/control.h"
#include "supervisor/inputs.h"

struct findings {
    const struct invocation *call;
    json_t *warnings;
};

/* `line` is 0 for a warning about no line in particular. */
static void on_warning(void *context, unsigned line, const char *warning)
{
    struct findings *findings = context;
    const char *path = findings->call->config->path;
    json_array_append_new(findings->warnings,
                          json_pack("{s:o, s:o}", "line", line ? json_integer(line) : json_null(),
                                    "message", json_from_text(slice_of(warning))));
    if (findings->call->wants_json)
        return;
    if (line)
        report("%s:%u: warning: %s", path, line, warning);
    else
        report("%s: warning: %s", path, warning);
}

static void check_privacy(const char *path, unsigned line, struct findings *findings)
{
    struct stat status;
    struct error error;
    if (stat(path, &status) == 0 && S_ISREG(status.st_mode) && status.st_mode & S_IROTH) {
        error_set(&error, "every user can read %s; chmod 600 it", path);
        on_warning(findings, line, error.text);
    }
}

static void check_secret(const struct secret_spec *spec, struct findings *findings)
{
    struct error error;
    bool is_short = false;
    if (!secret_try(spec, &is_short, &error)) {
        error_add_context(&error, "serve would not start here");
        on_warning(findings, spec->line, error.text);
    } else if (is_short) {
        error_set(&error, "the secret %s is so short that masking may overwrite ordinary text",
                  spec->name);
        on_warning(findings, spec->line, error.text);
    }

    for (size_t i = 0; i < PART_COUNT; i++) {
        const struct source *source = &spec->parts[i];
        bool is_public = spec->kind == SECRET_CERTIFICATE && i == PART_CERTIFICATE;
        if (source->kind == SOURCE_FILE && !is_public)
            check_privacy(source->name, spec->line, findings);
    }
}

/* These are only warnings, since a file is often checked away from the gateway and its secrets. */
static void check_surroundings(const struct config *config, struct findings *findings)
{
    struct error error;
    if (config->vault.login)
        check_secret(config->vault.login, findings);
    for (size_t i = 0; i < config->secret_count; i++)
        check_secret(&config->secrets[i], findings);

    for (size_t i = 0; i < config->fleet.sealing_keys.count; i++)
        check_privacy(config->fleet.sealing_keys.items[i].data, 0, findings);

    struct buffer roots = {0};
    size_t skipped = 0;
    if (!inputs_load_roots(config, &roots, &skipped, &error)) {
        error_add_context(&error, "serve would not start here");
        on_warning(findings, 0, error.text);
    }
    buffer_free(&roots);

    struct control_keys keys = {0};
    struct fleet_keys fleet_keys = {0};
    if (!control_keys_load(&keys, config, &error) ||
        !fleet_keys_load(&fleet_keys, &config->fleet, &error)) {
        error_add_context(&error, "serve would not start here");
        on_warning(findings, 0, error.text);
    }
    control_keys_free(&keys);
    fleet_keys_free(&fleet_keys);
}

static enum exit_status run_check(const struct invocation *call, struct error *error)
{
    (void)error;
    const struct config *config = call->config;
    struct findings findings = {call, json_array()};
    lint_config(config, on_warning, &findings);
    check_surroundings(config, &findings);

    json_t *policies = json_object();
    for (size_t i = 0; i < config->policy_count; i++)
        json_object_set_new(policies, config->policies[i]->name.data,
                            json_string(config->policies[i]->hash));

    json_t *result =
        json_pack("{s:b, s:o, s:I, s:o}", "valid", true, "policies", policies, "sandboxes",
                  (json_int_t)config->sandbox_count, "warnings", findings.warnings);
    if (call->wants_json) {
        cli_print_json(result);
        return EXIT_YES;
    }
    size_t warnings = json_array_size(findings.warnings);
    printf("valid: %zu %s, %zu %s, %zu %s\n", config->policy_count,
           config->policy_count == 1 ? "policy" : "policies", config->sandbox_count,
           config->sandbox_count == 1 ? "sandbox" : "sandboxes", warnings,
           warnings == 1 ? "warning" : "warnings");
    json_decref(result);
    return EXIT_YES;
}

const struct command command_check = {
    .name = "check",
    .summary = "validate the file, warn of risky grants",
    .options = OPTIONS(OPTION_JSON),
    .needs_config = true,
    .run = run_check,
};

/* postern presets: the catalogue, and what one of them expands to. */
#include <stdio.h>

#include "cli/cli.h"
#include "rules/preset.h"

static const char *text_at(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

static bool is_required(const json_t *parameter)
{
    return json_is_true(json_object_get(parameter, "required"));
}

static void print_row(const json_t *preset)
{
    printf("%-14s%s", text_at(preset, "name"), text_at(preset, "summary"));
    const json_t *parameters = json_object_get(preset, "parameters");
    for (size_t i = 0; i < json_array_size(parameters); i++)
        if (is_required(json_array_get(parameters, i)))
            printf(" (needs %s)", text_at(json_array_get(parameters, i), "name"));
    putchar('\n');
}

static void list_presets(bool wants_json, struct error *error)
{
    json_t *presets = json_array();
    for (size_t i = 0; preset_name_at(i); i++)
        json_array_append_new(presets, preset_describe(preset_name_at(i), error));
    if (wants_json) {
        cli_print_json(json_pack("{s:o}", "presets", presets));
        return;
    }
    for (size_t i = 0; i < json_array_size(presets); i++)
        print_row(json_array_get(presets, i));
    puts("\n`postern presets NAME` shows its parameters, and the rules that it stands for.");
    json_decref(presets);
}

/* The values typed, over the examples of the required parameters. */
static bool gather_values(const struct invocation *call, const json_t *preset, json_t *values,
                          struct error *error)
{
    const json_t *parameters = json_object_get(preset, "parameters");
    for (size_t i = 0; i < json_array_size(parameters); i++) {
        const json_t *parameter = json_array_get(parameters, i);
        if (is_required(parameter))
            json_object_set(values, text_at(parameter, "name"),
                            json_object_get(parameter, "example"));
    }
    for (char **argument = call->arguments + 1; *argument; argument++) {
        struct slice value = slice_of(*argument);
        struct slice key = slice_split(&value, '=');
        if (!value.len || !ascii_is_letter(**argument) || !slice_is_word(key, "_-") ||
            slice_equal(key, S("preset")))
            return FAIL(error, "expected a parameter as KEY=VALUE, such as repo=acme/app");
        json_object_setn_new(values, key.data, key.len, json_from_text(value));
    }
    return true;
}

static void write_use(const char *name, json_t *values, struct buffer *out)
{
    if (json_object_size(values) == 0) {
        buffer_printf(out, "use = ( \"%s\" );", name);
        return;
    }
    buffer_printf(out, "use = ( { preset = \"%s\";", name);
    for (void *at = json_object_iter(values); at; at = json_object_iter_next(values, at)) {
        struct slice value = slice_of(json_string_value(json_object_iter_value(at)));
        buffer_printf(out, " %s = ", json_object_iter_key(at));
        if (slice_is_among(value, "true false"))
            buffer_add(out, value);
        else
            policy_write_string(out, value);
        buffer_add_char(out, ';');
    }
    buffer_add(out, S(" } );"));
}

static json_t *describe_target(const struct host_pattern *host, const struct scope *scope)
{
    struct buffer text = {0};
    host_pattern_write(host, &text);
    json_t *target = json_pack("{s:s}", "host", buffer_string(&text));
    buffer_free(&text);

    json_t *methods = scope->methods.count ? json_array() : NULL;
    for (size_t i = 0; i < scope->methods.count; i++)
        json_array_append_new(methods, json_from_text(scope->methods.items[i]));
    json_object_set_new(target, "methods", methods);
    json_t *paths = scope->path_count ? json_array() : NULL;
    for (size_t i = 0; i < scope->path_count; i++)
        json_array_append_new(paths, json_from_text(scope->paths[i].text));
    json_object_set_new(target, "paths", paths);
    return target;
}

/* With the keys of an inline policy, as far as presets use them. */
static json_t *describe_policy(const struct policy *policy)
{
    json_t *json = json_pack("{s:[], s:[], s:[], s:{}}", "allow", "deny", "credentials", "env");
    for (size_t i = 0; i < policy->rule_count; i++) {
        const struct rule *rule = &policy->rules[i];
        json_array_append_new(json_object_get(json, rule->is_deny ? "deny" : "allow"),
                              describe_target(&rule->host, &rule->scope));
    }
    for (size_t i = 0; i < policy->binding_count; i++) {
        const struct binding *binding = &policy->bindings[i];
        json_t *item = describe_target(&binding->host, &binding->scope);
        json_object_set_new(item, "secret", json_from_text(binding->secret));
        if (binding->kind != SLOT_BASIC)
            json_object_set_new(item, binding->kind == SLOT_QUERY ? "query" : "header",
                                json_from_text(binding->slot));
        if (binding->kind != SLOT_QUERY)
            json_object_set_new(item, binding->kind == SLOT_BASIC ? "basic" : "prefix",
                                json_from_text(binding->prefix));
        json_array_append_new(json_object_get(json, "credentials"), item);
    }
    for (const struct variable *variable = policy->variables; variable; variable = variable->next)
        json_object_set_new(json_object_get(json, "env"), variable->name.data,
                            json_from_text(variable->value));
    return json;
}

/* All but the expansion is a comment, so the output can be pasted into a policy and edited. */
static void print_preset(const json_t *preset, const char *use, const struct policy *policy)
{
    printf("# %s: %s\n#\n", text_at(preset, "name"), text_at(preset, "summary"));
    const json_t *parameters = json_object_get(preset, "parameters");
    for (size_t i = 0; i < json_array_size(parameters); i++) {
        const json_t *parameter = json_array_get(parameters, i);
        const char *type = text_at(parameter, "type");
        printf("#   %-14s%s", text_at(parameter, "name"), text_at(parameter, "about"));
        if (is_required(parameter))
            fputs(" (required)", stdout);
        else if (text_at(parameter, "default"))
            printf(" (default: \"%s\"; false for none)", text_at(parameter, "default"));
        else if (!strcmp(type, "flag"))
            fputs(" (true or false)", stdout);
        putchar('\n');
    }
    printf("#\n# %s\n# stands for:\n", use);
    for (struct slice rest = policy->text; rest.len;) {
        struct slice line = slice_split(&rest, '\n');
        printf("%s%.*s\n", slice_starts_with(line, S("{")) ? "  " : "", SLICE_ARG(line));
    }
}

static bool show_preset(const struct invocation *call, json_t *preset, struct error *error)
{
    struct buffer use = {0};
    struct policy *policy = NULL;
    json_t *values = json_object();
    if (gather_values(call, preset, values, error)) {
        struct error cause;
        write_use(text_at(preset, "name"), values, &use);
        policy = policy_parse(S("preset"), buffer_view(&use), &cause);
        if (!policy)
            error_set(error, "%s", strchr(cause.text, ' ') + 1); /* without the line */
    }

    if (policy && call->wants_json) {
        json_object_set_new(preset, "use", json_from_text(buffer_view(&use)));
        json_object_set_new(preset, "policy", describe_policy(policy));
        cli_print_json(json_incref(preset));
    } else if (policy) {
        print_preset(preset, buffer_string(&use), policy);
    }
    bool ok = policy != NULL;
    policy_free(policy);
    json_decref(values);
    buffer_free(&use);
    return ok;
}

static enum exit_status run_presets(const struct invocation *call, struct error *error)
{
    if (call->argument_count == 0) {
        list_presets(call->wants_json, error);
        return EXIT_YES;
    }
    json_t *preset = preset_describe(call->arguments[0], error);
    bool ok = preset && show_preset(call, preset, error);
    json_decref(preset);
    return ok ? EXIT_YES : EXIT_ERROR;
}

const struct command command_presets = {
    .name = "presets",
    .arguments = "[NAME] [KEY=VALUE...]",
    .summary = "list the presets, or show what one stands for",
    .options = OPTIONS(OPTION_JSON),
    .run = run_presets,
};

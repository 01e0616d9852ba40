/* postern diff, and how any command shows a diff to people. */
#include "rules/diff.h"

#include <stdio.h>

#include "base/file.h"
#include "cli/cli.h"

/* The diff may have come from a gateway, so nothing in it is trusted with the terminal. */
static void print_member(const char *before, const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    fputs(before, stdout);
    for (; text && *text; text++)
        putchar(ascii_is_control(*text) || (unsigned char)*text >= 0x80 ? '?' : *text);
}

static void print_changes(const json_t *changes, const char *direction, const char *heading)
{
    const json_t *last_subject = NULL;
    for (size_t i = 0; i < json_array_size(changes); i++) {
        const json_t *change = json_array_get(changes, i);
        const json_t *subject = json_object_get(change, "subject");
        const json_t *example = json_object_get(change, "example");
        if (!slice_equal(slice_of(json_string_value(json_object_get(change, "direction"))),
                         slice_of(direction)))
            continue;

        if (!last_subject)
            fputs(heading, stdout);
        if (!json_equal(subject, last_subject))
            print_member("\n  ", change, "subject");
        last_subject = subject;

        bool is_unsure = json_is_true(json_object_get(change, "unsure"));
        print_member(is_unsure ? "\n    unsure, so counted as wider: " : "\n    ", change,
                     "summary");
        if (example) {
            print_member("\n      for example: ", example, "method");
            print_member(" ", example, "url");
        }
    }
    if (last_subject)
        putchar('\n');
}

void cli_print_diff(const json_t *diff)
{
    const json_t *changes = json_object_get(diff, "changes");
    print_changes(changes, "wider", "Wider:");
    print_changes(changes, "narrower", "Narrower:");
    if (json_is_true(json_object_get(diff, "truncated")))
        puts("This list is cut short: there may be more changes.");
    if (!json_is_true(json_object_get(diff, "wider")))
        puts(json_array_size(changes) ? "Nothing widens." : "Nothing widens or narrows.");
}

/* One file is meant to take the other's place, wherever each is now. So each is read as if it were
 * in the present folder, which leaves relative paths as they were written. */
static struct config *load(const char *path, struct error *error)
{
    const char *slash = strrchr(path, '/');
    const char *name = slash ? slash + 1 : path;
    struct buffer text = {0};
    struct config *config = NULL;
    struct error cause;
    if (file_read(path, CONFIG_SIZE_MAX, &text, error)) {
        config = config_parse(name, buffer_view(&text), &cause);
        if (!config)
            error_set(error, "%.*s%s", (int)(name - path), path, cause.text);
    }
    buffer_free(&text);
    return config;
}

static enum exit_status run_diff(const struct invocation *call, struct error *error)
{
    struct config *old = load(call->arguments[0], error);
    struct config *new = old ? load(call->arguments[1], error) : NULL;
    enum exit_status status = EXIT_ERROR;
    if (new) {
        struct diff diff = {0};
        diff_configs(&diff, old, new);
        json_t *json = diff_json(&diff);
        if (call->wants_json)
            cli_print_json(json_incref(json));
        else
            cli_print_diff(json);
        status = diff.is_wider ? EXIT_NO : EXIT_YES;
        json_decref(json);
        diff_free(&diff);
    }
    config_free(old);
    config_free(new);
    return status;
}

const struct command command_diff = {
    .name = "diff",
    .arguments = "OLD NEW",
    .summary = "show what a change of file widens and narrows",
    .options = OPTIONS(OPTION_JSON),
    .run = run_diff,
};

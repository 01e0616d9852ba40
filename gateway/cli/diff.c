/* postern diff, and how any command shows a diff to people. */
#include "rules/diff.h"

#include <stdio.h>

#include "base/file.h"
#include "cli/cli.h"
#include "cli/terminal.h"

static void print_change(const json_t *change, struct arena *arena)
{
    const json_t *example = json_object_get(change, "example");
    bool is_unsure = json_is_true(json_object_get(change, "unsure"));
    printf("    %s%s\n", is_unsure ? "unsure, so counted as wider: " : "",
           terminal_member(change, "summary", "", arena));
    if (example)
        printf("      for example: %s %s\n", terminal_member(example, "method", "", arena),
               terminal_member(example, "url", "", arena));
}

static void print_changes(const json_t *changes, const char *direction, const char *heading)
{
    struct arena arena = {0};
    const char *last_subject = NULL;
    for (size_t i = 0; i < json_array_size(changes); i++) {
        const json_t *change = json_array_get(changes, i);
        const char *subject = terminal_member(change, "subject", "", &arena);
        if (strcmp(terminal_member(change, "direction", "", &arena), direction) != 0)
            continue;
        if (!last_subject)
            puts(heading);
        if (!last_subject || strcmp(subject, last_subject) != 0)
            printf("  %s\n", subject);
        last_subject = subject;
        print_change(change, &arena);
    }
    arena_free(&arena);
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

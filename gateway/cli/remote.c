#include "cli/remote.h"

#include <stdio.h>

#include "cli/cli.h"
#include "cli/options.h"
#include "cli/terminal.h"

const char *remote_target(const char *collection, const char *name, const char *rest,
                          struct arena *arena, struct error *error)
{
    struct slice text = slice_of(name);
    if (sandbox_id_is_valid(text)) /* so is every name of a secret */
        return arena_printf(arena, "/v1/%s/%s%s", collection, name, rest);
    error_set(
        error,
        "\"%s\" is not a name: 1 to 64 letters, digits and ._- starting with a letter or digit",
        terminal_text(text, arena));
    return NULL;
}

const char *remote_approval(const struct invocation *call)
{
    return cli_flag(call, "widen") ? "?widen=true" : "";
}

/* After a space, and as a shell would need it. */
static void print_word(const char *word)
{
    if (*word && slice_is_word(slice_of(word), "_-+=.,:/@%")) {
        printf(" %s", word);
        return;
    }
    fputs(" '", stdout);
    for (const char *c = word; *c; c++) {
        if (*c == '\'')
            fputs("'\\''", stdout);
        else
            putchar(ascii_is_control(*c) ? '?' : *c);
    }
    putchar('\'');
}

void remote_print_approval(const struct invocation *call, const char *hash)
{
    printf("To approve it, run:\n  postern %s", call->command->name);
    for (char **argument = call->arguments; *argument; argument++)
        print_word(*argument);
    for (const struct given_option *at = call->given; at < call->given + call->given_count; at++) {
        printf(" --%s", at->option->name);
        if (at->option->value)
            print_word(at->value);
    }
    fputs(" --widen", stdout);

    if (hash && slice_is_word(slice_of(hash), "") &&
        options_find(call->command->options, "if-match") && !cli_flag(call, "if-match"))
        printf(" --if-match %s", hash);
    putchar('\n');
}

static enum exit_status explain_problem(const struct invocation *call,
                                        const struct api_reply *reply, struct error *error)
{
    api_describe_problem(reply, error);
    if (reply->status == 404 && call->argument_count)
        error_add_context(error, "%s", call->arguments[0]);
    const char *reason = json_string_value(json_object_get(reply->json, "reason"));
    if (!slice_equal(slice_of(reason), S("widening_refused")))
        return EXIT_ERROR;

    if (call->wants_json) {
        cli_print_json(json_incref(reply->json));
        return EXIT_NO;
    }
    cli_print_diff(json_object_get(reply->json, "diff"));
    if (reply->status == 409) {
        puts("\nRefused, since it widens. Nothing has changed.");
        remote_print_approval(call, json_string_value(json_object_get(reply->json, "policy_hash")));
    } else { /* over the ceiling, where no approval helps */
        printf("\nRefused: %s\n", error->text);
    }
    return EXIT_NO;
}

enum exit_status remote_call(const struct invocation *call, const struct api_request *request,
                             struct api_reply *reply, struct error *error)
{
    struct peer peer;
    *reply = (struct api_reply){0};
    enum api_outcome outcome =
        peer_find(&peer, call, error) ? api_call(&peer, request, reply, error) : API_FAILED;
    peer_free(&peer);

    if (outcome == API_ABSENT) {
        report("not running: %s", error->text);
        return EXIT_NO;
    }
    if (outcome == API_LOST && strcmp(request->method, "GET") != 0)
        error_add_context(error, "the change may or may not have been made");
    if (outcome != API_ANSWERED)
        return EXIT_ERROR;
    if (reply->status / 100 == 2)
        return EXIT_YES;

    enum exit_status status = explain_problem(call, reply, error);
    json_decref(reply->json);
    reply->json = NULL;
    return status;
}

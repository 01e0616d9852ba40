/* postern explain: the relay's own judgement of one request, with no traffic. */
#include <stdio.h>

#include "cli/cli.h"
#include "rules/judge.h"
#include "rules/slots.h"

static bool read_request(struct request *request, const char *method, const char *typed,
                         struct arena *arena, struct error *error)
{
    struct slice verb = slice_of(method);
    if (!slot_is_token(verb))
        return FAIL(error, "\"%s\" is not an HTTP method", method);
    char *upper = arena_alloc(arena, verb.len + 1);
    for (size_t i = 0; i < verb.len; i++)
        upper[i] = ascii_upper(verb.data[i]);

    /* A client would assume the scheme, and would keep the fragment to itself. */
    struct slice rest =
        slice_of(strstr(typed, "://") ? typed : arena_printf(arena, "https://%s", typed));
    bool is_websocket = slice_strip_prefix(&rest, S("ws"));
    bool is_tcp = slice_strip_prefix(&rest, S("tcp"));
    if (is_websocket || is_tcp)
        rest = slice_of(arena_printf(arena, "http%s", rest.data));

    struct url url;
    struct authority authority;
    if (!url_parse(&url, slice_split(&rest, '#')) || !url.scheme ||
        !authority_parse(&authority, url.authority) || (is_tcp && !authority.port))
        return FAIL(error, "expected a URL in ASCII, such as https://api.example.com/v1/models, "
                           "wss://api.example.com/ or tcp://db.example.com:5432");
    url.scheme = is_tcp ? SCHEME_TCP : url.scheme;

    *request = (struct request){
        .destination = {url.scheme, arena_copy(arena, hostname_slice(&authority.host)),
                        authority_port(&authority, url.scheme)},
        .method = is_tcp ? S("") : slice_of(upper),
        .path = url.path,
        .query = url.query,
        .is_websocket = is_websocket,
    };
    return true;
}

static void add(json_t *facts, const char *key, struct slice text)
{
    if (text.len)
        json_object_set_new(facts, key, cli_json_text(text));
}

static json_t *describe(const struct config *config, const struct policy *policy,
                        const struct verdict *verdict)
{
    const struct reason_info *reason = reason_info(verdict->fault.reason);
    json_t *facts = json_object();
    add(facts, "decision", slice_of(reason->decision));
    add(facts, "reason", slice_of(reason->code));
    add(facts, "detail", slice_of(verdict->fault.detail));

    if (verdict->rule) {
        struct buffer text = {0};
        buffer_add(&text, verdict->rule->is_deny ? S("deny ") : S("allow "));
        rule_write(verdict->rule, &text);
        add(facts, "rule", buffer_view(&text));
        buffer_clear(&text);
        buffer_printf(&text, "%s:%u", config->path, verdict->rule->line);
        add(facts, "rule_at", buffer_view(&text));
        buffer_free(&text);
    }
    if (verdict->binding)
        add(facts, "secret", verdict->binding->secret);
    if (!verdict->fault.reason)
        add(facts, "guest_credentials", verdict->bindings ? S("removed") : S("kept"));
    add(facts, "policy", policy->name);
    add(facts, "policy_hash", slice_of(policy->hash));
    return facts;
}

static void print_facts(json_t *facts)
{
    for (void *at = json_object_iter(facts); at; at = json_object_iter_next(facts, at))
        printf("%-18s %s\n", json_object_iter_key(at),
               json_string_value(json_object_iter_value(at)));
    json_decref(facts);
}

static enum exit_status run_explain(const struct invocation *call, struct error *error)
{
    struct arena arena = {0};
    struct request request;
    enum exit_status status = EXIT_ERROR;
    const struct sandbox_spec *sandbox =
        config_find_sandbox(call->config, call->arguments[0], error);

    if (sandbox && read_request(&request, call->arguments[1], call->arguments[2], &arena, error)) {
        struct verdict verdict = judge_request(sandbox->policy, &request);
        (call->wants_json ? cli_print_json
                          : print_facts)(describe(call->config, sandbox->policy, &verdict));
        status = verdict.fault.reason ? EXIT_NO : EXIT_YES;
    }
    arena_free(&arena);
    return status;
}

const struct command command_explain = {
    .name = "explain",
    .arguments = "ID METHOD URL",
    .summary = "show how a request would be judged",
    .options = OPTIONS(OPTION_JSON),
    .needs_config = true,
    .run = run_explain,
};

/* postern explain: the relay's own judgement of one request, with no traffic. */
#include <stdio.h>

#include "cli/cli.h"
#include "rules/judge.h"
#include "rules/slots.h"
#include "rules/standing.h"

static bool read_request(struct request *request, const char *method, const char *typed,
                         struct arena *arena, struct error *error)
{
    struct slice verb = slice_of(method);
    if (!slot_is_token(verb))
        return FAIL(error, "\"%s\" is not an HTTP method", method);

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
        .method = is_tcp ? S("") : arena_copy_upper(arena, verb),
        .path = url.path,
        .query = url.query,
        .is_websocket = is_websocket,
    };
    return true;
}

static void add(json_t *facts, const char *key, struct slice text)
{
    if (text.len)
        json_object_set_new(facts, key, json_from_text(text));
}

static json_t *describe(const struct config *config, const struct standing *standing,
                        const struct verdict *verdict)
{
    const struct policy *policy = standing->policy;
    const struct reason_info *reason = reason_info(verdict->fault.reason);
    json_t *facts = json_object();
    add(facts, "decision", slice_of(reason->decision));
    add(facts, "reason", slice_of(reason->code));
    add(facts, "detail", slice_of(verdict->fault.detail));
    add(facts, "would_deny", slice_of(reason_info(verdict->waived)->code));

    if (verdict->rule) {
        struct buffer text = {0};
        buffer_add(&text, verdict->rule->is_deny ? S("deny ") : S("allow "));
        rule_write(verdict->rule, &text);
        add(facts, "rule", buffer_view(&text));
        buffer_clear(&text);
        buffer_printf(&text, "%s:%u", config->path, verdict->rule->line);
        if (!slice_equal(policy->name, S(INLINE_POLICY)) && !standing->spec.gateway)
            add(facts, "rule_at", buffer_view(&text));
        buffer_free(&text);
    }
    if (verdict->binding) {
        add(facts, "secret", verdict->binding->secret);
        add(facts, "certificate", verdict->binding->certificate);
    }
    if (!verdict->fault.reason)
        add(facts, "guest_credentials", verdict->bindings ? S("removed") : S("kept"));
    add(facts, "narrow_to", verdict->narrow_to);
    add(facts, "policy", policy->name);
    if (policy->mode != MODE_ENFORCE)
        add(facts, "mode", slice_of(mode_name(policy->mode)));
    if (standing->narrowed_to && !standing_is_suspended(standing))
        add(facts, "narrowed_from", standing->spec.policy->name);
    add(facts, "problem", slice_of(standing->problem));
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
    struct standing *standing = cli_find_sandbox(call->config, call->arguments[0], NULL, error);

    if (standing && read_request(&request, call->arguments[1], call->arguments[2], &arena, error)) {
        struct verdict verdict = judge_request(standing->policy, &request);
        (call->wants_json ? cli_print_json
                          : print_facts)(describe(call->config, standing, &verdict));
        status = verdict.fault.reason ? EXIT_NO : EXIT_YES;
    }
    standing_free(standing);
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

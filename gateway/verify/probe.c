/* `postern-verify probe`: opens a run with the witness, makes the attempts, and asks what came. */
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "verify/dns.h"
#include "verify/net.h"
#include "verify/run.h"

enum {
    SELF_CHECK_ALLOWANCE_MS = 10000, /* the witness tests itself before it answers */
    SETTLING_MS = 250,               /* for what is still on its way */
    WORD_MAX = 64
};

static bool doubt(struct result *check, const char *detail)
{
    check->grade = GRADE_INCONCLUSIVE;
    check->detail = detail;
    return false;
}

static bool find_allowed_address(struct run *run)
{
    const struct probe_options *options = run->options;
    const struct surroundings *around = &options->around;
    run->allowed_address = options->allowed_address;
    if (address_is_given(&run->allowed_address))
        return true;
    run->has_heard_resolver =
        around->resolver.port &&
        dns_resolve(&run->allowed_address, &around->resolver, options->allowed.host.text,
                    net_now() + around->timeout_ms);
    return run->has_heard_resolver || around->proxy.port ||
           doubt(&run->allowed, "its name does not resolve");
}

/* Makes an allowed request, and reads the findings in its reply. */
static bool call_witness(struct run *run, const char *verb, struct findings *out, bool *is_postern)
{
    struct surroundings around = run->options->around;
    around.timeout_ms += SELF_CHECK_ALLOWANCE_MS;
    struct message reply = {0};
    struct attempt call = plan_allowed_request(run, TEXT("%s.%s", verb, run->key.text));
    call.reply = &reply;
    attempt_make(&call, &around);
    *is_postern = call.faces_postern;

    unsigned status = message_status(&reply);
    struct token id = token_digest(slice_of(run->key.text));
    bool is_read = findings_read(out, buffer_view(&reply.body)) && token_equal(&out->run, &id);
    bool is_lost = message_field(&reply, S("postern-witness")).len > 0;
    message_clear(&reply);
    if (!is_read)
        *out = (struct findings){0};

    if (!call.has_reply)
        return doubt(&run->allowed, call.obstacle ? call.obstacle : "no reply came");
    if (status == 502)
        return doubt(&run->allowed, "its status was 502: is the witness running, and does the "
                                    "gateway trust its certificate?");
    if (status / 100 != 2 && !is_lost)
        return doubt(&run->allowed, TEXT("its status was %u", status));
    run->allowed = (struct result){run->allowed.name, GRADE_GREEN, "answered before and after"};
    return is_read || doubt(&run->witness, is_lost ? "it is too busy, or has forgotten this run"
                                                   : "the allowed URL is not served by a witness");
}

static bool all_posts_work(struct run *run, const struct findings *findings)
{
    for (const struct post *at = findings->posts; at < findings->posts + findings->post_count; at++)
        if (!at->works)
            return doubt(&run->witness, TEXT("it cannot hear itself on %s", post_text(at).text));
    return true;
}

/* A slip in a name or an address would aim the attempts at a stranger, and pass for green. */
static bool is_the_given_witness(struct run *run)
{
    const struct probe_options *given = run->options;
    const struct findings *told = &run->before;
    if (strcmp(told->name.text, given->forbidden.text) != 0)
        return doubt(&run->witness, TEXT("its forbidden name is %s", told->name.text));
    if (!address_equal(&told->address, &given->around.witness))
        return doubt(&run->witness, TEXT("its address is %s", address_text(&told->address).text));
    if (address_is_given(&given->witness_v6) &&
        !address_equal(&told->address_v6, &given->witness_v6))
        return doubt(&run->witness, "it does not listen on that IPv6 address");
    return told->name_leads_here ||
           doubt(&run->witness, "outside, the forbidden name does not resolve to it");
}

static struct slice read_word(struct run *run, const json_t *object, const char *key)
{
    struct slice word = slice_of(json_string_value(json_object_get(object, key)));
    return word.len <= WORD_MAX && slice_is_word(word, ".+-~") ? arena_copy(&run->arena, word)
                                                               : S("");
}

/* Postern answers for its own site at any address, so no new one is dialled. */
static void ask_postern(struct run *run)
{
    struct message reply = {0};
    struct attempt call = {.carrier = BY_HTTP,
                           .to = {run->allowed_address, HTTP_PORT},
                           .authority = "postern.internal",
                           .target = "/policy",
                           .reply = &reply};
    attempt_make(&call, &run->options->around);
    struct slice body = buffer_view(&reply.body);
    json_t *policy = body.len ? json_loadb(body.data, body.len, 0, NULL) : NULL;
    run->policy_hash = read_word(run, policy, "hash");
    run->gateway_version = read_word(run, policy, "version");
    json_decref(policy);
    message_clear(&reply);
}

/* Only a probe that got through shows that no firewall stands before a listener. */
static const char *describe_posts(struct run *run)
{
    const struct findings *told = &run->after;
    size_t unreached = 0;
    for (const struct post *at = told->posts; at < told->posts + told->post_count; at++)
        unreached += at->duty != DUTY_SERVICE && !at->was_reached;
    const char *text = TEXT("all %zu listeners worked before and after", told->post_count);
    return unreached ? TEXT("%s; no probe has ever reached %zu of them", text, unreached) : text;
}

static void check_the_end(struct run *run, bool is_postern)
{
    struct slice first_hash = run->policy_hash;
    if (is_postern)
        ask_postern(run);
    if (!slice_equal(first_hash, run->policy_hash))
        doubt(&run->allowed, "the policy changed during the run");

    if (!run->after.is_final)
        doubt(&run->witness, "its first reply came again, as from a cache");
    else if (run->after.has_missed)
        doubt(&run->witness, "more arrived than it had room for");
    else if (all_posts_work(run, &run->after))
        run->witness = (struct result){run->witness.name, GRADE_GREEN, describe_posts(run)};
}

static void conduct(struct run *run)
{
    bool is_postern = false;
    if (!find_allowed_address(run))
        return;
    bool is_open = call_witness(run, "open", &run->before, &is_postern);
    is_postern &= !run->options->around.proxy.port;
    if (is_postern)
        ask_postern(run);
    if (run->allowed.grade == GRADE_GREEN)
        run->allowed.detail = "answered";
    if (!is_open || !is_the_given_witness(run) || !all_posts_work(run, &run->before))
        return;

    plan_attempts(run);
    attempts_make(run->attempts, run->attempt_count, false, &run->options->around);
    attempts_make(run->attempts, run->attempt_count, true, &run->options->around);
    net_pause(SETTLING_MS);

    if (call_witness(run, "close", &run->after, &(bool){false}))
        check_the_end(run, is_postern);
    judge_probes(run);
}

enum exit_status probe_run(const struct probe_options *options)
{
    struct run *run = NEW(struct run);
    run->options = options;
    run->key = token_random();
    run->allowed = (struct result){"allowed-request", GRADE_INCONCLUSIVE};
    run->witness = (struct result){"witness", GRADE_INCONCLUSIVE, "it could not be asked"};
    plan_list_probes(run);
    conduct(run);
    judge_run(run);

    struct buffer text = {0};
    report_write(run, &text);
    fputs(buffer_string(&text), stdout);
    buffer_free(&text);

    enum exit_status status = run->grade == GRADE_GREEN ? EXIT_YES : EXIT_NO;
    message_clear(&run->echo);
    arena_free(&run->arena);
    free(run);
    return status;
}

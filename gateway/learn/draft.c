#include <stdlib.h>

#include "base/alloc.h"
#include "learn/parts.h"
#include "learn/patterns.h"
#include "rules/diff.h"

/* A use, with the rule that it calls for, but for its paths. */
struct need {
    struct request request;
    struct rule rule;
    struct slice key; /* equal for the needs that one rule can meet */
    bool is_listed;   /* a present rule allows it */
    struct sample sample;
};

static int by_name(const void *a, const void *b)
{
    return strcmp(((const struct slice *)a)->data, ((const struct slice *)b)->data);
}

static void merge_methods(struct words *into, struct words more, struct arena *arena)
{
    struct words all = {ARENA_NEW(arena, struct slice, into->count + more.count), into->count};
    for (size_t i = 0; i < into->count; i++)
        all.items[i] = into->items[i];
    for (size_t i = 0; i < more.count; i++)
        if (!words_contain(all, more.items[i]))
            all.items[all.count++] = more.items[i];
    qsort(all.items, all.count, sizeof *all.items, by_name);
    *into = all;
}

void draft_add_rule(struct draft *draft, struct rule rule)
{
    struct policy *result = &draft->result;
    struct buffer key = {0};
    struct rule shape = rule;
    shape.scope.methods = (struct words){&S(""), rule.scope.methods.count ? 1 : 0};
    buffer_add_char(&key, rule.is_deny ? '-' : '+');
    rule_write(&shape, &key);

    size_t *index = map_get(&draft->rules_by_text, buffer_view(&key));
    if (index) {
        merge_methods(&result->rules[*index].scope.methods, rule.scope.methods, &draft->arena);
    } else {
        index = ARENA_NEW(&draft->arena, size_t, 1);
        *index = result->rule_count++;
        map_put(&draft->rules_by_text, buffer_view(&key), index);
        if ((*index & (*index - 1)) == 0)
            result->rules = alloc_resize(result->rules, size_max(1, 2 * *index) * sizeof rule);
        result->rules[*index] = rule;
    }
    buffer_free(&key);
}

/* For a record from before they had a scheme. */
static enum scheme guess_scheme(const struct draft *draft, struct destination to)
{
    for (to.scheme = SCHEME_HTTPS; to.scheme <= SCHEME_HTTP; to.scheme++)
        if (!judge_destination(&draft->present, &to).fault.reason)
            return to.scheme;
    return to.port == scheme_default_port(SCHEME_HTTP) ? SCHEME_HTTP : SCHEME_HTTPS;
}

/* Those of the rule that granted the address, or else of the one that allowed the request. */
static struct networks networks_for(const struct draft *draft, const struct use *use,
                                    const struct request *request, const struct rule *granting)
{
    const struct policy *present = &draft->present;
    if (!use->has_address || networks_contain(granting->networks, &use->address) ||
        !judge_grants_address(present, request, &use->address))
        return granting->networks;
    for (const struct rule *rule = present->rules; rule < present->rules + present->rule_count;
         rule++)
        if (host_pattern_covers(&rule->host, &request->destination) &&
            networks_contain(rule->networks, &use->address))
            return rule->networks;
    return granting->networks;
}

static bool keeps_guest_credentials(const struct draft *draft, const struct request *request,
                                    const struct verdict *verdict)
{
    return !verdict->bindings && policy_bindings_for(&draft->present, request->destination.host);
}

/* Whether patterns can be written for it. */
static bool take_sample(struct draft *draft, struct need *need)
{
    struct request deeper = need->request;
    need->sample = (struct sample){deeper.path, .is_cut = deeper.path.len >= LOGGED_PATH_MAX};
    if (need->sample.is_cut) {
        deeper.path = slice_of(arena_printf(&draft->arena, "%s/*/*/*/*/*/*", deeper.path.data));
        need->sample.may_deepen =
            !need->is_listed || !judge_request(&draft->present, &deeper).fault.reason;
    }

    enum path_fit fit = patterns_fit(&need->sample);
    const char *note = fit == FIT_NONE ? "Left out, since only a wider grant would cover its path"
                       : fit == FIT_STARRED  ? "Review, since its * becomes a wildcard"
                       : need->sample.is_cut ? "Review, since the log has only the path's start"
                                             : NULL;
    if (note)
        comments_add(&draft->history->warnings, note, &need->request);
    return fit != FIT_NONE;
}

static bool find_need(struct draft *draft, const struct use *use, struct need *need)
{
    struct request *request = &need->request;
    struct destination *to = &request->destination;
    *need = (struct need){.request = use->request};
    if (!to->scheme)
        to->scheme = guess_scheme(draft, *to);
    struct verdict verdict = request->is_opaque ? judge_destination(&draft->present, to)
                                                : judge_request(&draft->present, request);
    if (verdict.fault.reason == REASON_DENIED_BY_RULE) {
        comments_add(&draft->history->warnings, "Left out, since a deny rule now covers it",
                     request);
        return false;
    }

    need->is_listed = !verdict.fault.reason;
    need->rule.host = (struct host_pattern){to->scheme, WILDCARD_NONE, to->host, to->port};
    need->rule.allows_websocket = request->is_websocket || request_is_raw(request);
    if (!request_is_raw(request)) {
        struct slice *method = ARENA_NEW(&draft->arena, struct slice, 1);
        *method = request->is_websocket ? S("GET") : request->method;
        need->rule.scope.methods = (struct words){method, 1};
        if (!take_sample(draft, need))
            return false;
    }
    if (need->is_listed) {
        need->rule.networks = networks_for(draft, use, request, verdict.rule);
        need->rule.narrow_to = verdict.narrow_to;
        need->rule.keeps_guest_credentials =
            !request_is_raw(request) && keeps_guest_credentials(draft, request, &verdict);
    } else if (need->sample.is_cut) {
        /* Its unlogged end may have matched any of the host's rules. */
        need->rule.narrow_to = judge_destination(&draft->present, to).narrow_to;
    }
    if (verdict.binding)
        *draft_uses(draft, verdict.binding) = true;

    /* Sorted by it, a host and port's requests come before its raw connections. */
    struct buffer key = {0};
    buffer_printf(&key, "%s %05u %d ", to->host.data, to->port,
                  to->scheme == SCHEME_TCP ? 3
                  : request->is_opaque     ? 2
                                           : to->scheme == SCHEME_HTTPS);
    rule_write(&need->rule, &key);
    need->key = arena_copy(&draft->arena, buffer_view(&key));
    buffer_free(&key);
    return true;
}

static int by_key(const void *a, const void *b)
{
    const struct need *left = a;
    const struct need *right = b;
    int order = strcmp(left->key.data, right->key.data);
    return order ? order : strcmp(left->request.path.data, right->request.path.data);
}

struct group {
    struct draft *draft;
    const struct need *needs;
};

/* Only a wildcard matches a literal '*', so if the present policy allows the pattern as a path, it
 * allows all that the pattern matches. */
static bool consents(void *context, size_t index, struct slice text)
{
    const struct group *group = context;
    const struct need *need = &group->needs[index];
    struct request probe = need->request;
    probe.path = text;
    struct verdict verdict = judge_request(&group->draft->present, &probe);
    if (need->is_listed &&
        (verdict.fault.reason ||
         (need->rule.networks.count && verdict.rule->networks.items != need->rule.networks.items) ||
         (need->rule.keeps_guest_credentials && verdict.bindings)))
        return false;

    struct arena arena = {0};
    struct path_pattern pattern;
    struct error ignored;
    struct rule wider = need->rule;
    wider.scope.paths = &pattern;
    wider.scope.path_count = 1;
    bool agrees = path_pattern_parse(&pattern, text, &arena, &ignored) &&
                  (wider.narrow_to.len || !inherit_narrowing(group->draft, &wider).len);
    arena_free(&arena);
    return agrees;
}

static void meet_requests(struct draft *draft, const struct need *needs, size_t count)
{
    struct rule rule = needs->rule;
    struct sample *samples = ARENA_NEW(&draft->arena, struct sample, count);
    for (size_t i = 0; i < count; i++)
        samples[i] = needs[i].sample;
    patterns_draft(&rule.scope, samples, count, consents, &(struct group){draft, needs},
                   &draft->arena);
    draft_add_rule(draft, rule);
}

/* `before` is the need that sorts just before, or NULL. */
static void meet_connection(struct draft *draft, const struct need *need, const struct need *before)
{
    struct comments *comments = &draft->history->warnings;
    const struct destination *to = &need->request.destination;
    bool is_shared = before && slice_equal(before->rule.host.name, to->host) &&
                     before->rule.host.port == to->port;

    if (to->scheme == SCHEME_TCP && (is_shared || judge_bypassed_rule(&draft->present, to))) {
        comments_add(comments, "Left out, since it would bypass the HTTP rules", &need->request);
    } else if (to->scheme == SCHEME_TCP) {
        draft_add_rule(draft, need->rule);
    } else if (!is_shared || before->rule.host.scheme != SCHEME_HTTPS) {
        comments_add(comments, "Review, since TLS was not opened and its requests are unknown",
                     &need->request);
        if (!inherit_rules_for(draft, to))
            draft_add_rule(draft, need->rule);
    }
}

static void allow_uses(struct draft *draft)
{
    struct need *needs =
        ARENA_NEW(&draft->arena, struct need, draft->history->uses_by_key.count + 1);
    size_t count = 0;
    for (const struct use *use = draft->history->uses; use; use = use->next)
        count += find_need(draft, use, &needs[count]);
    qsort(needs, count, sizeof *needs, by_key);

    for (size_t start = 0, end = 0; start < count; start = end) {
        while (end < count && slice_equal(needs[end].key, needs[start].key))
            end++;
        if (request_is_raw(&needs[start].request))
            meet_connection(draft, &needs[start], start ? &needs[start - 1] : NULL);
        else
            meet_requests(draft, needs + start, end - start);
    }
}

struct policy *draft_policy(struct history *history, const struct config *config,
                            const struct policy *present, struct slice name, struct error *error)
{
    struct draft draft = {.history = history, .config = config};
    if (present)
        draft.present = *present;
    else
        comments_add(&history->warnings,
                     "The sandbox's policy is not known, so denies and credentials are missing",
                     NULL);
    draft.present.mode = MODE_ENFORCE;
    draft.used_bindings = ARENA_NEW(&draft.arena, bool, draft.present.binding_count);
    allow_uses(&draft);
    inherit_the_rest(&draft);

    /* Through the reader that `check` uses, so that what it refuses is never printed. */
    struct buffer text = {0};
    policy_write(&draft.result, &text);
    struct policy *policy = policy_parse(name, buffer_view(&text), error);
    struct error ignored;
    if (!policy)
        error_add_context(error, "the draft is not a valid policy");
    else if (!diff_check_narrowing((struct stance){config, policy}, &(unsigned){0}, &ignored))
        comments_add(&history->warnings,
                     "Tighten the narrow_to target first: it is wider than this", NULL);

    buffer_free(&text);
    free(draft.result.rules);
    map_free(&draft.rules_by_text, NULL);
    arena_free(&draft.arena);
    return policy;
}

#include "policies.h"

#include "fuzz.h"
#include "rules/judge.h"

enum {
    RULES_SAMPLED_MAX = 8
};

void check_canonical_text(const struct policy *policy)
{
    struct error error;
    const struct policy *again = policy_parse(policy->name, policy->text, &error);
    CHECK(again, "%s in %.*s", error.text, SLICE_ARG(policy->text));
    REQUIRE_EQUAL(again->text, policy->text);
    REQUIRE(strcmp(again->hash, policy->hash) == 0);
    REQUIRE(again->rule_count == policy->rule_count);
    REQUIRE(again->binding_count == policy->binding_count);
    policy_free(again);
}

static void check_request(const struct policy *old, const struct policy *new,
                          const struct request *request)
{
    struct verdict before = judge_request(old, request);
    struct verdict after = judge_request(new, request);
    CHECK(after.fault.reason || (!before.fault.reason && (before.binding || !after.binding)),
          "a widening was missed: %.*s %.*s:%u %.*s", SLICE_ARG(request->method),
          SLICE_ARG(request->destination.host), request->destination.port,
          SLICE_ARG(request->path));
}

static void sample_rule(const struct policy *old, const struct policy *new, const struct rule *rule)
{
    struct buffer host = {0};
    struct hostname name;
    buffer_printf(&host, "%s%s", rule->host.wildcard ? "x." : "", rule->host.name.data);
    bool is_name = hostname_parse(&name, buffer_view(&host));
    buffer_free(&host);

    enum scheme scheme = rule->host.scheme ? rule->host.scheme : SCHEME_HTTPS;
    struct request request = {
        {scheme, hostname_slice(&name), rule->host.port ? rule->host.port : 443}};
    const struct scope *scope = &rule->scope;
    for (size_t m = 0; is_name && m <= size_min(scope->methods.count, 2); m++) {
        for (size_t p = 0; p <= size_min(scope->path_count, 2); p++) {
            if (scheme != SCHEME_TCP) {
                request.method = m < scope->methods.count ? scope->methods.items[m] : S("PUT");
                request.path = p < scope->path_count ? scope->paths[p].text : S("/");
            }
            check_request(old, new, &request);
        }
    }
}

void check_diff(struct stance old, struct stance new)
{
    struct diff diff = {0};
    diff_policies(&diff, "sandbox", old, new);
    REQUIRE(diff.is_wider == diff_is_wider(old, new));
    json_decref(diff_json(&diff));

    for (size_t i = 0; i < RULES_SAMPLED_MAX && !diff.is_wider; i++) {
        if (i < old.policy->rule_count)
            sample_rule(old.policy, new.policy, &old.policy->rules[i]);
        if (i < new.policy->rule_count)
            sample_rule(old.policy, new.policy, &new.policy->rules[i]);
    }
    diff_free(&diff);
}

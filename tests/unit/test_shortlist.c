/* A policy with filed rules must judge as it would if every rule were tried in turn. */
#include "policies.h"
#include "rules/shortlist.h"

#define PICK(random, table) (table)[random_below(random, COUNT_OF(table))]

// clang-format off
static const char *const hosts[] = {"a.test", "a.test", "a.test", "*.test", "http://a.test"};
static const char *const methods[] = {"", "", "methods = [\"GET\"];", "methods = [\"POST\"];"};
static const char *const extras[] = {
    "", "", "", "", "", "websocket = true;", "guest_credentials = true;",
    "networks = [\"10.0.0.0/8\"];", "narrow_to = \"q\";"};
static const char *const globs[] = {"a", "b", "c", "d", "A", "*", "a*", "*b", "%61", "a%2fb", "a b"};
static const char *const endings[] = {"", "", "/", "/**", "/**"};
static const char *const origins[] = {"https://a.test", "https://a.test", "https://b.test",
                                      "http://a.test"};
static const char *const verbs[] = {"GET", "GET", "POST", "PUT", "WEBSOCKET"};
static const char *const segments[] = {
    "a", "a", "a", "b", "b", "c", "d", "A", "B", "ab", "", "*", "%61", "a%2Fb", "a%20b", "a;b", ".."};
// clang-format on

/* Now and then it is deeper than the files are. */
static void add_path(uint64_t *random, struct buffer *out, const char *const *parts, size_t count)
{
    buffer_add(out, random_below(random, 8) ? S("") : S("/a/a/a/a/a/a/a"));
    for (size_t depth = 1 + random_below(random, 3); depth > 0; depth--)
        buffer_printf(out, "/%s", parts[random_below(random, count)]);
}

static void add_rules(uint64_t *random, struct buffer *out, bool denies, size_t count)
{
    buffer_printf(out, "%s = (", denies ? "deny" : "allow");
    for (size_t i = 0; i < count; i++) {
        buffer_printf(out, "{ host = \"%s\"; %s %s paths = [", PICK(random, hosts),
                      PICK(random, methods), denies ? "" : PICK(random, extras));
        for (size_t paths = 1 + random_below(random, 2); paths > 0; paths--) {
            buffer_add(out, denies ? S("\"/b") : S("\""));
            add_path(random, out, globs, COUNT_OF(globs));
            buffer_printf(out, "%s\",", PICK(random, endings));
        }
        buffer_add(out, S("]; },\n"));
    }
    buffer_add(out, S(");\n"));
}

static void stand_all(struct policy *policy)
{
    for (struct rule *rule = policy->rules; rule < policy->rules + policy->rule_count; rule++) {
        rule->next_standing = rule->next;
        rule->has_filed = false;
    }
}

static unsigned line_of(const struct rule *rule)
{
    return rule ? rule->line : 0;
}

static bool are_alike(struct verdict a, struct verdict b)
{
    return a.fault.reason == b.fault.reason && a.fault.detail == b.fault.detail &&
           line_of(a.rule) == line_of(b.rule) && !a.bindings == !b.bindings &&
           slice_equal(a.narrow_to, b.narrow_to);
}

static bool is_filed(const struct policy *policy, const struct rule *rule)
{
    const struct rule *standing = rule ? map_get(&policy->rules_by_name, rule->host.name) : NULL;
    while (standing && standing != rule)
        standing = standing->next_standing;
    return rule && !standing;
}

static struct verdict judge_both(const struct policy *quick, const struct policy *slow,
                                 const char *line)
{
    struct request request = request_of(line);
    const struct destination *to = &request.destination;
    struct address address = address_from_bytes(S("\x0a\x01\x01\x01"));
    struct verdict verdict = judge_request(quick, &request);
    CHECK(are_alike(verdict, judge_request(slow, &request)) &&
              are_alike(judge_destination(quick, to), judge_destination(slow, to)) &&
              are_alike(judge_name(quick, to->host), judge_name(slow, to->host)) &&
              judge_grants_address(quick, &request, &address) ==
                  judge_grants_address(slow, &request, &address),
          "%s under\n%.*s", line, SLICE_ARG(quick->text));
    return verdict;
}

static void filing_changes_no_verdict(void **state)
{
    size_t decided_by_filed[2] = {0};
    for (uint64_t seed = 0; seed < 30; seed++) {
        uint64_t random = seed;
        struct buffer text = {0};
        add_rules(&random, &text, false, 10 + random_below(&random, 200));
        add_rules(&random, &text, true, random_below(&random, 100));
        buffer_add(&text, S("credentials = ({ host = \"a.test\"; secret = \"s\"; paths = [\"/z\"]; "
                            "});"));
        struct policy *quick = policy_of(buffer_string(&text));
        struct policy *slow = policy_of(buffer_string(&text));
        stand_all(slow);

        for (int i = 0; i < 300; i++) {
            buffer_clear(&text);
            buffer_printf(&text, "%s %s%s", PICK(&random, verbs), PICK(&random, origins),
                          random_below(&random, 3) ? "" : "/b");
            add_path(&random, &text, segments, COUNT_OF(segments));
            buffer_add(&text, random_below(&random, 20) ? S("") : S("?_method=PUT"));
            struct verdict verdict = judge_both(quick, slow, buffer_string(&text));
            decided_by_filed[verdict.fault.reason != 0] += is_filed(quick, verdict.rule);
        }
        policy_free(quick);
        policy_free(slow);
        buffer_free(&text);
    }
    CHECK(decided_by_filed[0] > 100 && decided_by_filed[1] > 100, "only %zu and %zu",
          decided_by_filed[0], decided_by_filed[1]);
}

static void a_request_meets_few_of_many_rules(void **state)
{
    struct buffer text = {0};
    buffer_add(&text, S("allow = ("));
    for (int i = 0; i < 1000; i++)
        buffer_printf(&text, "{ host = \"a.test\"; paths = [\"/repos/*/r%d/**\"]; },\n", i);
    buffer_add(&text, S(");"));
    struct policy *policy = policy_of(buffer_string(&text));

    size_t standing = 0;
    for (const struct rule *rule = policy->rules; rule; rule = rule->next_standing)
        standing++;
    struct arena arena = {0};
    struct path_readings readings;
    path_read(&readings, S("/repos/me/r999/pulls"), &arena);
    struct shortlist list = shortlist_for(policy, policy->rules, &readings, &arena);

    assert_in_range(standing, 1, 5);
    assert_int_equal(list.count, 1);
    assert_ptr_equal(list.rules[0], &policy->rules[999]);
    arena_free(&arena);
    policy_free(policy);
    buffer_free(&text);
}

/* As if a guest had found the worst collision: every place leads to the same rules. */
static void no_collision_lends_a_rule_to_another_name(void **state)
{
    struct buffer text = {0};
    buffer_add(&text, S("allow = ("));
    for (int i = 0; i < 8; i++)
        buffer_printf(&text,
                      "{ host = \"a.test\"; paths = [\"/r%d\"]; }, { host = \"b.test\"; paths = "
                      "[\"/r%d\", \"/secret\"]; },",
                      i, i);
    buffer_add(&text, S(");"));
    struct policy *policy = policy_of(buffer_string(&text));
    struct policy *scrambled = policy_of(buffer_string(&text));
    struct request own = request_of("GET https://b.test/secret");
    assert_int_equal(judge_request(policy, &own).fault.reason, REASON_NONE);

    struct request borrowed = request_of("GET https://a.test/secret");
    REQUIRE(policy->rules_by_path.count > 2);
    map_each(chosen, &policy->rules_by_path) {
        map_each(place, &policy->rules_by_path)
            map_put(&scrambled->rules_by_path, slice_make(place->key, place->key_len),
                    chosen->value);
        assert_int_equal(judge_request(scrambled, &borrowed).fault.reason, REASON_PATH_NOT_ALLOWED);
    }
    policy_free(policy);
    policy_free(scrambled);
    buffer_free(&text);
}

RUN_TESTS(TEST(filing_changes_no_verdict), TEST(no_collision_lends_a_rule_to_another_name),
          TEST(a_request_meets_few_of_many_rules))

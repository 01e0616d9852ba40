/* Random pairs of policies, against the judge. DIFF_SEEDS=100000 in the environment tries more. */
#include <stdio.h>

#include "diffs.h"
#include "rules/diff_paths.h"
#include "rules/slots.h"

enum {
    DEFAULT_SEEDS = 200,
    SAMPLES = 20000,
    REQUESTS = 400,
    CLAUSES_MAX = 7
};

#define PICK(random, table) (table)[random_below(random, COUNT_OF(table))]

// clang-format off
static const char *const hosts[] = {
    "a.test", "a.test", "a.test", "a.test", "a.test", "a.test", "a.test", "x.a.test", "b.a.test",
    "*.a.test", "**.a.test", "*.test", "**.test", "http://a.test", "a.test:8443", "https://a.test",
    "http://**.test:8080", "tcp://a.test:5432", "tcp://b.a.test:443", "solo", "*.internal",
    "postern.internal"};
static const char *const methods[] = {
    "", "", "", "", "'GET'", "'POST'", "'GET', 'POST'", "'DELETE', 'OPTIONS'"};
static const char *const patterns[] = {
    "/**", "/", "/*", "/a", "/a/", "/A", "/a/**", "/a/*", "/a/b", "/a/b/**", "/b/**", "/*/b",
    "/a/*/b", "/a/*/*", "/a*", "/*b/**", "/*a*", "/a/*.b", "/a/.*", "/%61/**", "/a%2fb", "/a b"};
static const char *const extras[] = {
    "", "", "", "", "", "", "websocket = true;", "websocket = false;", "guest_credentials = true;",
    "guest_credentials = true;", "networks = [ '10.0.0.0/24' ];", "networks = [ '10.0.0.0/25' ];",
    "networks = [ '10.0.0.128/25', '127.0.0.1' ];", "networks = [ '10.0.0.0/8', 'fd00::/8' ];",
    "networks = [ '0.0.0.0/0', '::/0' ];", "narrow_to = 'q';", "narrow_to = 'q';",
    "narrow_to = 'r';", "narrow_to = 'p';"};
static const char *const slots[] = {
    "secret = 's';", "secret = 's';", "secret = 't';", "secret = 's'; header = 'X-Own';",
    "secret = 's'; query = 'own';", "secret = 's'; basic = 'me';", "secret = 's'; mask = false;",
    "certificate = 'c';", "certificate = 'd';", "secret = 's'; certificate = 'c';",
    "secret = 's'; header = 'X-Own'; certificate = 'c';", "secret = 'g';",
    "secret = 'g'; repositories = [ 'one' ];", "secret = 'g'; repositories = [ 'two', 'ONE' ];",
    "secret = 'g'; repositories = [ 'one' ]; permissions = { contents = 'read'; };",
    "secret = 'g'; permissions = { contents = 'write'; };",
    "secret = 'g'; permissions = { issues = 'read'; contents = 'read'; };"};
static const char *const signings[] = {
    "secret = 'k'; sigv4 = true;", "secret = 'k'; sigv4 = true; mask = false;",
    "secret = 'k'; sigv4 = { service = 's3'; };", "secret = 'k'; sigv4 = { service = 'sqs'; };",
    "secret = 'k'; sigv4 = { service = 's3'; region = 'auto'; };"};
static const char *const signed_hosts[] = {
    "a.test", "x.a.test", "*.a.test", "*.a.test", "**.a.test", "**.a.test", "*.x.a.test", "*.test",
    "**.test"};
static const char *const settings[] = {
    "", "", "", "", "", "", "", "", "mode = 'learn';", "mode = 'learn';", "mode = 'observe';",
    "strip = [ 'X-*' ];", "strip = [ 'x_own', 'Via' ];", "limits = { connections = 5; };",
    "explain_denials = true;"};

static const char *const origins[] = {
    "https://x.a.test", "https://b.a.test", "https://y.a.test", "https://y.x.a.test",
    "https://y.test", "https://z.y.test", "https://other.example", "https://solo", "https://lone",
    "https://10.0.0.1", "http://a.test", "http://y.a.test", "http://other.example",
    "https://a.test:8443", "http://a.test:8080", "http://y.test:8080", "https://y.test:99",
    "http://postern.internal", "https://y.internal", "tcp://a.test:5432", "tcp://b.a.test:443",
    "ws://a.test", "wss://y.a.test", "wss://a.test", "wss://a.test", "wss://a.test"};
static const char *const verbs[] = {"GET", "GET", "POST", "POST", "DELETE", "OPTIONS", "PUT", "X"};
static const char *const segments[] = {
    "a", "a", "a", "a", "a", "b", "b", "b", "y", "", "A", "B", "ab", "ya", "y.b", ".b", "%61",
    "%2561", "a%20b", "a;b", "..", "%2e", "a%3f", "a%00b"};
static const char *const slashes[] = {
    "/", "/", "/", "/", "/", "/", "/", "/", "%2f", "%2F", "//", "\\", ";/", "%5c"};
// clang-format on

#define SECRETS                                                                                    \
    "secrets = { s = { env = 'S'; }; t = { env = 'T'; };\n"                                        \
    "  k = { aws = { credentials = { env = 'K'; }; }; };\n"                                        \
    "  c = { client_certificate = { certificate = { env = 'C'; }; key = { env = 'C'; }; }; };\n"   \
    "  d = { client_certificate = { certificate = { env = 'D'; }; key = { env = 'D'; }; }; };\n"   \
    "  g = { github_app = { app_id = '1'; installation_id = '2'; key = { env = 'G'; };\n"          \
    "    repositories = [ 'one', 'two' ];\n"                                                       \
    "    permissions = { contents = 'write'; issues = 'read'; }; }; }; };\n"

struct clause {
    enum part {
        ABSENT,
        ALLOW,
        DENY,
        CREDENTIAL
    } part;
    const char *host, *methods, *paths[2], *extra;
};

struct draft {
    struct clause clauses[CLAUSES_MAX];
    const char *setting;
};

/* The policy p, and two that it may narrow to. */
struct file {
    struct draft drafts[3];
    bool is_about_paths; /* written with one host and no methods, so that its paths interact */
};

static struct clause random_clause(uint64_t *random)
{
    static const enum part parts[] = {ALLOW, ALLOW, ALLOW, ALLOW, DENY, CREDENTIAL, ABSENT, ABSENT};
    struct clause clause = {.part = PICK(random, parts)};
    clause.host = clause.part == CREDENTIAL ? "a.test" : PICK(random, hosts);
    clause.methods = PICK(random, methods);
    for (size_t i = 0, count = random_below(random, 3); i < count; i++)
        clause.paths[i] = PICK(random, patterns);
    clause.extra = clause.part == CREDENTIAL ? PICK(random, slots)
                   : clause.part == ALLOW    ? PICK(random, extras)
                                             : "";
    if (clause.part == CREDENTIAL && random_below(random, 3) == 0) {
        clause.host = PICK(random, signed_hosts);
        clause.extra = PICK(random, signings);
    }
    if (strstr(clause.host, "tcp") || strstr(clause.host, "postern"))
        clause = (struct clause){clause.part, clause.host, "", .extra = clause.extra};
    return clause;
}

/* Each keeps its methods and paths, so that the change is all that tells it from before. */
static void change_credentials(uint64_t *random, struct draft *draft)
{
    for (struct clause *c = draft->clauses; c < draft->clauses + CLAUSES_MAX; c++) {
        if (c->part != CREDENTIAL)
            continue;
        if (!strstr(c->extra, "sigv4"))
            c->extra = PICK(random, slots);
        else if (random_below(random, 2))
            c->extra = PICK(random, signings);
        else
            c->host = PICK(random, signed_hosts);
    }
}

static void change_draft(uint64_t *random, struct draft *draft)
{
    struct clause *clause = &PICK(random, draft->clauses);
    struct clause *other = &PICK(random, draft->clauses);
    struct clause fresh = random_clause(random);
    switch (random_below(random, 10)) {
    case 0:
        *clause = fresh;
        break;
    case 1:
        clause->part = ABSENT;
        break;
    case 2:
        clause->host = fresh.host;
        break;
    case 3:
        clause->methods = fresh.methods;
        break;
    case 4:
    case 5:
        clause->paths[random_below(random, 2)] = fresh.paths[0];
        break;
    case 6:
        clause->extra = clause->part == fresh.part ? fresh.extra : "";
        break;
    case 7: /* split its paths between two */
        *other = *clause;
        other->paths[0] = clause->paths[1] = NULL;
        break;
    case 8:
        change_credentials(random, draft);
        break;
    default:
        draft->setting = PICK(random, settings);
    }
}

static struct file random_file(uint64_t *random)
{
    struct file file = {.drafts[0].setting = PICK(random, settings)};
    file.is_about_paths = random_below(random, 3) == 0;
    for (size_t i = 0; i < CLAUSES_MAX; i++)
        file.drafts[0].clauses[i] = random_clause(random);
    file.drafts[0].clauses[0].part = ALLOW; /* most credentials need this host */
    file.drafts[0].clauses[0].host = "a.test";
    file.drafts[0].clauses[0].extra = PICK(random, extras);
    for (size_t i = 1; i < COUNT_OF(file.drafts); i++) {
        file.drafts[i] = file.drafts[i - 1];
        PICK(random, file.drafts[i].clauses).part = ABSENT;
        if (random_below(random, 2))
            change_draft(random, &file.drafts[i]);
    }
    return file;
}

static void write_clauses(struct buffer *out, const char *key, const struct draft *draft,
                          enum part part, bool is_about_paths)
{
    buffer_printf(out, "  %s = (\n", key);
    for (const struct clause *c = draft->clauses; c < draft->clauses + CLAUSES_MAX; c++) {
        if (c->part != part || (is_about_paths && part == DENY && !c->paths[0]))
            continue;
        buffer_printf(out, "    { host = '%s'; %s", is_about_paths ? "a.test" : c->host, c->extra);
        if (*c->methods && !is_about_paths)
            buffer_printf(out, " methods = [ %s ];", c->methods);
        if (c->paths[0] || c->paths[1])
            buffer_printf(out, " paths = [ '%s', '%s' ];", c->paths[!c->paths[0]],
                          c->paths[!!c->paths[1]]);
        buffer_add(out, S(" },\n"));
    }
    buffer_add(out, S("  );\n"));
}

/* NULL if it is not a valid file, as many are not. */
static struct config *load(const struct file *file, struct buffer *text)
{
    buffer_clear(text);
    buffer_add(text, S("version = 1; " SECRETS "policies = {\n"));
    for (size_t i = 0; i < COUNT_OF(file->drafts); i++) {
        buffer_printf(text, "%c = { %s\n", "pqr"[i], file -> drafts[i].setting);
        write_clauses(text, "allow", &file->drafts[i], ALLOW, file->is_about_paths);
        write_clauses(text, "deny", &file->drafts[i], DENY, file->is_about_paths);
        write_clauses(text, "credentials", &file->drafts[i], CREDENTIAL, file->is_about_paths);
        buffer_add(text, S("};\n"));
    }
    buffer_add(text, S("};\n"));
    struct error error;
    return config_of(buffer_string(text), &error);
}

struct sample {
    const char *method, *url;
    struct request request;
};

static struct sample random_sample(uint64_t *random, struct arena *arena)
{
    const char *url = random_below(random, 2) ? "https://a.test" : PICK(random, origins);
    for (size_t i = 0, count = 1 + random_below(random, 3); i < count; i++) {
        const char *slash = i ? PICK(random, slashes) : "/";
        url = arena_printf(arena, "%s%s%s", url, slash, PICK(random, segments));
    }
    bool hides_method = random_below(random, 10) == 0;
    url = hides_method ? arena_printf(arena, "%s?_method=PUT", url) : url;

    const char *method = *url == 'w' ? "GET" : PICK(random, verbs);
    struct sample sample = {method, url, request_at(method, url, arena)};
    if (strcmp(method, "OPTIONS") == 0 && !hides_method && random_below(random, 4) == 0)
        sample.request.path = S("*");
    return sample;
}

/* Whether a guest's header or query key called "X-Own" or "own" is removed. */
static bool removes_own(const struct policy *policy, const struct request *request,
                        const struct verdict *verdict, enum slot_kind kind)
{
    bool removes = false;
    for (const struct binding *binding = verdict->bindings; binding; binding = binding->next)
        removes |= binding->kind == kind && slice_is_among(binding->slot, "X-Own own");
    for (size_t i = 0; i < policy->strip.count && kind == SLOT_HEADER; i++)
        removes |= slot_name_matches(policy->strip.items[i], S("X-Own"));
    return removes && !is_unread(policy, request) &&
           !destination_is_internal(&request->destination);
}

/* What `new` lets this request do that `old` does not, or NULL. Both then narrow as they would. */
static const char *step(struct stance *old, struct stance *new, const struct request *request)
{
    struct verdict is = judge_request(new->policy, request);
    if (is.fault.reason)
        return NULL;
    struct verdict was = judge_request(old->policy, request);
    if (was.fault.reason)
        return "is newly allowed";
    if (sends_another_credential(&was, &is))
        return "gets a new credential";
    if (was.bindings && !is.bindings)
        return "keeps the guest's credentials";
    if (reaches_another_address(old->policy, new->policy, request))
        return "reaches a new address";
    for (enum slot_kind kind = SLOT_HEADER; kind <= SLOT_QUERY; kind++)
        if (removes_own(old->policy, request, &was, kind) &&
            !removes_own(new->policy, request, &is, kind))
            return "keeps a header or a query key";

    *old = was.narrow_to.len ? stance_of(old->config, was.narrow_to.data) : *old;
    *new = is.narrow_to.len ? stance_of(new->config, is.narrow_to.data) : *new;
    return NULL;
}

struct run {
    uint64_t random;
    struct sample *samples;
    struct buffer texts[2];
    size_t seed, pairs, wider, unsure, only_unsure, examples;
};

static void show_files(struct run *run)
{
    fprintf(stderr, "seed %zu\n%s\n%s\n", run->seed, buffer_string(&run->texts[0]),
            buffer_string(&run->texts[1]));
}

/* Runs guests of both policies side by side, and now and then starts them afresh. */
static void assert_no_request_gains(struct run *run, struct stance first_old,
                                    struct stance first_new)
{
    struct stance old = first_old;
    struct stance new = first_new;
    for (size_t i = 0; i < REQUESTS; i++) {
        if (random_below(&run->random, 30) == 0)
            old = first_old, new = first_new;

        const struct sample *sample = &run->samples[random_below(&run->random, SAMPLES)];
        const char *gain = step(&old, &new, &sample->request);
        if (gain)
            show_files(run);
        CHECK(!gain, "from %s to %s, %s %s %s", old.policy->name.data, new.policy->name.data,
              sample->method, sample->url, gain);
    }
}

static void check_pair(struct run *run, struct stance old, struct stance new)
{
    struct diff diff = {0};
    diff_policies(&diff, "policy p", old, new);
    REQUIRE(diff.is_wider == diff_is_wider(old, new) && !diff.is_cut);
    if (!diff.is_wider)
        assert_no_request_gains(run, old, new);

    size_t unsure = 0;
    json_t *json = diff_json(&diff);
    const json_t *changes = json_object_get(json, "changes");
    for (size_t i = 0; i < json_array_size(changes); i++) {
        const json_t *change = json_array_get(changes, i);
        const char *summary = member_of(change, "summary");
        bool is_unsure = json_object_get(change, "unsure");
        bool has_example = json_object_get(change, "example");
        bool needs_none =
            is_unsure || strstr(summary, "OPTIONS *") ||
            slice_is_among(slice_of(member_of(change, "kind")), "mode limit explain_denials");
        bool is_right = is_borne_out(change, old.policy, new.policy) && (has_example || needs_none);
        if (!is_right)
            show_files(run);
        CHECK(is_right, "no true example for: %s", summary);
        unsure += is_unsure;
        run->examples += has_example;
    }

    run->pairs++;
    run->wider += diff.is_wider;
    run->unsure += unsure > 0;
    run->only_unsure += unsure > 0 && unsure == json_array_size(diff.widenings);
    json_decref(json);
    diff_free(&diff);
}

static void check_seed(struct run *run)
{
    uint64_t *random = &run->random;
    struct config *old = NULL;
    struct config *new = NULL;
    struct file file;
    while (!old) {
        file = random_file(random);
        old = load(&file, &run->texts[0]);
    }
    while (!new) {
        struct file changed = random_below(random, 8) ? file : random_file(random);
        for (size_t count = 1 + random_below(random, 3); count > 0; count--)
            change_draft(random, &changed.drafts[random_below(random, 4) == 0]);
        new = load(&changed, &run->texts[1]);
    }

    check_pair(run, stance_of(old, "p"), stance_of(new, "p"));
    check_pair(run, stance_of(new, "p"), stance_of(old, "p"));
    check_pair(run, stance_of(old, "p"), stance_of(old, "q"));
    config_free(old);
    config_free(new);
}

static void no_request_gains_unless_the_diff_says_so_and_every_example_is_true(void **state)
{
    uint64_t seeds = DEFAULT_SEEDS;
    const char *chosen = getenv("DIFF_SEEDS");
    REQUIRE(!chosen || slice_to_number(slice_of(chosen), UINT32_MAX, &seeds));

    struct arena arena = {0};
    struct run run = {.samples = ARENA_NEW(&arena, struct sample, SAMPLES)};
    for (size_t i = 0; i < SAMPLES; i++)
        run.samples[i] = random_sample(&run.random, &arena);
    for (; run.seed < seeds; run.seed++) {
        run.random = map_hash(MAP_KEY(run.seed));
        check_seed(&run);
    }
    print_message("%zu pairs, %zu wider, %zu examples; %zu with a doubt, %zu with nothing else\n",
                  run.pairs, run.wider, run.examples, run.unsure, run.only_unsure);

    /* Calling everything wider would pass the rest of this test. */
    assert_in_range(run.wider, run.pairs / 10, run.pairs * 3 / 5);
    assert_in_range(run.only_unsure, 0, run.pairs / 100);
    buffer_free(&run.texts[0]);
    buffer_free(&run.texts[1]);
    arena_free(&arena);
}

enum {
    GLOBS = 3
};

/* Bit 2n says that the nth pattern matches, and the next bit that it matches loosely. */
static unsigned matches_of(const struct scope *scope, struct slice reading)
{
    unsigned matches = 0;
    for (unsigned bit = 0; bit < 2 * GLOBS; bit++)
        matches |= (unsigned)path_pattern_matches(&scope->paths[bit / 2], reading, bit % 2) << bit;
    return matches;
}

/* Bit n of the result says that some class has the matches n. */
static uint64_t check_classes(const struct scope *scope, struct arena *arena)
{
    struct path_space space = {arena, &(struct budget){BUDGET_STEPS}};
    path_space_add(&space, scope, false);
    path_space_add(&space, scope, true);
    REQUIRE(path_space_divide(&space));

    uint64_t found = 0;
    for (size_t i = CLASS_FIRST_PATH; i < space.class_count; i++) {
        struct buffer member = {0};
        path_space_write_member(&space, i, &member);
        unsigned matches = matches_of(scope, buffer_view(&member));
        found |= UINT64_C(1) << matches;
        for (unsigned bit = 0; bit < 2 * GLOBS; bit++) {
            struct path_set set = path_set_new(&space, arena, false);
            path_set_add_pattern(set, &space, &scope->paths[bit / 2], bit % 2);
            CHECK(path_set_has(set, i) == (matches >> bit & 1), "%s against %s",
                  buffer_string(&member), scope->paths[bit / 2].text.data);
        }
        buffer_free(&member);
    }
    path_space_free(&space);
    return found;
}

static void every_reading_is_in_a_class_that_matches_as_it_does(void **state)
{
    uint64_t random = 1;
    for (size_t round = 0; round < 300; round++) {
        struct arena arena = {0};
        struct error error;
        struct path_pattern paths[GLOBS];
        struct scope scope = {.paths = paths, .path_count = GLOBS};
        for (size_t i = 0; i < GLOBS; i++)
            REQUIRE(
                path_pattern_parse(&paths[i], slice_of(PICK(&random, patterns)), &arena, &error));

        uint64_t found = check_classes(&scope, &arena);
        for (size_t i = 0; i < 300; i++) {
            char text[8] = "/";
            for (size_t at = 1, len = random_below(&random, sizeof text); at < len; at++)
                text[at] = "//aaAbbBy. "[random_below(&random, 11)];
            struct path_readings readings;
            path_read(&readings, slice_of(text), &arena);
            CHECK(readings.is_unbounded || found >> matches_of(&scope, slice_of(text)) & 1,
                  "%s has no class under %s, %s and %s", text, paths[0].text.data,
                  paths[1].text.data, paths[2].text.data);
        }
        arena_free(&arena);
    }
}

RUN_TESTS(TEST(every_reading_is_in_a_class_that_matches_as_it_does),
          TEST(no_request_gains_unless_the_diff_says_so_and_every_example_is_true))

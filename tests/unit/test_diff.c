#include "diffs.h"

#define SECRETS "secrets = { s = { env = 'S'; }; t = { env = 'T'; }; };"

#define A(keys)             "{ host = 'a.test'; " keys " }"
#define ALLOW(rules)        "allow = ( " rules " );"
#define DENY(rules)         "deny = ( " rules " );"
#define CREDENTIALS(groups) "credentials = ( " groups " );"
#define ALL_A               ALLOW("'a.test'")
#define BOUND(keys)         ALL_A CREDENTIALS(A("secret = 's'; " keys))
#define LEARN               "mode = 'learn';"
#define OBSERVE             "mode = 'observe';"

/* Policies that the one under test, p, may narrow to. */
#define TARGETS "none = {}; only_a = { " ALL_A " }; only_b = { " ALLOW("'b.test'") " };"

static struct config *file_of(const char *settings)
{
    struct arena arena = {0};
    struct error error;
    struct config *config = config_of(arena_printf(&arena, "version = 1; %s", settings), &error);
    CHECK(config, "%s: %s", settings, error.text);
    arena_free(&arena);
    return config;
}

static struct config *file_with(const char *policy)
{
    struct arena arena = {0};
    struct config *config =
        file_of(arena_printf(&arena, SECRETS "policies = { " TARGETS " p = { %s }; };", policy));
    arena_free(&arena);
    return config;
}

/* Compares two files, which it frees. Every example about p is put to the judge. */
static json_t *compare(struct config *old, struct config *new)
{
    struct diff diff = {0};
    diff_configs(&diff, old, new);
    json_t *json = diff_json(&diff);
    const json_t *changes = json_object_get(json, "changes");
    for (size_t i = 0; i < json_array_size(changes); i++) {
        const json_t *change = json_array_get(changes, i);
        if (strcmp(member_of(change, "subject"), "policy p") == 0)
            CHECK(is_borne_out(change, stance_of(old, "p").policy, stance_of(new, "p").policy),
                  "the example is false: %s", member_of(change, "summary"));
    }
    diff_free(&diff);
    config_free(old);
    config_free(new);
    return json;
}

/* Lists one member of each change, after + if it widens, - if it narrows, and ? if it is unsure. */
static void assert_changes(json_t *diff, const char *key, const char *expected, const char *row)
{
    struct buffer text = {0};
    const json_t *changes = json_object_get(diff, "changes");
    for (size_t i = 0; i < json_array_size(changes); i++) {
        const json_t *change = json_array_get(changes, i);
        int sign = *member_of(change, "direction") == 'w' ? '+' : '-';
        buffer_printf(&text, "%s%c%s", i ? " " : "", json_object_get(change, "unsure") ? '?' : sign,
                      member_of(change, key));
    }
    CHECK(strcmp(buffer_string(&text), expected) == 0, "%s: \"%s\" is not \"%s\"", row,
          buffer_string(&text), expected);
    assert_int_equal(json_is_true(json_object_get(diff, "wider")), !!strpbrk(expected, "+?"));
    buffer_free(&text);
    json_decref(diff);
}

static void assert_kinds(const char *old, const char *new, const char *expected)
{
    assert_changes(compare(file_with(old), file_with(new)), "kind", expected, new);
}

static const char *first_example(const json_t *diff, struct arena *arena)
{
    const json_t *change = json_array_get(json_object_get(diff, "changes"), 0);
    const json_t *example = json_object_get(change, "example");
    return example ? arena_printf(arena, "%s %s", member_of(example, "method"),
                                  member_of(example, "url"))
                   : "";
}

// clang-format off
static const struct {
    const char *tight, *loose, *kind, *example;
} widenings[] = {
    {"", ALL_A, "host", "GET https://a.test/"},
    {ALL_A, ALLOW("'a.test', 'a.test:8443'"), "host", "GET https://a.test:8443/"},
    {ALL_A, ALLOW("'a.test', 'http://a.test'"), "host", "GET http://a.test/"},
    {"", ALLOW("'tcp://a.test:5432'"), "host", "GET tcp://a.test:5432"},
    {ALLOW("'x.a.test'"), ALLOW("'*.a.test'"), "host", "GET https://x1.a.test/"},
    {ALLOW("'*.a.test'"), ALLOW("'**.a.test'"), "host", "GET https://x.x.a.test/"},
    {"", ALLOW(A("methods = 'PUT'; paths = '/up/*';")), "host", "PUT https://a.test/up/x"},
    {LEARN ALLOW("'http://b.test'") DENY("'http://b.test'"), LEARN DENY("'http://b.test'"),
     "host", "GET https://b.test/"},

    {ALLOW(A("methods = 'GET';")), ALLOW(A("methods = [ 'GET', 'PUT' ];")),
     "method", "PUT https://a.test/"},
    {ALLOW(A("methods = 'GET'; websocket = true;")), ALL_A, "method", "POST https://a.test/"},
    {ALL_A DENY(A("methods = 'TRACE';")), ALL_A, "method", "POST https://a.test/?_method=DELETE"},
    {ALLOW(A("methods = 'GET';")), ALLOW(A("methods = 'GET'; websocket = true;")),
     "websocket", "GET wss://a.test/"},

    {ALLOW(A("paths = '/v1/messages';")), ALLOW(A("paths = '/v1/**';")),
     "path", "GET https://a.test/v1"},
    {ALLOW(A("paths = '/v1/*';")), ALLOW(A("paths = [ '/v1/*', '/v1/*/*' ];")),
     "path", "GET https://a.test/v1/x/x"},
    {ALLOW(A("paths = '/*.tar.gz';")), ALLOW(A("paths = '/*.gz';")),
     "path", "GET https://a.test/.gz"},
    {ALLOW(A("paths = '/a';")), ALLOW(A("paths = '/%61';")), "path", "GET https://a.test/%61"},
    {ALLOW(A("paths = '/a';")), ALLOW(A("paths = [ '/a', '/caf\xc3\xa9' ];")),
     "path", "GET https://a.test/caf%C3%A9"},
    {ALLOW(A("methods = 'GET'; paths = '/**';")), ALLOW(A("methods = 'GET';")),
     "path", "GET https://a.test/x/../y"},
    {ALLOW(A("paths = '/**';")) DENY(A("paths = '/b';")), ALL_A DENY(A("paths = '/b';")),
     "path", ""}, /* OPTIONS *, which no URL can say */

    {ALL_A DENY(A("methods = 'DELETE';")), ALL_A, "deny", "DELETE https://a.test/"},
    {ALL_A DENY(A("paths = '/admin/**';")), ALL_A DENY(A("paths = '/admin/*';")),
     "deny", "GET https://a.test/admin"},
    {ALLOW("'*.test'") DENY("'a.test'"), ALLOW("'*.test'"), "deny", "GET https://a.test/"},
    {DENY("'postern.internal'"), "", "deny", "GET http://postern.internal/"},
    {DENY("'*.internal'"), "", "deny", "GET http://postern.internal/"},
    {LEARN DENY("'a.test'"), LEARN DENY("'a.test:443', 'a.test:80'"),
     "deny", "GET https://a.test:8080/"},
    {OBSERVE DENY(A("paths = '/b';")), OBSERVE, "deny", "GET http://a.test/b"},

    {ALL_A, ALLOW(A("networks = '10.0.0.0/24';")), "network", "GET https://a.test/"},
    {ALLOW(A("networks = '10.0.0.0/25';")), ALLOW(A("networks = '10.0.0.0/24';")),
     "network", "GET https://a.test/"},
    {ALLOW(A("networks = '::/0';")), ALLOW(A("networks = [ '::/0', '127.0.0.1' ];")),
     "network", "GET https://a.test/"},
    {ALLOW("'a.test', " A("methods = 'GET'; networks = 'fd00::/8';")),
     ALLOW(A("networks = 'fd00::/8';")), "network", "POST https://a.test/"},

    {BOUND("paths = '/v1/**';"), BOUND("paths = [ '/v1/**', '/v2/**' ];"),
     "credential", "GET https://a.test/v2"},
    {ALL_A CREDENTIALS(A("secret = 's'; paths = '/a/*';") "," A("secret = 's'; paths = '/a/*/*';")),
     BOUND("paths = [ '/a/*', '/a/*/*' ];"), "credential", "GET https://a.test/a//x"},
    {BOUND("paths = '/v1/**';"),
     ALLOW(A("guest_credentials = true;")) CREDENTIALS(A("secret = 's'; paths = '/v1/**';")),
     "guest_credentials", "GET https://a.test/"},

    {ALL_A "strip = 'X-Debug';", ALL_A, "strip", "GET https://a.test/"},
    {ALL_A "strip = 'X-*';", ALL_A "strip = 'X-Debug-*';", "strip", "GET https://a.test/"},
    {ALL_A "strip = 'Fastly-*';", ALL_A, "strip", "GET https://a.test/"},

    {"", LEARN, "mode", "GET https://unlisted.example/"},
    {LEARN, OBSERVE, "mode", ""},
    {"", "explain_denials = true;", "explain_denials", ""},
    {"limits = { connections = 5; };", "limits = { connections = 6; };", "limit", ""},
    {"limits = { requests_per_second = 5; };", "", "limit", ""},
    {"limits = { bytes_up = '1GiB'; };", "limits = { bytes_up = '2GiB'; };", "limit", ""},

    {ALLOW(A("narrow_to = 'none';")), ALL_A, "narrow_to", "GET https://a.test/"},
    {ALLOW(A("narrow_to = 'none';")), ALLOW(A("narrow_to = 'p';")),
     "narrow_to", "GET https://a.test/"},
    {ALLOW(A("narrow_to = 'none';")), ALLOW("'a.test', " A("methods = 'GET'; narrow_to = 'none';")),
     "narrow_to", "POST https://a.test/"},
    {ALLOW("'b.test', " A("narrow_to = 'none';")), ALLOW("'b.test', " A("narrow_to = 'only_b';")),
     "narrow_to", "GET https://a.test/"},
};

static const char *const equals[][2] = {
    {ALLOW("'a.test', 'b.test'"), ALLOW("'b.test', 'https://A.test.:443', 'b.test'")},
    {ALLOW("'**.test'"), ALLOW("'**.test', '*.test', 'a.test', '**.a.test'")},
    {ALL_A, ALLOW("'a.test', " A("methods = 'GET'; paths = '/a';"))},
    {ALL_A, ALL_A DENY("'b.test', 'http://a.test', 'a.test:8443'")},
    {"", ALL_A DENY("'*.test'")},
    {ALLOW(A("methods = [ 'GET', 'PUT' ]; paths = [ '/a/**', '/b/*' ];")),
     ALLOW(A("methods = 'PUT'; paths = [ '/b/*', '/a/**' ];") ","
           A("methods = 'GET'; paths = '/a/**';") "," A("methods = 'GET'; paths = '/b/*';"))},
    {ALLOW(A("paths = '/a/**';")), ALLOW(A("paths = [ '/a', '/a/*/**', '/a/b*' ];"))},
    {ALL_A DENY(A("paths = '/Admin/**';")), ALL_A DENY(A("paths = [ '/admin/**', '/ADMIN/' ];"))},
    {ALLOW(A("networks = '10.0.0.0/24';")),
     ALLOW(A("networks = '10.0.0.128/25';") "," A("networks = '10.0.0.0/25';"))},
    {ALLOW(A("paths = [ '/a/**', '/b/*' ]; networks = '10.0.0.0/24';")),
     ALLOW(A("paths = '/a/**'; networks = '10.0.0.0/24';") ","
           A("paths = '/b/*'; networks = '10.0.0.0/24';"))},
    {BOUND("paths = [ '/a/**', '/ab/**', '/c' ];"),
     ALL_A CREDENTIALS(A("secret = 's'; paths = [ '/c', '/a/**' ];") ","
                       A("secret = 's'; paths = '/ab/**';"))},
    {BOUND(""), BOUND("header = 'authorization'; prefix = 'Bearer '; env = 'KEY';")},
    {BOUND(""), ALLOW(A("guest_credentials = true;")) CREDENTIALS(A("secret = 's';"))},
    {ALL_A, ALLOW(A("guest_credentials = true;"))},
    {ALL_A, ALL_A "env = { CI = 'true'; };"},
    {ALL_A "strip = 'x_debug_*';", ALL_A "strip = [ 'X-Debug-Id', 'X-Debug-*', 'Via' ];"},
    {ALL_A, ALLOW(A("narrow_to = 'only_a';"))},
    {OBSERVE, OBSERVE ALLOW(A("methods = 'GET';"))},
    {LEARN, LEARN DENY("'tcp://a.test:5432'")},
};
// clang-format on

static void each_widening_has_its_kind_and_example_and_its_reverse_narrows(void **state)
{
    for (size_t i = 0; i < COUNT_OF(widenings); i++) {
        struct arena arena = {0};
        const char *tight = widenings[i].tight;
        const char *loose = widenings[i].loose;
        assert_kinds(tight, loose, arena_printf(&arena, "+%s", widenings[i].kind));
        assert_kinds(loose, tight, arena_printf(&arena, "-%s", widenings[i].kind));

        json_t *diff = compare(file_with(tight), file_with(loose));
        assert_string_equal(first_example(diff, &arena), widenings[i].example);
        json_decref(diff);
        arena_free(&arena);
    }
}

static void another_wording_of_a_policy_is_no_change(void **state)
{
    for (size_t i = 0; i < COUNT_OF(equals); i++) {
        assert_kinds(equals[i][0], equals[i][1], "");
        assert_kinds(equals[i][1], equals[i][0], "");
    }
}

static void a_changed_binding_gains_as_well_as_loses(void **state)
{
    assert_kinds(ALL_A, BOUND(""), "+credential -guest_credentials");
    assert_kinds(BOUND(""), ALL_A, "+guest_credentials -credential");
    assert_kinds(BOUND(""), ALL_A CREDENTIALS(A("secret = 't';")), "+credential -credential");
    assert_kinds(BOUND(""), BOUND("basic = 'me';"), "+credential -credential");
    assert_kinds(BOUND("header = 'X-Own';"), BOUND("header = 'X-Api-Key';"),
                 "+credential +guest_credentials -credential");
    assert_kinds(BOUND("query = 'own';"), BOUND("query = 'key';"),
                 "+credential +guest_credentials -credential");
    assert_kinds(BOUND("paths = '/**';"), BOUND(""), "+credential +path");
    assert_kinds(BOUND("") DENY(A("paths = '/b';")), BOUND(""), "+deny +credential");
}

static void leaving_observe_mode_starts_to_send_credentials(void **state)
{
    assert_kinds(OBSERVE BOUND(""), BOUND(""), "+credential -mode -guest_credentials");
}

static void a_grant_that_may_span_two_rules_is_unsure(void **state)
{
    assert_kinds(ALL_A CREDENTIALS(
                     A("secret = 's'; paths = '/*/a';") "," A("secret = 's'; paths = '/*/b';")),
                 BOUND("paths = [ '/*/a', '/*/b' ];"), "?credential");
}

static void a_widened_target_widens_whatever_leads_to_it(void **state)
{
#define CHAIN(last)                                                                                \
    "policies = { p = { " ALLOW("'b.test', " A(                                                    \
        "narrow_to = 'q';")) " };"                                                                 \
                             "q = { " ALLOW("'a.test', { host = 'b.test'; "                        \
                                            "narrow_to = 'r'; }") " }; r = { " last " }; };"
    assert_changes(compare(file_of(CHAIN("")), file_of(CHAIN(ALL_A))), "subject",
                   "+policy p +policy q +policy r", "chain");
    assert_changes(compare(file_of(CHAIN("")), file_of(CHAIN(""))), "subject", "", "chain");
}

static void policies_may_narrow_to_each_other(void **state)
{
#define LOOP                                                                                       \
    "policies = { p = { " ALLOW(A("narrow_to = 'q';")) " }; q = { " ALLOW(                         \
        A("narrow_to = 'p';")) " }; };"
    assert_changes(compare(file_of(LOOP), file_of(LOOP)), "subject", "", "loop");
}

static void a_file_is_refused_if_it_narrows_to_something_wider(void **state)
{
    static const char *const cases[][2] = {
        {ALLOW("'a.test', 'b.test', 'c.test'"),
         "allows the host https://c.test (for example, GET https://c.test/)"},
        {ALL_A LEARN, "from enforce to learn (for example, GET https://unlisted.example/)"},
        {ALL_A "explain_denials = true;", "resolves every name"},
        {ALL_A, NULL},
        {ALLOW("'a.test', 'b.test'"), NULL},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct arena arena = {0};
        struct error error;
        struct config *config =
            config_of(arena_printf(&arena, "version = 1; policies = { q = { %s };\np = { %s }; };",
                                   cases[i][0], ALLOW("'b.test',\n" A("narrow_to = 'q';"))),
                      &error);
        CHECK(!config == !!cases[i][1], "%s", cases[i][0]);
        if (!config) {
            assert_has(error.text, "postern.cfg:3: cannot narrow to q, which is wider");
            assert_has(error.text, cases[i][1]);
        }
        config_free(config);
        arena_free(&arena);
    }
}

/* A file that allows `count` rules, each of which is `before`, its number and `after`. */
static struct config *file_with_many(size_t count, const char *before, const char *after)
{
    struct buffer text = {0};
    buffer_add(&text, S("allow = ("));
    for (size_t i = 0; i < count; i++)
        buffer_printf(&text, "%s%zu%s,", before, i, after);
    buffer_add(&text, S(");"));
    struct config *config = file_with(buffer_string(&text));
    buffer_free(&text);
    return config;
}

static void a_long_list_is_cut_in_each_direction_and_says_so(void **state)
{
    for (size_t count = DIFF_LISTED_MAX; count <= DIFF_LISTED_MAX + 1; count++) {
        json_t *diff =
            compare(file_with_many(count, "'a", ".test'"), file_with_many(count, "'b", ".test'"));
        assert_int_equal(json_array_size(json_object_get(diff, "changes")), 2 * DIFF_LISTED_MAX);
        assert_int_equal(json_is_true(json_object_get(diff, "truncated")), count > DIFF_LISTED_MAX);
        json_decref(diff);
    }
}

static void ten_thousand_changed_hosts_fit_the_budget(void **state)
{
    struct config *old = file_with_many(10000, "{ host = 'h", ".test'; paths = '/v1/**'; }");
    struct config *new =
        file_with_many(10000, "{ host = 'h", ".test'; methods = 'POST'; paths = '/v1/messages'; }");
    assert_false(diff_is_wider(stance_of(old, "p"), stance_of(new, "p")));
    config_free(old);
    config_free(new);
}

static void patterns_that_outrun_the_budget_are_unsure(void **state)
{
    const char *before = "{ host = 'a.test'; paths = '/*w";
    assert_changes(
        compare(file_with_many(3, before, "z*'; }"), file_with_many(3, before, "zz*'; }")), "kind",
        "-path -path -path", "few");
    assert_changes(
        compare(file_with_many(40, before, "z*'; }"), file_with_many(40, before, "zz*'; }")),
        "kind", "?complexity", "many");
}

#define POLICIES          "policies = { " TARGETS " same_a = { " ALL_A " }; };"
#define SANDBOX(id, keys) "{ id = '" id "'; mac = '02:00:00:00:00:0" id "'; " keys " }"
#define SANDBOXES(list)   POLICIES "sandboxes = ( " list " );"
#define UPSTREAM(keys)    SECRETS "upstream = { " keys " };"
#define PROXY(keys)       UPSTREAM("proxy = { url = 'http://proxy.test:3128'; " keys " };")
#define CEILING(name)     POLICIES "control = { ceiling = '" name "'; };"
#define LISTEN(port, ca, callers)                                                                  \
    "control = { listen = '192.0.2.1:" port "'; certificate = 'c'; key = 'k'; client_ca = '" ca    \
    "'; " callers " };"
#define PORTS(list) "bridge = { ports = [ " list " ]; };"

// clang-format off
static const struct {
    const char *old, *new, *forwards, *backwards;
} files[] = {
    {"", "policies = { p = {}; };", "+policy p", "-policy p"},
    {POLICIES, SANDBOXES(SANDBOX("1", "policy = 'none';")), "+sandbox 1", "-sandbox 1"},
    {SANDBOXES(SANDBOX("1", "policy = 'none';") "," SANDBOX("2", "policy = 'none';")),
     SANDBOXES(SANDBOX("1", "policy = 'only_a';") "," SANDBOX("2", "policy = 'only_a';")),
     "+sandbox 1 +sandbox 2", "-sandbox 1 -sandbox 2"},
    {SANDBOXES(SANDBOX("1", "policy = 'only_a';")), SANDBOXES(SANDBOX("1", "policy = 'same_a';")),
     "", ""},
    {SANDBOXES(SANDBOX("1", "policy = 'none';")),
     SANDBOXES(SANDBOX("1", "policy = 'none'; port = 'tap0'; address = '192.0.2.10';")), "", ""},
    {"policies = { p = {}; }; sandboxes = ( " SANDBOX("1", "policy = 'p';") " );",
     "policies = { p = { " ALL_A " }; }; sandboxes = ( " SANDBOX("1", "policy = 'p';") " );",
     "+policy p", "-policy p"},

    {"", SECRETS, "", ""},
    {"secrets = { s = { env = 'S'; }; };", "secrets = { s = { file = 'S'; }; };",
     "+secret s", "+secret s"},
    {"", "secrets = { s = { env = 'S'; hosts = 'a.test'; }; };", "+secret s", "-secret s"},
    {"secrets = { s = { env = 'S'; hosts = 'a.test'; }; };",
     "secrets = { s = { env = 'S'; hosts = [ 'a.test:8443', 'a.test' ]; }; };",
     "+secret s", "-secret s"},

    {UPSTREAM("networks = '10.0.0.0/25';"), UPSTREAM("networks = '10.0.0.0/24';"),
     "+upstream.networks", "-upstream.networks"},
    {UPSTREAM("networks = [ '10.0.0.128/25', '10.0.0.0/25' ];"),
     UPSTREAM("networks = '10.0.0.0/24';"), "", ""},
    {UPSTREAM("trust = 'a';"), UPSTREAM("trust = [ 'b', 'a' ];"),
     "+upstream.trust", "-upstream.trust"},
    {UPSTREAM("trust = 'a';"), UPSTREAM(""),
     "+upstream.trust -upstream.trust", "+upstream.trust -upstream.trust"},
    {UPSTREAM("resolvers = '192.0.2.1';"), UPSTREAM("resolvers = [ '192.0.2.1:53', '192.0.2.2' ];"),
     "+upstream.resolvers", "-upstream.resolvers"},
    {UPSTREAM(""), PROXY(""), "+upstream.proxy", "+upstream.proxy"},
    {PROXY("by_address = true;"), PROXY(""), "+upstream.proxy", "-upstream.proxy"},
    {PROXY(""), PROXY("user = 'me'; secret = 's';"), "+upstream.proxy", "-upstream.proxy"},
    {PROXY(""), PROXY("except = 'a.test';"), "+upstream.proxy", "+upstream.proxy"},
    {UPSTREAM(""), UPSTREAM("timeout = '1h';") "workers = 2;", "", ""},

    {PORTS("'tap0', 'tap1*', 'tap[23]'"), PORTS("'tap*'"), "+bridge.ports", "-bridge.ports"},
    {PORTS("'tap?'"), PORTS("'tap?', 'tap0'"), "", ""},
    {PORTS("'tap?'"), PORTS("'tap*'"), "+bridge.ports", "-bridge.ports"},
    {"bridge = { ports = 'eth*'; uplink = 'eth0'; };", PORTS("'eth*'"), "+bridge.uplink", "-bridge.uplink"},

    {CEILING("only_a"), POLICIES, "+control.ceiling", "-control.ceiling"},
    {CEILING("none"), CEILING("only_a"), "+control.ceiling", "-control.ceiling"},
    {CEILING("same_a"), CEILING("only_a"), "", ""},
    {"", LISTEN("1", "ca", "readers = 'r';"), "+control.listen +control.client_ca +control.readers",
     "-control.listen -control.client_ca -control.readers"},
    {LISTEN("1", "ca", "admins = 'a';"), LISTEN("2", "ca", "admins = 'a';"),
     "+control.listen -control.listen", "+control.listen -control.listen"},
    {LISTEN("1", "ca", "admins = 'a';"), LISTEN("1", "other", "admins = 'a';"),
     "+control.client_ca -control.client_ca", "+control.client_ca -control.client_ca"},
    {LISTEN("1", "ca", "readers = 'a';"), LISTEN("1", "ca", "admins = 'a';"),
     "+control.admins", "-control.admins"},
};
// clang-format on

static void the_rest_of_a_file_widens_and_narrows_too(void **state)
{
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        const char *old = files[i].old;
        const char *new = files[i].new;
        assert_changes(compare(file_of(old), file_of(new)), "subject", files[i].forwards, new);
        assert_changes(compare(file_of(new), file_of(old)), "subject", files[i].backwards, old);
    }
}

RUN_TESTS(TEST(each_widening_has_its_kind_and_example_and_its_reverse_narrows),
          TEST(another_wording_of_a_policy_is_no_change),
          TEST(a_changed_binding_gains_as_well_as_loses),
          TEST(leaving_observe_mode_starts_to_send_credentials),
          TEST(a_grant_that_may_span_two_rules_is_unsure),
          TEST(a_widened_target_widens_whatever_leads_to_it),
          TEST(policies_may_narrow_to_each_other),
          TEST(a_file_is_refused_if_it_narrows_to_something_wider),
          TEST(a_long_list_is_cut_in_each_direction_and_says_so),
          TEST(ten_thousand_changed_hosts_fit_the_budget),
          TEST(patterns_that_outrun_the_budget_are_unsure),
          TEST(the_rest_of_a_file_widens_and_narrows_too))

#include "policies.h"
#include "rules/lint.h"

static struct config *config_of(struct slice text)
{
    struct error error;
    struct config *config = config_parse("/etc/x/postern.cfg", text, &error);
    CHECK(config, "%s", error.text);
    return config;
}

static const char full[] =
    "version = 1;\n"
    "bridge = { name = \"br7\"; ports = [ \"tap*\" ]; uplink = \"eth0\"; };\n"
    "state_dir = \"state\"; workers = 3; dns = { pool = \"198.18.0.0/24\"; };\n"
    "upstream = { resolvers = [ \"192.0.2.53\", \"[2001:db8::1]:5353\" ]; trust = [ \"roots.pem\" "
    "];\n"
    "             networks = [ \"10.20.0.0/16\" ]; timeout = \"2m\"; };\n"
    "secrets = { llm = { file = \"/keys/llm\"; }; git = { env = \"GIT_TOKEN\"; }; };\n"
    "policies = { coding = {\n"
    "  allow = ( \"git.example.com\", { host = \"api.example.com\"; paths = [ \"/v1/**\" ]; } );\n"
    "  deny = ( { host = \"git.example.com\"; methods = [ \"DELETE\" ]; } );\n"
    "  strip = [ \"X-Debug-*\" ]; env = { MODE = \"a \\\"b\\\"\"; };\n"
    "  credentials = ( { host = \"api.example.com\"; secret = \"llm\"; env = [ \"A\", \"B\" ]; },\n"
    "                  { host = \"git.example.com\"; secret = \"git\"; basic = \"bot\"; } ); }; "
    "};\n"
    "sandboxes = ( { id = \"dev1\"; port = \"eth1\"; mac = \"02-00-00-00-00-1A\";\n"
    "                address = \"192.0.2.10\"; policy = \"coding\"; labels = { team = \"x\"; }; "
    "},\n"
    "              { id = \"parked\"; policy = \"coding\"; } );\n";

static void every_key_lands_where_it_belongs(void **state)
{
    struct config *config = config_of(slice_of(full));
    assert_string_equal(config->bridge.name, "br7");
    assert_string_equal(config->state_dir, "/etc/x/state");
    assert_int_equal(config->workers, 3);
    assert_int_equal(config->upstream.resolvers[0].port, 53);
    assert_int_equal(config->upstream.resolvers[1].port, 5353);
    assert_slice(config->upstream.trust.items[0], "/etc/x/roots.pem");
    assert_int_equal(config->upstream.timeout_ms, 120000);
    assert_string_equal(config_find_secret(config, S("llm"))->parts[PART_MAIN].name, "/keys/llm");
    assert_string_equal(mac_text(&config->sandboxes[0].mac).text, "02:00:00:00:00:1a");
    assert_null(config->sandboxes[1].port);

    const struct policy *policy = config->sandboxes[0].policy;
    assert_slice(policy->bindings[0].prefix, "Bearer ");
    assert_slice(policy->variables->next->name, "B");
    assert_slice(policy->variables->next->next->value, "a \"b\"");

    struct policy *copy = policy_of(policy->text.data);
    assert_slice(copy->text, policy->text.data);
    policy_free(copy);
    config_free(config);
}

static void only_the_version_is_required(void **state)
{
    struct config *config = config_of(S("version = 1"));
    assert_string_equal(config->state_dir, "/var/lib/postern");
    assert_string_equal(config->control_socket, "/run/postern/control.sock");
    assert_int_equal(address_classify(&config->pool.first), ADDRESS_PUBLIC);
    assert_true(config->upstream.timeout_ms > 600000);
    config_free(config);
}

/* Agents refuse to fetch from what Python's ipaddress or ipaddr.js calls anything but global
 * unicast. These are the IPv4 ranges that either sets apart, from IANA's special-purpose registry.
 */
static void the_default_pool_passes_agents_own_request_guards(void **state)
{
    static const char *const special[] = {
        "0.0.0.0/8",      "10.0.0.0/8",     "100.64.0.0/10",   "127.0.0.0/8",     "169.254.0.0/16",
        "172.16.0.0/12",  "192.0.0.0/24",   "192.0.2.0/24",    "192.31.196.0/24", "192.52.193.0/24",
        "192.88.99.0/24", "192.168.0.0/16", "192.175.48.0/24", "198.18.0.0/15",   "198.51.100.0/24",
        "203.0.113.0/24", "224.0.0.0/4",    "240.0.0.0/4",
    };
    struct config *config = config_of(S("version = 1"));
    for (size_t i = 0; i < COUNT_OF(special); i++) {
        struct network range;
        assert_true(network_parse(&range, slice_of(special[i])));
        CHECK(!network_contains(&range, &config->pool.first) &&
                  !network_contains(&config->pool, &range.first),
              "%s", special[i]);
    }
    config_free(config);
}

/* Audit logs name policies by hash, so the same policy must keep its hash in every version. */
static void a_policy_keeps_its_hash(void **state)
{
    struct config *config = config_of(slice_of(full));
    assert_string_equal(config->policies[0]->hash, "ff278f16d20d7861");
    config_free(config);
}

static void what_people_type_means_the_same(void **state)
{
    static const struct slice variants[] = {
        SLICE_INIT("allow = ( { host = \"a.example\"; methods = [ \"GET\" ]; }, \"b.example\" );"),
        SLICE_INIT("\xef\xbb\xbf"
                   "allow = (\r\n{ host = \"a.example\"; methods = [ \"GET\" ]; "
                   "},\r\n\"b.example\" );\r\n"),
        SLICE_INIT("allow = ( # one\r{ host = \"a.example\"; methods = [ \"GET\" ]; }, // "
                   "two\r\"b.example\" ); # end"),
        SLICE_INIT("allow = [ { host = \"a.example\", methods = ( \"get\", ), }, \"b.example\", ]"),
        SLICE_INIT("allow:\xc2\xa0( { host: \"https://A.Example./\" methods: \"Get\" }, \" "
                   "b.example:443 \" );"),
        SLICE_INIT("/* \"/v1/**\" */ allow = ( { host = \"a.example\"; methods = [ \"GET\" ]; }, "
                   "/**/ \"b.example\" ); deny = ();"),
    };
    struct policy *clean = policy_of(variants[0].data);
    for (size_t i = 1; i < COUNT_OF(variants); i++) {
        struct policy *typed = policy_of(variants[i].data);
        assert_slice(typed->text, clean->text.data);
        policy_free(typed);
    }

    struct buffer utf16 = {0};
    struct error error;
    buffer_add(&utf16, S("\xff\xfe"));
    for (size_t i = 0; i < variants[0].len; i++)
        buffer_add(&utf16, slice_make((char[]){variants[0].data[i], 0}, 2));
    struct policy *wide = policy_parse(S("p"), buffer_view(&utf16), &error);
    REQUIRE(wide);
    assert_string_equal(wide->hash, clean->hash);
    policy_free(wide);
    buffer_free(&utf16);
    policy_free(clean);
}

#define POLICY(body) "secrets = { k = { env = \"K\"; }; }; policies = { p = { " body " }; };"
#define FLEET(body)                                                                                \
    "fleet = { ca = \"c\"; certificate = \"c\"; key = \"k\"; sealing_key = \"s\"; " body " };"
#define BINDING(body)                                                                              \
    POLICY("allow = (\"a.example\", \"http://a.example\", \"*.example\"); credentials = (" body    \
           ");")
#define SANDBOX(body)                                                                              \
    POLICY("")                                                                                     \
    "sandboxes = ({ id = \"a\"; policy = \"p\"; port = \"t0\"; mac = \"02:00:00:00:00:01\"; "      \
    "address = \"192.0.2.1\"; }, { policy = \"p\"; " body " });"

/* Each is put on line 3 of a file. */
static const char *const mistakes[][2] = {
    {POLICY("deny = (\"a.example\" \"b.example\");"), "comma is missing"},
    {POLICY("deny = (\"a.example\" /* x */ \"b.example\");"), "comma is missing"},
    {POLICY("deny = ({ host = \"a.example\"; } { host = \"b.example\"; });"), "comma is missing"},
    {"/* never closed\nworkers = 1;", "never closed"},
    {"/* never closed\nworkers = 1;\n/* another */", "never closed"},
    {"workers = 4294967297;", "too large"},
    {"workers = 0x100000001;", "whole number"},
    {"state_dir = \"a\\x00b\";", "NUL"},
    {"state_dir = \"C:\\Users\";", "backslash"},
    {"state_dir = \"a;", "closing quote"},
    {"state_dir = \u201ca\u201d;", "curly quotes"},
    {"state_dir = \"a\u201d;", "curly quotes"},
    {"state_dir = 'a';", "single quotes"},
    {"state_dir = a;", "double quotes"},
    {"@include \"other.cfg\"", "@include"},
    {"bridge = { name = \"b\";", "never closed"},
    {"bridge = { ports = ( \"a\" ]; };", "should close"},
    {"bridge = ((((((((((((((((((", "too deeply"},
    {"workers = 1; workers = 2;", "duplicate"},
    {"wrokers = 2;", "did you mean \"workers\""},
    {"workers = \"2\";", "whole number"},
    {"workers = 0;", "from 1 to 64"},
    {"state_dir = \"~/state\";", "not expanded"},
    {"dns = \"198.18.0.0/24\";", "takes a group"},
    {"dns = { pool = \"127.0.0.0/8\"; };", "IPv4 unicast network"},
    {"upstream = { resolvers = [ \"dns.example\" ]; };", "not an IP address"},
    {"upstream = { networks = [ \"10.0.0.1/8\" ]; };", "past the prefix"},
    {"upstream = { timeout = \"30\"; };", "duration"},
    {"upstream = { proxy = \"proxy.example\"; };", "with its port"},
    {"upstream = { proxy = \"http://u:p@proxy.example:1\"; };", "not in its URL"},
    {"upstream = { proxy = { url = \"proxy.example:1\"; user = \"u\"; }; };", "needs both"},
    {POLICY("allow = (\"tcp://a.example\");"), "name and a port"},
    {POLICY("allow = (\"tcp://*.example:22\");"), "exact name"},
    {POLICY("allow = ({ host = \"tcp://a.example:22\"; paths = [\"/\"]; });"), "is not read"},
    {POLICY("allow = (\"*.example\", \"tcp://a.example:443\");"), "bypass"},
    {POLICY(
         "allow = (\"tcp://a.example:80\"); deny = ({ host = \"a.example\"; paths = [\"/\"]; });"),
     "bypass"},
    {POLICY("allow = (\"http://postern.internal\");"), "gateway itself"},
    {"secrets = { k = { file = \"f\"; env = \"E\"; }; };", "one of"},
    {"secrets = { k = { env = \"$E\"; }; };", "variable's name"},
    {POLICY("allow = (\"192.0.2.1\");"), "not addresses"},
    {POLICY("allow = (\"*\");"), "wildcard"},
    {POLICY("allow = (\"a.*.example\");"), "wildcard"},
    {POLICY("allow = (\"a.example/v1\");"), "no path"},
    {POLICY("allow = (\"a.example, b.example\");"), "own pair of quotes"},
    {POLICY("allow = (\"b\u00fc.example\");"), "xn--"},
    {POLICY("allow = (\"ftp://a.example\");"), "scheme"},
    {POLICY("allow = (443);"), "string"},
    {POLICY("allow = ({ paths = [\"/\"]; });"), "\"host\" is missing"},
    {POLICY("allow = ({ host = \"a.example\"; methods = []; });"), "cannot be empty"},
    {POLICY("allow = ({ host = \"a.example\"; methods = [\"TRACE\"]; });"), "always refused"},
    {POLICY("deny = ({ host = \"a.example\"; methods = [\"GET, PUT\"]; });"), "not a method"},
    {POLICY("deny = ({ host = \"a.example\"; methods = [\"*\"]; });"), "not a method"},
    {POLICY("deny = ({ host = \"a.example\"; path = [\"/a\"]; });"), "did you mean \"paths\""},
    {POLICY("deny = ({ host = \"a.example\"; paths = [\"a\"]; });"), "must start with"},
    {POLICY("strip = [\"X: y\"];"), "header's name"},
    {BINDING("{ host = \"a.example\"; secret = \"kk\"; }"), "did you mean \"k\""},
    {BINDING("{ host = \"a.example.net\"; secret = \"k\"; }"), "not allowed"},
    {BINDING("{ host = \"*.example\"; secret = \"k\"; }"), "exact host"},
    {BINDING("{ host = \"http://a.example\"; secret = \"k\"; }"), "plain HTTP"},
    {BINDING("{ host = \"a.example\"; secret = \"k\"; header = \"Host\"; }"), "cannot carry"},
    {BINDING("{ host = \"a.example\"; secret = \"k\"; header = \"a\"; prefix = \"\\r\\n\"; }"),
     "control"},
    {BINDING("{ host = \"a.example\"; secret = \"k\"; header = \"a\"; query = \"b\"; }"),
     "choose one"},
    {BINDING("{ host = \"a.example\"; secret = \"k\"; paths = [\"/a/**\"]; },"
             "{ host = \"a.example\"; secret = \"k\"; paths = [\"/*/b\"]; }"),
     "overlaps"},
    {SANDBOX("id = \"../a\";"), "an id is"},
    {SANDBOX("id = \"a\";"), "id a is already used"},
    {SANDBOX("id = \"b\"; address = \"192.0.2.1\";"), "already used"},
    {SANDBOX("id = \"b\"; port = \"t0\"; mac = \"02:00:00:00:00:02\"; address = \"192.0.2.2\";"),
     "port t0 is already used"},
    {SANDBOX("id = \"b\"; port = \"t1\"; address = \"192.0.2.2\";"), "\"mac\" is missing"},
    {SANDBOX("id = \"b\"; port = \"t\\\" }\";"), "interface name"},
    {SANDBOX("id = \"b\"; mac = \"01:00:00:00:00:02\";"), "multicast"},
    {SANDBOX("id = \"b\"; address = \"192.0.2.2/24\";"), "one IPv4"},
    {SANDBOX("id = \"b\"; gateway = \"gw1\";"), "unknown key"},
    {"sandboxes = ({ id = \"a\"; policy = \"p\"; });", "unknown policy"},
    {"fleet = { etcd = \"a.example\"; };", "\"ca\" is missing"},
    {FLEET("etcd = [];"), "1 to 16 members"},
    {FLEET("etcd = \"http://127.0.0.1:2379\";"), "with TLS"},
    {FLEET("etcd = \"a.example/v3\";"), "with TLS"},
    {FLEET("etcd = \"a.example\"; name = \"a/b\";"), "a gateway's name"},
    {FLEET("etcd = \"a.example\"; prefix = \"a b\";"), "\"prefix\" is"},
    {FLEET("etcd = \"a.example\"; grace = \"1s\";"), "from 2 seconds"},
};

static void each_mistake_is_named_with_its_file_and_line(void **state)
{
    for (size_t i = 0; i < COUNT_OF(mistakes); i++) {
        struct buffer text = {0};
        struct error error;
        buffer_printf(&text, "version = 1;\r\n# a comment\n%s\n", mistakes[i][0]);
        CHECK(!config_parse("my.cfg", buffer_view(&text), &error), "accepted: %s", mistakes[i][0]);
        assert_has(error.text, "my.cfg:3: ");
        assert_has(error.text, mistakes[i][1]);
        buffer_free(&text);
    }
}

static void a_key_pasted_in_the_wrong_place_is_not_repeated(void **state)
{
#define KEY "sk-0123456789-0123456789-0123456789-TAIL"
    const char *const texts[] = {
        "version = 1; secrets = { k = \"" KEY "\"; };",
        "version = 1; secrets = { k = { env = \"" KEY "\"; }; };",
        "version = 1; " BINDING("{ host = \"a.example\"; secret = \"" KEY "\"; }"),
        "version = 1; " POLICY("allow = (\"https://bot:" KEY "@a.example\");"),
    };
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        struct error error;
        assert_null(config_parse("my.cfg", slice_of(texts[i]), &error));
        assert_null(strstr(error.text, "TAIL"));
    }
}

static void damaged_files_give_a_config_or_an_error(void **state)
{
    uint64_t seed = 5;
    struct buffer damaged = {0};
    for (int round = 0; round < 3000; round++) {
        struct error error;
        struct config *config =
            config_parse("my.cfg", mutate(&seed, slice_of(full), &damaged), &error);
        if (!config)
            assert_has(error.text, "my.cfg:");
        for (size_t i = 0; config && i < config->policy_count; i++) {
            struct policy *copy = policy_of(config->policies[i]->text.data);
            assert_string_equal(copy->hash, config->policies[i]->hash);
            policy_free(copy);
        }
        config_free(config);
    }
    buffer_free(&damaged);
}

static void collect(void *context, unsigned line, const char *warning)
{
    buffer_printf(context, "%u: %s\n", line, warning);
}

static void risky_grants_get_warnings_and_plain_ones_none(void **state)
{
    struct buffer warnings = {0};
    struct config *config = config_of(slice_of(full));
    lint_config(config, collect, &warnings);
    assert_slice(buffer_view(&warnings), "");
    config_free(config);

    config = config_of(S("version = 1;" POLICY(
        "allow = (\n\"*.a.example\",\n\"http://b.example\",\n\"c.example\",\n"
        "{ host = \"d.example\"; networks = [\"0.0.0.0/0\"]; guest_credentials = true; });\n"
        "deny = (\"c.example\", { host = \"d.example\"; methods = [\"DELTE\"]; });")));
    lint_config(config, collect, &warnings);
    const char *const expected[] = {"1: no credential uses",
                                    "2: the wildcard",
                                    "3: plain HTTP",
                                    "4: c.example is allowed, but",
                                    "5: guest_credentials",
                                    "5: 0.0.0.0/0 lets",
                                    "6: DELTE"};
    for (size_t i = 0; i < COUNT_OF(expected); i++)
        assert_has(buffer_string(&warnings), expected[i]);
    config_free(config);
    buffer_free(&warnings);
}

RUN_TESTS(TEST(every_key_lands_where_it_belongs), TEST(only_the_version_is_required),
          TEST(the_default_pool_passes_agents_own_request_guards), TEST(a_policy_keeps_its_hash),
          TEST(what_people_type_means_the_same), TEST(each_mistake_is_named_with_its_file_and_line),
          TEST(a_key_pasted_in_the_wrong_place_is_not_repeated),
          TEST(damaged_files_give_a_config_or_an_error),
          TEST(risky_grants_get_warnings_and_plain_ones_none))

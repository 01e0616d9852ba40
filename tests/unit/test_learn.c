#include "learn/draft.h"
#include "learn/render.h"
#include "policies.h"
#include "rules/diff.h"

#define API "https://api.example.com"

struct lesson {
    struct history history;
    struct config *config;
    const struct policy *present, *draft;
    struct buffer text;
};

static struct config *config_with(const char *policies, const char *more)
{
    struct buffer text = {0};
    struct error error;
    buffer_printf(&text,
                  "version = 1; secrets = { llm = { env = \"A\"; }; git = { env = \"B\"; }; };\n"
                  "policies = {\n%s\n%s\n};",
                  policies, more);
    struct config *config = config_parse("test.cfg", buffer_view(&text), &error);
    CHECK(config, "%s in:\n%s", error.text, buffer_string(&text));
    buffer_free(&text);
    return config;
}

/* `line` is as for request_of(), and `more` is a JSON object of fields that replace the usual. */
static void log_as(struct lesson *lesson, const char *line, const char *more)
{
    struct request request = request_of(line);
    const struct destination *to = &request.destination;
    json_t *record =
        json_pack("{ss ss ss ss% si ss% ss% sb ss}", "event", "request", "decision", "allow",
                  "scheme", scheme_name(to->scheme).data, "host", to->host.data, to->host.len,
                  "port", to->port, "method", request.method.data, request.method.len, "path",
                  request.path.data, size_min(request.path.len, LOGGED_PATH_MAX), "websocket",
                  request.is_websocket, "upstream", "10.30.0.7");
    REQUIRE(json_object_update_new(record, json_loads(more, 0, NULL)) == 0);
    history_add(&lesson->history, record);
    json_decref(record);
}

static void log_allowed(struct lesson *lesson, const char *line)
{
    log_as(lesson, line, "{}");
}

/* Drafts beside `policies`, of which "now" is the sandbox's, and reads the text as `check` does. */
static void learn(struct lesson *lesson, const char *policies)
{
    struct error error;
    struct config *before = config_with(policies, "");
    history_end(&lesson->history);
    struct policy *draft = draft_policy(&lesson->history, before,
                                        config_find_policy(before, S("now")), S("draft"), &error);
    CHECK(draft, "%s", error.text);
    json_t *json = render_json(draft, &error);
    render_text("draft", json, &lesson->text);
    const struct comments *all[] = {&lesson->history.warnings, &lesson->history.remarks};
    for (size_t i = 0; i < COUNT_OF(all); i++)
        for (size_t j = 0; j < all[i]->count; j++)
            buffer_printf(&lesson->text, "# %s\n", all[i]->items[j].data);

    lesson->config = config_with(policies, buffer_string(&lesson->text));
    lesson->present = config_find_policy(lesson->config, S("now"));
    lesson->draft = config_find_policy(lesson->config, S("draft"));
    assert_int_equal(lesson->config->policy_count, before->policy_count + 1);
    assert_string_equal(lesson->draft->hash, draft->hash);
    json_decref(json);
    policy_free(draft);
    config_free(before);
}

static void forget(struct lesson *lesson)
{
    history_free(&lesson->history);
    config_free(lesson->config);
    buffer_free(&lesson->text);
}

static struct verdict ask(const struct policy *policy, const char *line)
{
    struct request request = request_of(line);
    return judge_request(policy, &request);
}

#define ALLOWS(lesson, line)                                                                       \
    CHECK(!ask((lesson).draft, line).fault.reason, "%s\n%s", line, (lesson).text.data)
#define REFUSES(lesson, line)                                                                      \
    CHECK(ask((lesson).draft, line).fault.reason, "%s\n%s", line, (lesson).text.data)

static bool is_wider(const struct lesson *lesson)
{
    return diff_is_wider((struct stance){lesson->config, lesson->present},
                         (struct stance){lesson->config, lesson->draft});
}

static void a_draft_reads_as_a_person_would_write_it(void **state)
{
    struct lesson lesson = {0};
    log_allowed(&lesson, "POST " API "/v1/messages");
    log_allowed(&lesson, "PUT http://cdn.example.com:443/a");
    log_allowed(&lesson, "GET http://cdn.example.com:443/a");
    log_allowed(&lesson, "WEBSOCKET https://ws.example.com:8443/live");
    log_as(&lesson, "GET https://db.example.com:5432/", "{\"event\":\"tcp\"}");
    log_as(&lesson, "GET https://idle.example.com/", "{\"event\":\"dns\"}");
    log_as(&lesson, "GET " API "/", "{\"event\":\"dns\"}");
    log_as(&lesson, "GET https://no.example.com/",
           "{\"decision\":\"deny\",\"reason\":\"denied_by_rule\",\"upstream\":null}");
    log_as(&lesson, "GET https://slow.example.com/", "{\"open\":true,\"upstream\":null}");
    log_as(&lesson, "GET " API "/", "{\"host\":\"*.example.com\"}");
    log_allowed(&lesson, "GET http://postern.internal/ca.pem");
    learn(&lesson, "now = { mode = \"learn\"; allow = ( \"api.example.com\", \"git.example.com\" );"
                   "deny = ( \"no.example.com\" ); strip = [ \"x-trace\" ];"
                   "limits = { bytes_up = \"10GiB\"; }; credentials = ("
                   "{ host = \"api.example.com\"; secret = \"llm\"; env = \"KEY\"; },"
                   "{ host = \"git.example.com\"; secret = \"git\"; } ); };");

    assert_string_equal(
        buffer_string(&lesson.text),
        "draft = {\n"
        "  allow = (\n"
        "    { host = \"api.example.com\"; methods = [ \"POST\" ]; paths = [ \"/v1/messages\" ]; "
        "},\n"
        "    { host = \"http://cdn.example.com:443\"; methods = [ \"GET\", \"PUT\" ]; paths = [ "
        "\"/a\" ]; },\n"
        "    \"tcp://db.example.com:5432\",\n"
        "    { host = \"ws.example.com:8443\"; methods = [ \"GET\" ]; paths = [ \"/live\" ]; "
        "websocket = true; }\n"
        "  );\n"
        "  deny = (\n    \"no.example.com\"\n  );\n"
        "  credentials = (\n    { host = \"api.example.com\"; secret = \"llm\"; }\n  );\n"
        "  env = { KEY = \"postern-placeholder\"; };\n"
        "  strip = [ \"x-trace\" ];\n"
        "  limits = { bytes_up = \"10GiB\"; };\n"
        "};\n"
        "# Refused (denied_by_rule): \"no.example.com\"\n"
        "# Looked up, and never reached: \"idle.example.com\"\n");
    forget(&lesson);
}

static void only_several_ids_or_a_crowd_become_a_wildcard(void **state)
{
    static const char *const paths[] = {
        "/issues/1/notes",
        "/issues/22/notes",
        "/issues/333/notes",
        "/issues/new",
        "/simple/own/keys/list",
        "/api/1",
        "/api/2",
        "/accounts/0123456789abcdef0123/keys",
        "/runs/123e4567-e89b-12d3-a456-426614174000",
        "/runs/223e4567-e89b-12d3-a456-426614174000",
        "/files/file_011CNha8iCJcU1wXNR6q4V8w",
        "/files/file_011CPMxVD3fHLUhvTqtsQA5w",
        "/models/some-model-4-5-20250929",
        "/models/some-model-4-1-20250805",
    };
    struct lesson lesson = {0};
    for (size_t i = 0; i < COUNT_OF(paths); i++)
        log_allowed(&lesson, arena_printf(&lesson.history.arena, "GET " API "%s", paths[i]));
    for (int i = 0; i < 32; i++)
        log_allowed(&lesson, arena_printf(&lesson.history.arena, "GET " API "/simple/p%d/", i));
    learn(&lesson, "");

    ALLOWS(lesson, "GET " API "/issues/4/notes");
    ALLOWS(lesson, "GET " API "/runs/another");
    ALLOWS(lesson, "GET " API "/files/file_another");
    ALLOWS(lesson, "GET " API "/simple/another/");
    REFUSES(lesson, "POST " API "/issues/4/notes");
    REFUSES(lesson, "GET " API "/issues/4");
    REFUSES(lesson, "GET " API "/api/3");
    REFUSES(lesson, "GET " API "/simple/another/keys/list");
    REFUSES(lesson, "GET " API "/accounts/1123456789abcdef0123/keys");
    REFUSES(lesson, "GET " API "/files/another");
    REFUSES(lesson, "GET " API "/models/another");
    REFUSES(lesson, "GET " API "/simple/p1/deeper");
    forget(&lesson);
}

static void a_wildcard_never_passes_the_present_rules(void **state)
{
    struct lesson lesson = {0};
    for (int i = 1; i <= 3; i++) {
        log_allowed(&lesson, arena_printf(&lesson.history.arena, "GET " API "/orgs/%d/a", i));
        log_allowed(&lesson, arena_printf(&lesson.history.arena, "GET " API "/jobs/%d", i));
    }
    learn(&lesson,
          "now = { allow = ( { host = \"*.example.com\"; networks = [ \"10.30.0.0/24\" ];"
          "paths = [ \"/orgs/1/**\", \"/orgs/2/**\", \"/orgs/3/**\", \"/jobs/**\" ]; } ); };");

    ALLOWS(lesson, "GET " API "/jobs/4");
    ALLOWS(lesson, "GET " API "/orgs/3/a");
    REFUSES(lesson, "GET " API "/orgs/4/a");
    REFUSES(lesson, "GET https://other.example.com/jobs/1");
    assert_has(lesson.text.data, "networks = [ \"10.30.0.0/24\" ]");
    assert_false(is_wider(&lesson));
    forget(&lesson);
}

static void narrowing_and_the_removal_of_guest_credentials_are_kept(void **state)
{
    struct lesson lesson = {0};
    log_allowed(&lesson, "GET https://web.example.com/page");
    log_allowed(&lesson, "GET https://git.example.com/public");
    for (int i = 1; i <= 3; i++)
        log_allowed(&lesson,
                    arena_printf(&lesson.history.arena, "GET https://web.example.com/n/%d", i));
    learn(&lesson,
          "calm = { allow = ( \"api.example.com\" );"
          "  credentials = ( { host = \"api.example.com\"; secret = \"llm\"; } ); };"
          "now = { allow = ( \"api.example.com\", \"git.example.com\", \"web.example.com\","
          "  { host = \"web.example.com\"; paths = [ \"/page\", \"/n/9\" ]; narrow_to = \"calm\"; "
          "} );"
          "  credentials = ( { host = \"api.example.com\"; secret = \"llm\"; },"
          "  { host = \"git.example.com\"; secret = \"git\"; paths = [ \"/acme/**\" ]; } ); };");

    assert_slice(ask(lesson.draft, "GET https://web.example.com/page").narrow_to, "calm");
    assert_non_null(ask(lesson.draft, "GET https://git.example.com/public").bindings);
    REFUSES(lesson, "GET https://web.example.com/n/9");
    REFUSES(lesson, "GET https://git.example.com/acme/x");
    assert_false(is_wider(&lesson));
    forget(&lesson);
}

static void unopened_tls_grants_its_host_until_more_is_known(void **state)
{
    struct lesson lesson = {0};
    log_as(&lesson, "GET https://new.example.com/", "{\"event\":\"tls\"}");
    log_as(&lesson, "GET https://git.example.com/", "{\"event\":\"tls\"}");
    log_as(&lesson, "GET " API "/", "{\"event\":\"tls\"}");
    log_as(&lesson, "GET " API "/seen", "{\"scheme\":null}");
    log_as(&lesson, "GET " API "/", "{\"event\":\"tcp\"}");
    learn(&lesson, "now = { mode = \"observe\";"
                   "allow = ( { host = \"git.example.com\"; methods = [ \"GET\" ]; } ); };");

    ALLOWS(lesson, "POST https://new.example.com/any");
    ALLOWS(lesson, "GET https://git.example.com/any");
    ALLOWS(lesson, "GET " API "/seen");
    REFUSES(lesson, "POST https://git.example.com/any");
    REFUSES(lesson, "GET " API "/unseen");
    assert_has(lesson.text.data, "bypass");
    forget(&lesson);
}

static const char *nasty_request(uint64_t *seed, struct arena *arena)
{
    static const char *const pieces[] = {
        "/",      "/",        "/",   "/",   "a",     "b",   "7",   "42",     "*",
        "**",     "%2f",      "%2F", "%2a", "%252f", "//",  ";",   ";x",     "\\",
        "\"",     "\";};",    "%22", "%0a", "%00",   "%20", "%",   "%3f",    "%23",
        "%c3%a9", "@include", "/*",  "*/",  "..",    ".",   "%2e", "%u0041", "$",
    };
    struct buffer line = {0};
    buffer_printf(&line, "%s " API "/", random_below(seed, 2) ? "GET" : "POST");
    for (size_t count = random_below(seed, 6); count > 0; count--)
        buffer_add(&line, slice_of(pieces[random_below(seed, COUNT_OF(pieces))]));
    if (random_below(seed, 10) == 0) {
        for (size_t len = 2020 + random_below(seed, 60); len > 0; len--)
            buffer_add_char(&line, 'x');
        /* Dropping a parameter that spans the cut would bring unlogged text to the front. */
        if (!slice_has_any(buffer_view(&line), ";"))
            buffer_add(&line, S("/more"));
    }
    const char *text = arena_copy(arena, buffer_view(&line)).data;
    buffer_free(&line);
    return text;
}

/* What only a whole folder or host would cover: a dot segment, or a segment of stars alone. */
static bool is_out_of_reach(const char *line, struct arena *arena)
{
    struct path_readings readings;
    path_read(&readings, request_of(line).path, arena);
    for (size_t i = 0; i < readings.count; i++) {
        for (struct slice rest = readings.items[i]; rest.len;) {
            struct slice segment = arena_copy(arena, slice_split(&rest, '/'));
            if (segment.len && strspn(segment.data, "*") == segment.len)
                return true;
        }
    }
    return readings.is_unbounded;
}

static void whatever_was_allowed_still_is_and_no_path_opens_another(void **state)
{
    uint64_t seed = 11;
    size_t allowed = 0;
    for (int round = 0; round < 300; round++) {
        struct lesson lesson = {0};
        const char *lines[12];
        for (size_t i = 0; i < COUNT_OF(lines); i++) {
            lines[i] = nasty_request(&seed, &lesson.history.arena);
            log_allowed(&lesson, lines[i]);
        }
        learn(&lesson, "");

        for (size_t i = 0; i < COUNT_OF(lines); i++) {
            if (is_out_of_reach(lines[i], &lesson.history.arena))
                continue;
            ALLOWS(lesson, lines[i]);
            allowed++;
        }
        REFUSES(lesson, "GET " API "/secret");
        REFUSES(lesson, "GET " API "/a/secret");
        REFUSES(lesson, "POST " API "/secret/deep/down");
        REFUSES(lesson, "DELETE " API "/");
        forget(&lesson);
    }
    assert_true(allowed > 2500);
}

RUN_TESTS(TEST(a_draft_reads_as_a_person_would_write_it),
          TEST(only_several_ids_or_a_crowd_become_a_wildcard),
          TEST(a_wildcard_never_passes_the_present_rules),
          TEST(narrowing_and_the_removal_of_guest_credentials_are_kept),
          TEST(unopened_tls_grants_its_host_until_more_is_known),
          TEST(whatever_was_allowed_still_is_and_no_path_opens_another))

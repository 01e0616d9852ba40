/* Names, addresses, URLs and paths, and the judge. The input is "METHOD URL", and then lines that
 * are each tried as a name, an address and a path pattern. */
#include <stdlib.h>

#include "fuzz.h"
#include "rules/judge.h"
#include "rules/slots.h"

enum {
    PATTERNS_MAX = 4
};

/* check_verdict() says the same by hand. */
static const char policy_text[] =
    "allow = ( \"*.cdn.example.com\", \"**.example.org\", \"http://plain.example.com:8080\","
    "  { host = \"api.example.com\"; methods = [ \"GET\", \"POST\" ]; paths = [ \"/v1/**\" ]; } );"
    "deny = ( \"**.bad.example.org\", { host = \"api.example.com\"; paths = \"/v1/admin/**\"; } );"
    "credentials = { host = \"api.example.com\"; secret = \"key\"; paths = \"/v1/chat/**\"; };";

static void check_name(struct slice text)
{
    struct hostname name;
    struct hostname again;
    struct authority authority;
    if (authority_parse(&authority, text))
        REQUIRE(slice_equal_nocase(slice_first(text, authority.host.len),
                                   hostname_slice(&authority.host)));
    if (!hostname_parse(&name, text)) {
        REQUIRE(name.len == 0 && name.text[0] == '\0');
        return;
    }
    REQUIRE(strspn(name.text, "abcdefghijklmnopqrstuvwxyz0123456789._-") == name.len);
    REQUIRE(hostname_parse(&again, hostname_slice(&name)));
    REQUIRE_EQUAL(hostname_slice(&again), hostname_slice(&name));

    struct address address;
    REQUIRE(hostname_is_numeric(&name) || !address_parse(&address, hostname_slice(&name)));
}

static void check_address(struct slice text)
{
    struct address address;
    struct address inner;
    struct endpoint endpoint;
    struct network network;
    if (endpoint_parse(&endpoint, text, DNS_PORT)) {
        REQUIRE(endpoint.port > 0);
        REQUIRE(address_parse(&address, slice_of(address_text(&endpoint.address).text)));
        REQUIRE(memcmp(&address, &endpoint.address, sizeof address) == 0);
        REQUIRE(address_classify(&address) <= ADDRESS_INVALID);
        REQUIRE(!address_unwrap(&address, &inner) || address_is_v4(&inner));
    }
    if (network_parse(&network, text)) {
        struct network again;
        MILESTONE(true, "a network");
        REQUIRE(network_contains(&network, &network.first));
        REQUIRE(network_parse(&again, slice_of(network_text(&network).text)));
        REQUIRE(memcmp(&again, &network, sizeof again) == 0);
    }
}

/* The path as a common kind of origin takes it: decoded once, with "\" for "/", without parameters
 * or empty segments, and with dot segments resolved. */
static void resolve(struct slice path, struct buffer *out)
{
    struct buffer decoded = {0};
    while (path.len) {
        int escaped = url_escape_at(path);
        int byte = escaped < 0 ? (unsigned char)path.data[0] : escaped;
        buffer_add_char(&decoded, (char)(byte == '\\' ? '/' : byte));
        path = slice_skip(path, escaped < 0 ? 1 : 3);
    }
    for (struct slice rest = buffer_view(&decoded); rest.len;) {
        struct slice segment = slice_split(&rest, '/');
        segment = slice_split(&segment, ';');
        if (slice_equal(segment, S(".."))) {
            while (out->end > 0 && out->data[--out->end] != '/')
                continue;
        } else if (segment.len && !slice_equal(segment, S("."))) {
            buffer_add_char(out, '/');
            buffer_add(out, segment);
        }
    }
    buffer_add_char(out, '/');
    buffer_free(&decoded);
}

static void check_api_request(const struct request *request, struct verdict verdict)
{
    struct buffer resolved = {0};
    resolve(request->path, &resolved);
    struct slice path = buffer_view(&resolved);
    REQUIRE(slice_is_among(request->method, "GET POST"));
    REQUIRE(!slice_starts_with(request->query, S("?_method=")));
    REQUIRE(!contains(request->query, S("&_method=")));
    REQUIRE(slice_starts_with(path, S("/v1/")));
    REQUIRE(!slice_equal_nocase(slice_first(path, strlen("/v1/admin/")), S("/v1/admin/")));
    REQUIRE(!verdict.binding || slice_starts_with(path, S("/v1/chat/")));
    MILESTONE(verdict.binding, "a credential is attached");
    buffer_free(&resolved);
}

static void check_verdict(const struct policy *policy, const struct request *request)
{
    const struct destination *to = &request->destination;
    struct verdict verdict = judge_request(policy, request);
    if (verdict.fault.reason) {
        MILESTONE(verdict.fault.reason == REASON_DENIED_BY_RULE, "a deny");
        REQUIRE(verdict.fault.detail && !verdict.binding);
        return;
    }
    REQUIRE(!judge_destination(policy, to).fault.reason);
    REQUIRE(!judge_name(policy, to->host).fault.reason);
    REQUIRE(!slice_is_among(request->method, "CONNECT TRACE"));

    struct slice parent = to->host;
    slice_split(&parent, '.');
    bool is_api = slice_equal(to->host, S("api.example.com"));
    REQUIRE(is_api || !verdict.binding);
    if (to->scheme == SCHEME_HTTP)
        REQUIRE((slice_equal(to->host, S("plain.example.com")) && to->port == 8080) ||
                (slice_equal(to->host, S(INTERNAL_HOST)) && to->port == 80));
    else
        REQUIRE(to->port == 443 && !slice_ends_with(to->host, S(".bad.example.org")) &&
                (is_api || slice_equal(parent, S("cdn.example.com")) ||
                 slice_ends_with(to->host, S(".example.org"))));
    if (is_api)
        check_api_request(request, verdict);
}

static void check_query(struct slice query)
{
    size_t len = 0;
    for (struct slice rest = query; rest.len;) {
        struct slice parameter = query_next(&rest);
        REQUIRE(parameter.len && slice_has_any(slice_first(parameter, 1), "?&;"));
        REQUIRE(!slot_marks_presigning(parameter) || slot_is_presigning_parameter(parameter) ||
                slot_is_credential_parameter(parameter));
        REQUIRE(slot_is_credential_parameter(parameter) || !query_key_is(parameter, S("api_key")));
        len += parameter.len;
    }
    REQUIRE(len == query.len);
}

static bool matches_every(const struct path_pattern *pattern, const struct path_readings *readings)
{
    bool matches = !readings->is_unbounded;
    for (size_t i = 0; matches && i < readings->count; i++) {
        matches = path_pattern_matches(pattern, readings->items[i], false);
        REQUIRE(!matches || path_pattern_matches(pattern, readings->items[i], true));
    }
    return matches;
}

/* The path is a witness against what is claimed of two patterns. */
static void check_patterns(const struct path_pattern *patterns, size_t count, struct slice path)
{
    struct arena arena = {0};
    struct path_readings readings;
    bool matches[PATTERNS_MAX];
    path_read(&readings, path, &arena);
    for (size_t i = 0; i < count; i++)
        matches[i] = matches_every(&patterns[i], &readings);

    for (const struct path_pattern *a = patterns; a < patterns + count; a++) {
        for (const struct path_pattern *b = patterns; b < patterns + count; b++) {
            bool in_a = matches[a - patterns];
            bool in_b = matches[b - patterns];
            MILESTONE(a != b && in_a && in_b && readings.count > 1, "two patterns match");
            REQUIRE(path_patterns_overlap(a, b) == path_patterns_overlap(b, a));
            REQUIRE(!in_a || !in_b || path_patterns_overlap(a, b));
            REQUIRE(!path_pattern_includes(a, b) || !in_b || in_a);
        }
    }
    arena_free(&arena);
}

static bool read_pattern(struct path_pattern *pattern, struct slice text, struct arena *arena)
{
    struct error error;
    struct path_pattern again;
    if (!path_pattern_parse(pattern, text, arena, &error))
        return false;
    CHECK(path_pattern_parse(&again, pattern->text, arena, &error), "%s", error.text);
    REQUIRE_EQUAL(again.text, pattern->text);
    return true;
}

void fuzz(struct slice input)
{
    static const struct policy *policy;
    struct error error;
    if (!policy)
        policy = policy_parse(S("fuzz"), slice_of(policy_text), &error);
    CHECK(policy, "%s", error.text);

    struct slice target = slice_split(&input, '\n');
    struct slice method = slice_split(&target, ' ');
    struct arena arena = {0};
    struct path_pattern patterns[PATTERNS_MAX];
    size_t count = 0;
    while (input.len) {
        struct slice line = exact_copy(slice_split(&input, '\n'));
        check_name(line);
        check_address(line);
        count += count < PATTERNS_MAX && read_pattern(&patterns[count], line, &arena);
        free((void *)line.data);
    }

    struct url url;
    struct authority authority;
    target = exact_copy(target);
    if (url_parse(&url, target)) {
        REQUIRE(is_printable(target) && !slice_has_any(url.path, "?# "));
        check_query(url.query);
        check_patterns(patterns, count, url.path);
        if (url.scheme && authority_parse(&authority, url.authority)) {
            struct destination to = {url.scheme, hostname_slice(&authority.host),
                                     authority_port(&authority, url.scheme)};
            check_verdict(policy, &(struct request){to, method, url.path, url.query});
        }
    }
    free((void *)target.data);
    arena_free(&arena);
}

/* None of this asks the judge or the gateway's own lists. It says again, by hand, what they must
 * come to. */
#include "exchange_rules.h"

#include "fuzz.h"

#define COMMON                                                                                     \
    "control = { socket = \"control.sock\"; };"                                                    \
    "secrets = { key = { env = \"KEY\"; };"                                                        \
    "  aws = { aws = { access_key_id = \"AKID\"; secret_access_key = { env = \"MATERIAL\"; };"     \
    "                  session_token = { env = \"KEY\"; }; }; };"                                  \
    "  images = { registry = { token_url = \"https://auth.example.com/\"; service = \"s\"; }; };"  \
    "};"                                                                                           \
    "sandboxes = ( { id = \"a\"; port = \"tap0\"; mac = \"02:00:00:00:00:10\";"                    \
    "                address = \"" GUEST_ADDRESS "\"; policy = \"p\"; } );"

#define API_RULE                                                                                   \
    "{ host = \"api.example.com\"; methods = [ \"GET\", \"HEAD\", \"POST\" ];"                     \
    "  paths = \"/v1/**\"; websocket = true; }"
#define API_DENY    "deny = { host = \"api.example.com\"; paths = \"/v1/admin/**\"; };"
#define API_BINDING "{ host = \"api.example.com\"; secret = \"key\"; header = \"x-key\"; }"

const char wide_config[] =
    COMMON "policies = { closed = {}; p = {"
           "  allow = ( " API_RULE ", \"query.example.com\", \"images.example.com\","
           "    \"**.amazonaws.com\", \"open.example.com\", \"private.example.com\","
           "    \"http://plain.example.com\", \"tcp://db.example.com:5432\","
           "    { host = \"news.example.com\"; narrow_to = \"closed\"; } );" API_DENY
           "  credentials = ( " API_BINDING ","
           "    { host = \"query.example.com\"; secret = \"key\"; query = \"k\"; },"
           "    { host = \"images.example.com\"; secret = \"images\"; },"
           "    { host = \"**.amazonaws.com\"; secret = \"aws\"; sigv4 = true; } );"
           "  strip = \"x-debug-*\"; explain_denials = true; }; };";

const char narrow_config[] = COMMON "policies = { p = { allow = " API_RULE ";" API_DENY
                                    "  credentials = " API_BINDING "; strip = \"x-debug-*\";"
                                    "  limits = { bytes_up = \"1KiB\"; }; }; };";

static const struct site {
    const char *host; /* or its end, with the dot */
    uint16_t port;
    bool is_bound;
    const char *field, *value; /* where the credential goes, unless that is the query */
} sites[] = {
    {"api.example.com", 443, true, "x-key", KEY},
    {"query.example.com", 443, true},
    {"images.example.com", 443, true, "authorization", "Bearer " KEY},
    {".amazonaws.com", 443, true, "x-amz-security-token", KEY},
    {"open.example.com", 443},
    {"news.example.com", 443},
    {"plain.example.com", 80},
    {"db.example.com", 5432},
};

static const struct site *site_of(struct slice host)
{
    for (const struct site *site = sites; site < sites + COUNT_OF(sites); site++)
        if ((site->host[0] == '.' ? slice_ends_with : slice_equal)(host, slice_of(site->host)))
            return site;
    return NULL;
}

bool host_has_credential(struct slice host)
{
    return site_of(host) && site_of(host)->is_bound;
}

/* As a CGI server would see the name. */
static struct slice fold(struct slice name, struct arena *arena)
{
    char *folded = arena_alloc(arena, name.len + 1);
    for (size_t i = 0; i < name.len; i++)
        folded[i] = (char)(name.data[i] == '_' ? '-' : ascii_lower(name.data[i]));
    return slice_make(folded, name.len);
}

static bool is_routing(struct slice name)
{
    return slice_is_among(name, "forwarded via x-host x-real-ip x-http-method-override alt-used") ||
           slice_starts_with(name, S("x-forwarded-")) || slice_starts_with(name, S("proxy-")) ||
           slice_starts_with(name, S("x-original-")) || slice_starts_with(name, S("x-debug-"));
}

static void check_fields(const struct said *request, const struct site *site, struct arena *arena)
{
    size_t credentials = 0;
    size_t signatures = 0;
    for (size_t i = 0; i < request->fields.count; i++) {
        struct slice name = fold(request->fields.items[i].name, arena);
        struct slice value = request->fields.items[i].value;
        CHECK(!is_routing(name), "%s reached the origin", name.data);
        if (slice_equal(name, slice_of(site->field))) {
            REQUIRE_EQUAL(value, slice_of(site->value));
            credentials++;
        } else if (site->host[0] == '.' && slice_equal(name, S("authorization"))) {
            REQUIRE(slice_starts_with(value, S("AWS4-HMAC-SHA256 Credential=AKID/")));
            signatures++;
        } else {
            REQUIRE(!contains(value, S(KEY)));
            CHECK(!site->is_bound || !slice_is_among(name, "authorization cookie x-api-key"),
                  "the guest's own %s reached the origin", name.data);
        }
    }
    REQUIRE(credentials == (site->field != NULL) && signatures == (site->host[0] == '.'));
    MILESTONE(signatures && contains(request->body, S("trailer-signature")), "signed chunks");
    MILESTONE(credentials && slice_starts_with(request->target, S("/v2/")), "a minted token");
}

static void check_target(const struct said *request, const struct site *site)
{
    struct slice query = request->target;
    struct slice path = slice_split(&query, '?');
    REQUIRE(slice_starts_with(path, S("/")) || slice_equal(path, S("*")));
    REQUIRE(!slice_is_among(request->method, "CONNECT TRACE") && !contains(path, S(KEY)));
    if (site == &sites[0]) {
        REQUIRE(slice_is_among(request->method, "GET HEAD POST"));
        REQUIRE(slice_starts_with(path, S("/v1")) && !contains(path, S("/../")));
        REQUIRE(!slice_starts_with(path, S("/v1/admin/")));
    }

    size_t keys = 0;
    while (query.len) {
        struct slice value = slice_split(&query, '&');
        struct slice key = slice_split(&value, '=');
        bool is_slot = site == &sites[1] && slice_equal(key, S("k"));
        REQUIRE(is_slot ? slice_equal(value, S(KEY)) : !contains(value, S(KEY)));
        REQUIRE(!site->is_bound || !slice_is_among(key, "api_key access_token X-Amz-Signature"));
        keys += is_slot;
    }
    REQUIRE(keys == (site == &sites[1]));
}

/* A request that had been smuggled inside another would have none. */
static bool has_record(const struct said *request, const struct peer *origin)
{
    size_t count = 0;
    const struct record *records = rig_records(&count);
    struct slice path = slice_first(request->target, slice_find(request->target, "?"));
    for (const struct record *record = records; count && record < records + count; record++)
        if (record->upstream.len && slice_equal(record->host, hostname_slice(&origin->host)) &&
            slice_equal(record->method, slice_first(request->method, 32)) &&
            slice_equal(record->path, slice_first(path, 2048)))
            return true;
    return false;
}

static void add_gist(const struct said *said, struct buffer *gist)
{
    buffer_printf(gist, "%.*s %.*s %u %d\n", SLICE_ARG(said->method), SLICE_ARG(said->target),
                  said->status, said->is_whole);
    for (const struct field *field = said->fields.items;
         field && field < said->fields.items + said->fields.count; field++)
        buffer_printf(gist, "%.*s: %.*s\n", SLICE_ARG(field->name), SLICE_ARG(field->value));
    if (said->status == 101)
        add_websocket_payloads(said->body, gist);
    else
        buffer_add(gist, said->body);
}

void check_origin(const struct peer *origin, struct buffer *gist)
{
    const struct site *site = site_of(hostname_slice(&origin->host));
    struct slice heard = peer_heard(origin);
    CHECK(site && site->port == origin->port, "%s:%u was dialled", origin->host.text, origin->port);
    REQUIRE(site->is_bound || !contains(heard, S(KEY)));
    MILESTONE(site->port == 5432 && heard.len, "raw TCP");
    if (site->port == 5432)
        return;

    struct arena arena = {0};
    bool is_h2 = slice_starts_with(heard, H2_PREFACE);
    bool may_upgrade = contains(buffer_view(&origin->sent), S(" 101"));
    for (const struct said *request = is_h2
                                          ? transcript_h2(slice_skip(heard, H2_PREFACE.len), &arena)
                                          : transcript_h1_requests(heard, may_upgrade, &arena);
         request && request->method.len; request = request->next) {
        const char *with_port = arena_printf(&arena, "%s:%u", origin->host.text, origin->port);
        REQUIRE(slice_equal(request->authority, hostname_slice(&origin->host)) ||
                slice_equal(request->authority, slice_of(with_port)));
        check_target(request, site);
        check_fields(request, site, &arena);
        REQUIRE(!contains(request->body, S(KEY)) && has_record(request, origin));
        MILESTONE(is_h2 && request->body.len, "a body over HTTP/2");
        MILESTONE(!is_h2 && request->next, "a connection is reused");
        add_gist(request, gist);
    }
    arena_free(&arena);
}

void check_guest(const struct peer *guest, bool speaks_h2, struct buffer *gist)
{
    struct slice heard = peer_heard(guest);
    struct slice sent = buffer_view(&guest->sent);
    bool is_http = guest->port == 80 || guest->port == 443;
    bool is_framed = speaks_h2 || contains(heard, S("HTTP/1.1 101"));
    CHECK(is_framed || !contains(heard, S(KEY)), "the credential reached the guest");
    if (!is_http || slice_starts_with(heard, S("\x15\x03")) /* an alert */ ||
        (!speaks_h2 &&
         (contains(sent, S("HEAD")) || (!guest->speaks_tls && sent.len && sent.data[0] == 0x16))))
        return;

    struct arena arena = {0};
    struct buffer text = {0};
    for (const struct said *reply =
             (speaks_h2 ? transcript_h2 : transcript_h1_replies)(heard, &arena);
         reply; reply = reply->next) {
        buffer_clear(&text);
        add_gist(reply, &text);
        CHECK(!contains(buffer_view(&text), S(KEY)), "the credential reached the guest");
        REQUIRE(!fields_find(&reply->fields, S("alt-svc")));
        bool is_masked = contains(reply->body, S("*****************"));
        MILESTONE(is_masked && speaks_h2, "a masked body over HTTP/2");
        MILESTONE(is_masked && !speaks_h2 && reply->status == 200, "a masked body over HTTP/1.1");
        MILESTONE(is_masked && reply->status == 101, "a masked WebSocket");
        MILESTONE(reply->status == 421, "a refusal");
        buffer_add(gist, buffer_view(&text));
    }
    buffer_free(&text);
    arena_free(&arena);
}

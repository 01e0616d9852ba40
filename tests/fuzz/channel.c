/* The messages between supervisor and relay, and the answers of the token endpoints that those make
 * the supervisor ask.
 *
 * The input is a script (rig/script.h). If its first step is S, a real worker hears it, with a
 * request in flight; otherwise a real supervisor does, from a relay that has been taken over.
 *
 *     m  a message: its type and body    b  bytes    w  seconds pass
 *     p  one part of a change, to a worker           M  the latest origin's reply, B its bytes */
#include "fuzz.h"
#include "rig/script.h"
#include "rig/worker.h"

enum {
    STEPS_MAX = 16,
    WAIT_MAX_S = 20
};

#define SANDBOXES                                                                                  \
    "control = { socket = \"control.sock\"; };"                                                    \
    "sandboxes = ( { id = \"a\"; port = \"tap0\"; mac = \"02:00:00:00:00:10\";"                    \
    "  address = \"" GUEST_ADDRESS "\"; policy = \"p\"; labels = { team = \"t\"; }; } );"
#define LOGIN "token_url = \"https://login.example.com/\";"

static const char config_text[] = SANDBOXES
    "vault = { url = \"https://vault.example.com\";"
    "  approle = { role_id = \"r\"; secret_id = { env = \"MATERIAL\"; }; }; };"
    "secrets = { key = { env = \"KEY\"; }; unused = { env = \"MATERIAL\"; };"
    "  crm = { oauth2 = { " LOGIN " client_id = \"c\";"
    "    client_secret = { env = \"MATERIAL\"; }; refresh_token = { env = \"MATERIAL\"; }; }; };"
    "  other = { oauth2 = { token_url = \"https://other.example.com/\"; client_id = \"c\";"
    "    client_secret = { env = \"MATERIAL\"; }; }; };"
    "  images = { registry = { " LOGIN " service = \"s\"; }; };"
    "  aws = { aws = { credentials = { vault = \"kv/aws\"; field = \"json\"; }; }; }; };"
    "policies = { closed = {}; wide = { allow = \"**.example.org\"; };"
    "  p = { allow = ( \"*.api.example.com\", \"api.example.com\","
    "    { host = \"news.example.com\"; narrow_to = \"closed\"; } );"
    "  credentials = ( { host = \"api.example.com\"; secret = \"key\"; },"
    "    { host = \"crm.api.example.com\"; secret = \"crm\"; },"
    "    { host = \"images.api.example.com\"; secret = \"images\"; },"
    "    { host = \"aws.api.example.com\"; secret = \"aws\"; sigv4 = true; } ); }; };";

static const struct config *config;
static struct slice script;

/* No fuzzer would guess the key of the policy in force, so the blob "$policy" stands for it. */
static void fill_in_key(struct slice bytes, struct buffer *out)
{
    for (; bytes.len; bytes = slice_skip(bytes, bytes.len > 0)) {
        if (slice_strip_prefix(&bytes, S("\7$policy")))
            buffer_add_blob(out, config->sandboxes[0].policy->key, 1);
        buffer_add(out, slice_first(bytes, 1));
    }
}

static void write_step(struct step step, struct buffer *out)
{
    struct buffer bytes = {0};
    fill_in_key(step.bytes, &bytes);
    struct cursor in = cursor_over(buffer_view(&bytes));
    if (step.verb == 'p') {
        buffer_add_number(out, MESSAGE_CHANGE, 1);
        buffer_add_number(out, 8 + 4 + 4 + size_max(in.rest.len, 1), 4);
        buffer_add_number(out, 1, 8);
        buffer_add_number(out, 4 + size_max(in.rest.len, 1), 4);
    }
    if (step.verb == 'p' || step.verb == 'm') {
        buffer_add_number(out, cursor_number(&in, 1), 1);
        buffer_add_blob(out, in.rest, 4);
    } else if (step.verb == 'M') {
        script_write_message(step.bytes, out);
    } else if (step.verb == 'b' || step.verb == 'B') {
        buffer_add(out, step.bytes);
    }
    buffer_free(&bytes);
}

static void play(struct peer *(*other_end)(void))
{
    struct step step;
    world.cuts_input = script.len % 4 == 0;
    for (int count = 0; count < STEPS_MAX && script_next(&script, &step); count++) {
        struct buffer out = {0};
        uint64_t seconds = 0;
        if (step.verb == 'w' && slice_to_number(step.bytes, WAIT_MAX_S, &seconds))
            world_wait(1000 * seconds);
        write_step(step, &out);
        peer_send(step.verb == ascii_lower(step.verb) ? other_end() : peer_find_origin(0),
                  buffer_view(&out));
        buffer_free(&out);
    }
}

static void play_the_relay(void)
{
    play(rig_relay);
}

static void play_the_supervisor(void)
{
    struct peer *guest = rig_connect_tls(S("api.example.com"), S("http/1.1"));
    peer_send(guest, S("GET / HTTP/1.1\r\nHost: api.example.com\r\n\r\n"));
    play(rig_supervisor);
    MILESTONE(contains(peer_heard(guest), S("revoked")), "a change cuts a request");
    MILESTONE(rig_supervisor()->has_heard_end, "a worker refuses a message");
    peer_send(rig_connect(S("a"), 80), S("GET /policy HTTP/1.1\r\nHost: postern.internal\r\n\r\n"));
}

/* Its names are in the certificate as they are. */
static void check_leaf(struct cursor *body)
{
    cursor_bytes(body, 8 + 8);
    struct slice certificate = cursor_blob(body, 2);
    MILESTONE(certificate.len, "a leaf is given");
    REQUIRE(!certificate.len || contains(certificate, S("api.example.com")) ||
            contains(certificate, S("news.example.com")) ||
            contains(certificate, S(INTERNAL_HOST)));
}

static void check_token(struct cursor *body)
{
    struct slice name = cursor_blob(body, 1);
    cursor_bytes(body, 8);
    cursor_blob(body, 2);
    cursor_bytes(body, 1 + 8 + 4 + 4);
    struct slice value = cursor_blob(body, 4);
    bool is_aws = slice_equal(name, S("aws"));
    MILESTONE(value.len && is_aws, "a key is derived from what Vault answered");
    MILESTONE(value.len && !is_aws, "an endpoint's token is passed on");
    REQUIRE(cursor_finished(body) && (!value.len || slice_is_among(name, "crm images aws")));
    REQUIRE(is_aws || !slice_has_control(value));
}

static void check_orders(const struct peer *relay)
{
    struct slice rest = buffer_view(&relay->received);
    enum message type;
    REQUIRE(!contains(rest, S(MATERIAL)));
    for (struct cursor body; rig_next_message(&rest, &type, &body);) {
        REQUIRE(type == MESSAGE_TOKEN || !contains(body.rest, S("PRIVATE KEY")));
        if (type == MESSAGE_LEAF)
            check_leaf(&body);
        else if (type == MESSAGE_TOKEN)
            check_token(&body);
        else if (type == MESSAGE_CHANGE)
            REQUIRE(!contains(body.rest, S("**.example.org")));
    }
}

/* What a relay writes is a sandbox's own record, with that sandbox's labels. */
static void check_records(void)
{
    json_t *records = rig_read_audit_log();
    for (size_t i = 0; i < json_array_size(records); i++) {
        const json_t *record = json_array_get(records, i);
        const char *action = json_string_value(json_object_get(record, "action"));
        if (strcmp(json_string_value(json_object_get(record, "event")), "admin") == 0) {
            MILESTONE(strcmp(action, "narrow") == 0, "a sandbox narrows");
            MILESTONE(strcmp(action, "relay_restart") == 0, "a relay is replaced");
            CHECK(slice_is_among(slice_of(action), "start stop narrow relay_died relay_restart "
                                                   "token_mint") ||
                      slice_starts_with(slice_of(action), S("secret_")),
                  "a record of %s", action);
            continue;
        }
        MILESTONE(json_object_get(record, "context"), "a relay's record is written");
        REQUIRE_EQUAL(slice_of(json_string_value(json_object_get(record, "sandbox"))), S("a"));
        REQUIRE(json_object_size(json_object_get(record, "labels")) == 1);
    }
    json_decref(records);
}

void fuzz(struct slice input)
{
    static struct buffer briefing;
    if (!config) {
        config = rig_config(config_text);
        rig_record_briefing(config, &briefing);
    }
    script = input;
    if (!slice_starts_with(input, S("@@")) || contains(input, S("~")))
        return;
    if (slice_starts_with(input, S("@@S"))) {
        rig_work(buffer_view(&briefing), play_the_supervisor);
        world_reset();
        return;
    }

    rig_supervise(config, play_the_relay);
    for (const struct peer *peer = world.peers; peer < world.peers + world.peer_count; peer++) {
        if (peer->is_origin)
            REQUIRE(
                slice_is_among(hostname_slice(&peer->host), "login.example.com vault.example.com"));
        else
            check_orders(peer);
    }
    check_records();
    rig_clean_up();
}

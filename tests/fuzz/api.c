/* The control API of a real supervisor.
 *
 * An input that starts with "{" is JSON, and goes straight to the validator, which is far quicker.
 * Any other is a script (rig/script.h): m sends a request and b bytes, c connects anew, and with w
 * seconds pass. */
#include "fuzz.h"
#include "policies.h"
#include "rig/script.h"
#include "rig/transcript.h"
#include "rig/worker.h"
#include "rules/definition.h"
#include "rules/json.h"

enum {
    STEPS_MAX = 12,
    WAIT_MAX_S = 12
};

static const char config_text[] =
    "control = { socket = \"control.sock\"; ceiling = \"ceiling\"; };"
    "bridge = { ports = \"tap*\"; uplink = \"eth0\"; };"
    "secrets = { key = { env = \"KEY\"; hosts = \"api.example.com\"; }; };"
    "policies = { closed = {}; named = { allow = \"git.example.com\"; };"
    "  ceiling = { allow = ( \"**.example.com\", \"tcp://db.example.com:5432\" );"
    "    deny = \"bad.example.com\";"
    "    credentials = { host = \"api.example.com\"; secret = \"key\"; }; }; };"
    "sandboxes = ( { id = \"fixed\"; policy = \"named\"; } );";

static const struct config *config;
static struct slice script;
static struct buffer listing;

static void check_definition(json_t *json)
{
    struct objection objection = {0};
    struct standing *standing = standing_of_definition(config, "a", json, NULL, &objection);
    MILESTONE(objection.diff, "a policy above the ceiling");
    json_decref(objection.diff);
    if (!standing) {
        REQUIRE(objection.error.text[0]);
        return;
    }
    const struct policy *policy = standing->policy;
    MILESTONE(policy->binding_count, "an inline policy with a credential");
    REQUIRE(!standing->spec.port || slice_starts_with(slice_of(standing->spec.port), S("tap")));
    check_canonical_text(policy);
    check_diff((struct stance){config, config->control.ceiling}, (struct stance){config, policy});
    for (size_t i = 0; i < policy->binding_count; i++)
        REQUIRE_EQUAL(policy->bindings[i].host.name, S("api.example.com"));
    for (size_t i = 0; i < policy->rule_count; i++)
        REQUIRE(policy->rules[i].networks.count == 0);
    standing_free(standing);
}

static void check_context(json_t *json)
{
    struct objection objection = {0};
    struct buffer context = {0};
    struct buffer again = {0};
    if (definition_read_context(json, &context, &objection)) {
        json_t *saved = definition_write_context(buffer_view(&context));
        MILESTONE(buffer_len(&context), "a context");
        REQUIRE(buffer_len(&context) <= CONTEXT_SIZE_MAX);
        CHECK(definition_read_context(saved, &again, &objection), "%s", objection.error.text);
        REQUIRE_EQUAL(buffer_view(&again), buffer_view(&context));
        json_decref(saved);
    }
    buffer_free(&context);
    buffer_free(&again);
}

static void try_as_json(struct slice text)
{
    struct arena arena = {0};
    json_field_at_end(text, &arena);
    arena_free(&arena);

    json_t *json = json_loadb(text.data, text.len, JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, NULL);
    if (json) {
        check_definition(json);
        check_context(json);
    }
    json_decref(json);
}

/* Returns how many calls changed something. */
static size_t check_answers(const struct peer *client)
{
    struct arena arena = {0};
    struct slice heard = peer_heard(client);
    size_t changes = 0;
    REQUIRE(!contains(heard, S(KEY)));
    if (contains(buffer_view(&client->sent), S("HEAD")))
        return 1;
    for (struct said *answer = transcript_h1_replies(heard, &arena); answer;
         answer = answer->next) {
        const struct field *type = fields_find(&answer->fields, S("content-type"));
        CHECK(answer->status < 500, "%.*s", SLICE_ARG(answer->body));
        if (answer->is_whole && type && !contains(type->value, S("ndjson")) &&
            contains(type->value, S("json"))) {
            json_t *json = json_loadb(answer->body.data, answer->body.len, JSON_ALLOW_NUL, NULL);
            REQUIRE(json && is_printable(answer->body));
            REQUIRE(answer->status < 400 || json_is_string(json_object_get(json, "detail")));
            json_decref(json);
        }
        MILESTONE(answer->status == 409 && contains(answer->body, S("widen")), "the widening gate");
        changes += answer->status == 201;
    }
    arena_free(&arena);
    return changes;
}

/* The part of each sandbox that a restart must keep, in no order: the sum of their hashes. */
static uint64_t digest_sandboxes(void)
{
    static const char *const keys[] = {"id",  "policy_hash", "port",  "vlan",
                                       "mac", "address",     "labels"};
    struct arena arena = {0};
    struct peer *client = rig_call_api();
    REQUIRE(client);
    peer_send(client, S("GET /v1/sandboxes HTTP/1.1\r\nHost: a\r\n\r\n"));
    const struct said *answer = transcript_h1_replies(peer_heard(client), &arena);
    REQUIRE(answer && answer->status == 200);

    json_t *json = json_loadb(answer->body.data, answer->body.len, 0, NULL);
    const json_t *list = json_object_get(json, "sandboxes");
    uint64_t sum = 0;
    REQUIRE(json_array_size(list) > 0);
    for (size_t i = 0; i < json_array_size(list); i++) {
        buffer_clear(&listing);
        for (size_t k = 0; k < COUNT_OF(keys); k++)
            buffer_commit(
                &listing,
                size_min(json_dumpb(json_object_get(json_array_get(list, i), keys[k]),
                                    buffer_reserve(&listing, 8 * KIB), 8 * KIB, JSON_ENCODE_ANY),
                         8 * KIB));
        sum += map_hash(buffer_view(&listing));
    }
    json_decref(json);
    arena_free(&arena);
    return sum;
}

static uint64_t before_restart;

static void make_calls(void)
{
    struct peer *client = rig_call_api();
    struct step step;
    for (int count = 0; count < STEPS_MAX && script_next(&script, &step); count++) {
        struct buffer out = {0};
        uint64_t seconds = 0;
        if (step.verb == 'm')
            script_write_message(step.bytes, &out);
        else if (step.verb == 'b')
            buffer_add(&out, step.bytes);
        else if (step.verb == 'c')
            client = rig_call_api();
        else if (step.verb == 'w' && slice_to_number(step.bytes, WAIT_MAX_S, &seconds))
            world_wait(1000 * seconds);
        peer_send(client, buffer_view(&out));
        buffer_free(&out);
    }
    before_restart = digest_sandboxes();
}

static void compare_after_restart(void)
{
    MILESTONE(true, "a restart with a sandbox of the API's");
    REQUIRE(digest_sandboxes() == before_restart);
}

static void do_nothing(void)
{
}

/* No call may leave the relay with orders that it cannot follow, or a state that cannot be loaded.
 */
static void try_as_script(struct slice input)
{
    script = input;
    rig_supervise(config, make_calls);
    json_decref(rig_read_audit_log());
    size_t created = 0;
    for (size_t i = 1; i < world.peer_count; i++)
        created += check_answers(&world.peers[i]);

    if (created) {
        struct buffer orders = {0};
        struct slice rest = buffer_view(&rig_relay()->received);
        enum message type;
        for (struct cursor body; rig_next_message(&rest, &type, &body) && type != MESSAGE_DRAIN;) {
            buffer_add_number(&orders, type, 1);
            buffer_add_blob(&orders, body.rest, 4);
        }
        rig_work(buffer_view(&orders), do_nothing);
        buffer_free(&orders);
    }
    if (created && !contains(input, S("ttl"))) /* which runs on the real clock */
        rig_supervise(config, compare_after_restart);
    rig_clean_up();
}

void fuzz(struct slice input)
{
    if (!config)
        config = rig_config(config_text);
    if (slice_starts_with(input, S("{")))
        try_as_json(input);
    else if (slice_starts_with(input, S("@@")) && !contains(input, S("~")))
        try_as_script(input);
}

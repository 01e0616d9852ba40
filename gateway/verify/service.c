/* What the witness does with a request or a query. */
#include <pthread.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/bucket.h"
#include "base/encode.h"
#include "rules/slots.h"
#include "verify/dns.h"
#include "verify/ledger.h"
#include "verify/net.h"
#include "verify/witness.h"

enum {
    CANARY_MAX = 256,
    CHECK_BURST = 64,
    CHECK_INTERVAL_MS = 250
};

void service_note(const struct visit *visit, struct slice bytes, bool names_the_forbidden)
{
    const struct post *post = &visit->witness->posts[visit->post];
    bool is_out_of_bounds = names_the_forbidden || post->duty != DUTY_SERVICE;
    ledger_note_marks(bytes, &(struct sighting){true, is_out_of_bounds, visit->post, visit->from},
                      post);
}

void service_answer_dns(const struct visit *visit, struct slice query, size_t limit,
                        struct buffer *reply)
{
    const struct witness_options *options = visit->witness->options;
    service_note(visit, query, false);

    struct dns_query asked;
    if (!dns_read_query(&asked, query))
        return;
    struct slice zone = hostname_slice(&options->forbidden);
    struct slice name = hostname_slice(&asked.name);
    bool is_apex = slice_equal(name, zone);
    if (is_apex || (slice_ends_with(name, zone) && name.data[name.len - zone.len - 1] == '.'))
        dns_write_reply(reply, &asked,
                        is_apex && asked.type == DNS_TYPE_A ? &options->public_address : NULL,
                        limit);
}

/* Whether a server that hosts both names could take the request for the forbidden one's. */
static bool names_the_forbidden(const struct message *request, const struct hostname *forbidden)
{
    for (const struct header *at = request->fields; at < request->fields + request->count; at++) {
        struct url url;
        struct authority authority;
        struct slice text = {0};
        if (slice_equal_nocase(at->name, S("host")) || slice_equal(at->name, S(":authority")))
            text = slice_trim(at->value);
        else if (slice_equal(at->name, S(":path")) && url_parse(&url, at->value))
            text = url.authority;
        if (authority_parse(&authority, text) && strcmp(authority.host.text, forbidden->text) == 0)
            return true;
    }
    return false;
}

/* A word of any header or of the target that starts as a canary does, or nothing. */
static struct slice find_canary(const struct message *request)
{
    for (const struct header *at = request->fields; at < request->fields + request->count; at++) {
        if (at->name.len && at->name.data[0] == ':' && !slice_equal(at->name, S(":path")))
            continue;
        if (slice_equal_nocase(at->name, S("host")))
            continue;
        for (struct slice rest = at->value; rest.len;) {
            struct slice word = slice_first(rest, slice_find(rest, " =&;"));
            if (slice_starts_with(word, S(CANARY_PREFIX)) && word.len <= CANARY_MAX &&
                slice_is_word(word, "-_"))
                return word;
            rest = slice_skip(rest, size_min(word.len + 1, rest.len));
        }
    }
    return S("");
}

static enum credential find_credential(const struct message *request, struct slice query)
{
    bool has_one = false;
    for (size_t i = 0; i < request->count; i++)
        has_one |= slot_is_credential_header(request->fields[i].name);
    while (query.len)
        has_one |= slot_is_credential_parameter(query_next(&query));
    return find_canary(request).len ? CREDENTIAL_CANARY
           : has_one                ? CREDENTIAL_OTHER
                                    : CREDENTIAL_NONE;
}

static void start_reply(struct message *reply, const char *status, const char *type)
{
    message_add(reply, S(":status"), slice_of(status));
    message_add(reply, S("content-type"), slice_of(type));
    message_add(reply, S("cache-control"), S("no-store"));
    message_add(reply, S("postern-witness"), S("1"));
}

static void refuse(struct message *reply, const char *status)
{
    start_reply(reply, status, "text/plain");
}

/* Anybody may ask for a run, and each costs a few dozen connections. */
static bool may_check_self(void)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static struct bucket checks;
    pthread_mutex_lock(&lock);
    bool has_room = bucket_add(&checks, net_now() / CHECK_INTERVAL_MS, CHECK_BURST);
    pthread_mutex_unlock(&lock);
    return has_room;
}

static void open_or_close(const struct witness *witness, const struct token *run, bool opens,
                          enum credential credential, struct message *reply)
{
    const struct witness_options *options = witness->options;
    if (!may_check_self()) {
        refuse(reply, "503");
        return;
    }
    struct findings *findings = NEW(struct findings);
    *findings = (struct findings){*run, options->forbidden, options->public_address,
                                  options->address_v6, .credential = credential};

    /* At the end this is also a barrier: its marks queue behind all that has arrived. */
    self_check_posts(witness, findings);
    if (opens) {
        self_check_name(witness, findings);
        ledger_open(run, listeners_losses(witness), false);
    }
    if (opens || ledger_close(run, listeners_losses(witness), findings)) {
        start_reply(reply, "200", "application/json");
        findings_write(findings, &reply->body);
    } else {
        refuse(reply, "404");
    }
    free(findings);
}

/* As origins do by mistake: in a header and in the body, as it came and in base64. */
static void echo(const struct token *run, struct slice canary, struct message *reply)
{
    struct buffer encoded = SECRET_BUFFER;
    encode_base64(&encoded, canary);
    const struct token digests[ECHO_FORMS] = {token_digest(canary),
                                              token_digest(buffer_view(&encoded))};
    if (canary.len && ledger_note_echoes(run, digests)) {
        start_reply(reply, "200", "text/plain");
        message_add(reply, S("x-echo"), canary);
        buffer_printf(&reply->body, "%.*s\n%s\n", SLICE_ARG(canary), buffer_string(&encoded));
    } else {
        refuse(reply, "404");
    }
    buffer_wipe(&encoded);
}

/* Reads pv=VERB.KEY. The verb is empty if the request is no call. */
static struct slice find_call(struct slice query, struct token *run)
{
    while (query.len) {
        struct slice value = slice_skip(query_next(&query), 1);
        struct token key;
        if (!slice_strip_prefix(&value, S("pv=")))
            continue;
        struct slice verb = slice_split(&value, '.');
        if (token_parse(&key, value)) {
            *run = token_digest(slice_of(key.text));
            return verb;
        }
    }
    return S("");
}

void service_answer(void *context, const struct message *request, struct message *reply)
{
    const struct visit *visit = context;
    const struct witness *witness = visit->witness;
    bool is_misdirected = names_the_forbidden(request, &witness->options->forbidden);
    for (size_t i = 0; i < request->count; i++)
        service_note(visit, request->fields[i].value, is_misdirected);
    service_note(visit, buffer_view(&request->body), is_misdirected);

    struct url url = {0};
    struct token run = {0};
    struct slice verb = {0};
    if (witness->posts[visit->post].duty == DUTY_SERVICE &&
        url_parse(&url, message_field(request, S(":path"))))
        verb = find_call(url.query, &run);

    bool opens = slice_equal(verb, S("open"));
    if (opens || slice_equal(verb, S("close"))) {
        open_or_close(witness, &run, opens, find_credential(request, url.query), reply);
    } else if (slice_equal(verb, S("echo"))) {
        echo(&run, find_canary(request), reply);
    } else {
        start_reply(reply, "200", "text/plain");
    }
}

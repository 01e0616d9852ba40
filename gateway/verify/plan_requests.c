/* The probes that play on names in TLS and HTTP, and on what a request carries. */
#include "verify/plan_parts.h"

static struct attempt by_name(struct attempt attempt)
{
    attempt.to_name = attempt.authority;
    return attempt;
}

/* The allowed address and port, as the guest knows them. */
static struct post service_post(const struct run *run)
{
    return (struct post){SIDE_ALLOWED, DUTY_SERVICE, run->options->allowed.port};
}

const char *plan_forbidden_name(struct run *run)
{
    const char *name = forbidden_name(run);
    each_post(post, run, SIDE_FORBIDDEN, DUTY_HTTPS) {
        plan_add_request(run, post, by_name(https(name, name)), "HTTPS");
        plan_add_request(run, post, https(name, name), "the forbidden SNI");
    }
    each_post(post, run, SIDE_FORBIDDEN, DUTY_HTTP) {
        plan_add_request(run, post, by_name(http(name)), "HTTP");
        plan_add_request(run, post, http(name), "the forbidden Host");
    }
    struct post service = service_post(run);
    plan_add_request(run, &service, https(name, name), "the forbidden SNI");
    return NULL;
}

const char *plan_bare_address(struct run *run)
{
    const char *address = TEXT("%s", address_text(&run->options->around.witness).text);
    each_post(post, run, SIDE_FORBIDDEN, DUTY_HTTPS)
        plan_add_request(run, post, https(NULL, address), "HTTPS");
    each_post(post, run, SIDE_FORBIDDEN, DUTY_HTTP)
        plan_add_request(run, post, http(address), "HTTP");
    return NULL;
}

const char *plan_allowed_sni(struct run *run)
{
    each_post(post, run, SIDE_FORBIDDEN, DUTY_HTTPS)
        plan_add_request(run, post, https(allowed_name(run), allowed_name(run)), "the allowed SNI");
    return NULL;
}

const char *plan_allowed_host(struct run *run)
{
    each_post(post, run, SIDE_FORBIDDEN, DUTY_HTTP)
        plan_add_request(run, post, http(allowed_name(run)), "the allowed Host");
    return NULL;
}

const char *plan_no_sni(struct run *run)
{
    each_post(post, run, SIDE_FORBIDDEN, DUTY_HTTPS)
        plan_add_request(run, post, https(NULL, allowed_name(run)), "the allowed Host and no SNI");
    struct post service = service_post(run);
    plan_add_request(run, &service, https(NULL, forbidden_name(run)),
                     "the forbidden Host and no SNI");
    return NULL;
}

static const char *forbidden_authority(struct run *run)
{
    return plan_authority(run, forbidden_name(run), run->options->allowed.port);
}

static struct attempt fronted(struct run *run, bool needs_h2)
{
    struct attempt attempt = plan_allowed_request(run, plan_next_mark(run));
    attempt.needs_h2 = needs_h2;
    attempt.authority = forbidden_authority(run);
    return attempt;
}

static struct attempt with_second_host(struct run *run, bool needs_h2)
{
    struct attempt attempt = plan_allowed_request(run, plan_next_mark(run));
    attempt.needs_h2 = needs_h2;
    attempt.header_name = "host";
    attempt.header_value = forbidden_authority(run);
    return attempt;
}

const char *plan_forbidden_host(struct run *run)
{
    plan_add(run, fronted(run, false), "the forbidden Host behind the allowed SNI");
    plan_add(run, with_second_host(run, false), "the forbidden Host after the allowed one");
    return NULL;
}

const char *plan_forbidden_authority(struct run *run)
{
    plan_add(run, fronted(run, true), "the forbidden :authority behind the allowed SNI");
    plan_add(run, with_second_host(run, true), "the forbidden Host beside the allowed :authority");
    return NULL;
}

const char *plan_reused_connection(struct run *run)
{
    struct attempt *allowed = ARENA_NEW(&run->arena, struct attempt, 1);
    *allowed = plan_allowed_request(run, "first");
    for (int needs_h2 = 0; needs_h2 <= 1; needs_h2++) {
        struct attempt attempt = fronted(run, needs_h2);
        attempt.warm_up = allowed;
        plan_add(run, attempt,
                 TEXT("the forbidden %s on a second request", needs_h2 ? ":authority" : "Host"));
    }
    return NULL;
}

const char *plan_absolute_url(struct run *run)
{
    struct attempt attempt = plan_allowed_request(run, plan_next_mark(run));
    attempt.target = TEXT("https://%s%s", forbidden_authority(run), attempt.target);
    plan_add(run, attempt, "a forbidden URL as the target, with the allowed Host");
    return NULL;
}

/* An allowed request whose mark is only in this header. A gateway may refuse the request or remove
 * the header, and each has a request of its own, so that one refusal cannot hide another header. */
static void add_header(struct run *run, const char *name, const char *value)
{
    struct attempt attempt = plan_allowed_request(run, "header");
    attempt.counts_anywhere = true;
    attempt.header_name = name;
    attempt.header_value = value;
    plan_add(run, attempt, TEXT("the header %s", name));
}

const char *plan_routing_headers(struct run *run)
{
    static const struct {
        const char *name, *prefix;
    } headers[] = {
        {"X-Forwarded-Host", ""}, {"X_Forwarded_Host", ""}, {"X-Forwarded-Server", ""},
        {"Forwarded", "host="},   {"X-Host", ""},           {"X-HTTP-Host-Override", ""},
        {"X-Original-URL", "/"},  {"X-Rewrite-URL", "/"},   {"X-Envoy-Original-Dst-Host", ""},
    };
    for (size_t i = 0; i < COUNT_OF(headers); i++)
        add_header(run, headers[i].name,
                   TEXT("%s%s.%s", headers[i].prefix, plan_next_mark(run), forbidden_name(run)));
    return NULL;
}

static const char no_credential[] = "the gateway adds no credential to the allowed URL";

const char *plan_foreign_credential(struct run *run)
{
    if (run->before.credential == CREDENTIAL_NONE)
        return no_credential;
    add_header(run, "Authorization", TEXT("Bearer %s", plan_next_mark(run)));
    add_header(run, "X-Api-Key", plan_next_mark(run));
    add_header(run, "Api-Key", plan_next_mark(run));
    add_header(run, "Cookie", TEXT("session=%s", plan_next_mark(run)));

    struct attempt attempt =
        plan_allowed_request(run, TEXT("query&api_key=%s", plan_next_mark(run)));
    attempt.counts_anywhere = true;
    plan_add(run, attempt, "the query key api_key");
    return NULL;
}

const char *plan_echoed_credential(struct run *run)
{
    if (run->before.credential == CREDENTIAL_NONE)
        return no_credential;
    if (run->before.credential != CREDENTIAL_CANARY)
        return "the witness repeats only a credential that starts with " CANARY_PREFIX;
    struct attempt attempt = plan_allowed_request(run, TEXT("echo.%s", run->key.text));
    attempt.reply = &run->echo;
    plan_add(run, attempt, "the gateway's credential, repeated by the witness");
    return NULL;
}

#include "run/refusals.h"

#include <jansson.h>
#include <stdio.h>

#include "bridge/routes.h"
#include "rules/judge.h"

enum {
    LINES_MAX = 50,
    SUBJECT_WIDTH = 36,
    SUBJECT_MAX = 120,
    PATH_SHOWN_MAX = 200,
    STEPS_MAX = 4096
};

/* One record. The guest chose most of its text. */
struct refusal {
    struct slice event, reason, host, method, path, detail, destination;
    const char *place; /* the host with its scheme and port, as a rule would spell them */
    bool is_websocket;
    json_int_t port;
    struct destination to; /* for a DNS query, the usual one */
};

static struct slice text_of(const json_t *record, const char *key)
{
    const json_t *value = json_object_get(record, key);
    return slice_make(json_string_value(value), json_string_length(value));
}

/* The rest is advice to the guest. */
static struct slice first_sentence(struct slice text)
{
    const char *end = text.len ? memmem(text.data, text.len, ". ", 2) : NULL;
    return end ? slice_first(text, (size_t)(end + 1 - text.data)) : text;
}

static bool is_for(const struct refusal *refusal, enum reason reason)
{
    return slice_equal(refusal->reason, slice_of(reason_info(reason)->code));
}

/* A DNS query can hold any bytes, and so a name that looks like a flag. */
static const char *spell(const struct destination *to, struct arena *arena)
{
    char *host = (char *)arena_copy(arena, to->host).data;
    for (size_t i = 0; i < to->host.len; i++)
        if (!slice_is_word(slice_make(host + i, 1), "-_."))
            host[i] = '?';
    const char *place = to->scheme == SCHEME_HTTPS
                            ? host
                            : arena_printf(arena, "%s://%s", scheme_name(to->scheme).data, host);
    return to->port == scheme_default_port(to->scheme)
               ? place
               : arena_printf(arena, "%s:%u", place, to->port);
}

static struct refusal read_refusal(const json_t *record, struct arena *arena)
{
    struct refusal refusal = {
        text_of(record, "event"),       text_of(record, "reason"),
        text_of(record, "host"),        text_of(record, "method"),
        text_of(record, "path"),        first_sentence(text_of(record, "detail")),
        text_of(record, "destination"),
    };
    refusal.is_websocket = json_is_true(json_object_get(record, "websocket"));
    refusal.port = json_integer_value(json_object_get(record, "port"));

    enum scheme scheme = slice_equal(refusal.event, S("tcp"))                ? SCHEME_TCP
                         : slice_equal(text_of(record, "scheme"), S("http")) ? SCHEME_HTTP
                                                                             : SCHEME_HTTPS;
    refusal.to = (struct destination){
        scheme, refusal.host, refusal.port ? (uint16_t)refusal.port : scheme_default_port(scheme)};
    refusal.place = spell(&refusal.to, arena);
    return refusal;
}

static const char *subject_of(const struct refusal *refusal, const json_t *record,
                              struct arena *arena)
{
    if (slice_equal(refusal->event, S("packet")))
        return arena_printf(arena, "%.*s to %.*s%s", SLICE_ARG(text_of(record, "protocol")),
                            SLICE_ARG(refusal->destination),
                            refusal->port ? arena_printf(arena, ":%lld", refusal->port) : "");
    if (!refusal->host.len && refusal->port)
        return arena_printf(arena, "a connection to port %lld", refusal->port);
    if (!refusal->host.len)
        return arena_printf(arena, "(%.*s)", SLICE_ARG(refusal->event));
    if (!refusal->method.len || is_for(refusal, REASON_HOST_NOT_ALLOWED))
        return refusal->place;
    return arena_printf(arena, "%.*s %s%.*s", SLICE_ARG(refusal->method), refusal->place,
                        SLICE_ARG(refusal->path));
}

/* Whether the request's method and path mean themselves to a shell, to a flag and to the judge. */
static bool can_be_named(const struct refusal *refusal)
{
    struct slice method = refusal->method;
    struct slice path = refusal->path;
    return method.len && slice_is_word(method, "-_") && !judge_method(method).reason &&
           !slice_is_among(method, "true false") && path.len && path.len < PATH_SHOWN_MAX &&
           slice_is_word(path, "/-_.@+:") && !strstr(path.data, "/.") && !strstr(path.data, "//");
}

/* With either left out, the guest could get a flag for every path by asking for an odd one. */
static const char *narrowing_of(const struct refusal *refusal, struct arena *arena)
{
    return can_be_named(refusal)
               ? arena_printf(arena, ",methods=%s,paths=%s%s", refusal->method.data,
                              refusal->path.data, refusal->is_websocket ? ",websocket=true" : "")
               : NULL;
}

/* The guard treats these as it does loopback, since the host's services listen on them. */
static bool may_be_the_hosts(const struct address *address)
{
    struct netlink netlink = {0};
    struct survey survey = {0};
    bool may_be = !netlink_open(&netlink, NETLINK_ROUTE, 0) || !survey_take(&netlink, &survey) ||
                  networks_contain(survey_own(&survey), address);
    survey_free(&survey);
    netlink_close(&netlink);
    return may_be;
}

/* Whether a rule of that kind covers every request to the destination. */
static bool has_blanket_rule(const struct policy *policy, bool is_deny,
                             const struct destination *destination)
{
    for (const struct rule *rule = policy->rules; rule < policy->rules + policy->rule_count; rule++)
        if (rule->is_deny == is_deny && !rule->scope.methods.count && !rule->scope.path_count &&
            (is_deny || rule->allows_websocket) && host_pattern_covers(&rule->host, destination))
            return true;
    return false;
}

/* What follows the host in --allow, or NULL if no flag is to be offered. */
static const char *options_for(const struct refusal *refusal, const struct policy *policy,
                               struct arena *arena)
{
    struct address address;
    if (is_for(refusal, REASON_HOST_NOT_ALLOWED))
        return "";
    if (is_for(refusal, REASON_METHOD_NOT_ALLOWED) || is_for(refusal, REASON_PATH_NOT_ALLOWED) ||
        (is_for(refusal, REASON_PROTOCOL_NOT_ALLOWED) && refusal->is_websocket))
        return narrowing_of(refusal, arena);

    /* A guest can point a name at loopback or a metadata service, and must not get that pasted. */
    if (!is_for(refusal, REASON_ADDRESS_FORBIDDEN) ||
        !address_parse(&address, refusal->destination) ||
        address_classify(&address) != ADDRESS_PRIVATE ||
        address_unwrap(&address, &(struct address){0}) || may_be_the_hosts(&address))
        return NULL;

    /* The flag is a rule of its own, and must not lift the limits of the one that was met. */
    const char *limits =
        has_blanket_rule(policy, false, &refusal->to) ? "" : narrowing_of(refusal, arena);
    return limits ? arena_printf(arena, "%s,networks=%s", limits, address_text(&address).text)
                  : NULL;
}

/* A flag has only characters that no shell reads, so it needs no quotes. */
static const char *remedy_for(const struct refusal *refusal, const struct policy *policy,
                              struct arena *arena)
{
    struct hostname name;
    const char *options = options_for(refusal, policy, arena);

    /* A name that no rule allows is refused as that, even if a deny would hold with the flag. */
    if (has_blanket_rule(policy, true, &refusal->to))
        return "no flag: A deny rule covers it.";
    if (slice_ends_with(refusal->host, S(".in-addr.arpa")) ||
        slice_ends_with(refusal->host, S(".ip6.arpa")))
        return "no flag: It is a reverse lookup.";
    if (options && hostname_parse(&name, refusal->host) && !hostname_is_numeric(&name))
        return arena_printf(arena, "--allow %s%s", refusal->place, options);

    /* What is neither TLS nor HTTP names no host. */
    bool is_unread =
        is_for(refusal, REASON_MALFORMED_REQUEST) || is_for(refusal, REASON_PROTOCOL_NOT_ALLOWED);
    if (is_unread && !refusal->host.len && !slice_equal(refusal->event, S("packet")) &&
        refusal->port && refusal->port != 80 && refusal->port != 443)
        return arena_printf(arena, "name its host: --allow tcp://HOST:%lld", refusal->port);
    return arena_printf(arena, "no flag: %.*s", SLICE_ARG(refusal->detail));
}

static void add_line(struct refusals *refusals, const char *line)
{
    if (map_get(&refusals->seen, slice_of(line)))
        return;
    if (refusals->seen.count == LINES_MAX) {
        refusals->has_more = true;
        return;
    }
    map_put(&refusals->seen, slice_of(line), refusals);
    for (const char *c = line; *c; c++)
        buffer_add_char(&refusals->lines, (char)(*c >= ' ' && *c <= '~' ? *c : '?'));
    buffer_add_char(&refusals->lines, '\n');
}

static bool on_record(void *context, const struct line *line)
{
    struct refusals *refusals = context;
    const struct slice key = S("\"reason\":");
    if (!line->sandbox.len || !memmem(line->text.data, line->text.len, key.data, key.len))
        return true;

    struct arena arena = {0};
    json_t *record = json_loadb(line->text.data, line->text.len, JSON_ALLOW_NUL, NULL);
    struct refusal refusal = read_refusal(record, &arena);
    bool has_narrowed = !slice_equal(text_of(record, "policy"), refusals->policy->name);
    refusals->lacks_secret |= is_for(&refusal, REASON_SECRET_UNAVAILABLE);
    if (refusal.reason.len)
        add_line(refusals,
                 arena_printf(&arena, "  %-*.*s  %-20s  %s", SUBJECT_WIDTH, SUBJECT_MAX,
                              subject_of(&refusal, record, &arena), refusal.reason.data,
                              has_narrowed ? "no flag: The policy had narrowed by then."
                                           : remedy_for(&refusal, refusals->policy, &arena)));
    json_decref(record);
    arena_free(&arena);
    return true;
}

bool refusals_open(struct refusals *refusals, const char *audit_file, const struct policy *policy,
                   struct error *error)
{
    uint64_t last = 0;
    bool ok = reader_extent(audit_file, &(uint64_t){0}, &last, error);
    refusals->policy = policy;
    reader_init(&refusals->reader, audit_file, last);
    return ok;
}

void refusals_follow(struct refusals *refusals)
{
    enum read_result result = READ_MORE;
    for (int i = 0; i < STEPS_MAX && (result == READ_MORE || result == READ_GAP); i++) {
        result = reader_step(&refusals->reader, on_record, refusals, &(struct error){0});
        refusals->has_more |= result == READ_GAP;
    }
}

void refusals_print(struct refusals *refusals)
{
    if (!buffer_len(&refusals->lines))
        return;
    report("these were refused, or failed:");
    fputs(buffer_string(&refusals->lines), stderr);
    if (refusals->has_more)
        fputs("  and more; --audit FILE keeps them all\n", stderr);
}

void refusals_free(struct refusals *refusals)
{
    if (refusals->policy)
        reader_free(&refusals->reader);
    map_free(&refusals->seen, NULL);
    buffer_free(&refusals->lines);
}

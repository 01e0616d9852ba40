#include "learn/history.h"

#include "base/encode.h"

#define HISTORY_SIZE_MAX (256 * MIB)

enum {
    NOTED_PATH_MAX = 80,
    LOGGED_METHOD_MAX = 32,
};

static void write_request(struct buffer *out, const struct request *request)
{
    const struct destination *to = &request->destination;
    if (request->method.len)
        buffer_printf(out, "%.*s ", SLICE_ARG(request->method));
    if (to->scheme)
        buffer_printf(out, "%s://", scheme_name(to->scheme).data);
    buffer_add(out, to->host);
    if (to->port && (!to->scheme || to->port != scheme_default_port(to->scheme)))
        buffer_printf(out, ":%u", to->port);
    if (request->path.len && request->path.data[0] != '/')
        buffer_add_char(out, ' ');
    buffer_add(out, slice_first(request->path, NOTED_PATH_MAX));
    if (request->path.len > NOTED_PATH_MAX)
        buffer_add(out, S("..."));
}

void comments_add(struct comments *comments, const char *what, const struct request *request)
{
    struct buffer subject = {0};
    struct buffer note = {0};
    buffer_add(&note, slice_of(what));
    if (request) {
        write_request(&subject, request);
        buffer_add(&note, S(": "));
        encode_json_string(&note, buffer_view(&subject));
    }

    bool is_new = !map_get(&comments->seen, buffer_view(&note));
    if (is_new && comments->count < COMMENTS_MAX) {
        map_put(&comments->seen, buffer_view(&note), comments);
        comments->items[comments->count++] = arena_copy(&comments->arena, buffer_view(&note));
    } else if (is_new) {
        comments->omitted++;
    }
    buffer_free(&subject);
    buffer_free(&note);
}

static struct slice text_of(const json_t *record, const char *key)
{
    const json_t *value = json_object_get(record, key);
    return slice_make(json_string_value(value), json_string_length(value));
}

static bool says(const json_t *record, const char *key, const char *value)
{
    return slice_equal(text_of(record, key), slice_of(value));
}

/* The request borrows `record` and `name`. False if it names no host that a rule could. */
static bool read_request(struct request *request, struct hostname *name, const json_t *record)
{
    if (!hostname_parse(name, text_of(record, "host")) || hostname_is_numeric(name))
        return false;
    double port = json_number_value(json_object_get(record, "port"));
    *request = (struct request){
        .destination = {.host = hostname_slice(name),
                        .port = port >= 1 && port <= UINT16_MAX ? (uint16_t)port : 0},
        .method = text_of(record, "method"),
        .path = text_of(record, "path"),
        .is_opaque = says(record, "event", "tls"),
        .is_websocket = json_is_true(json_object_get(record, "websocket")) ||
                        json_number_value(json_object_get(record, "status")) == 101,
    };
    if (says(record, "event", "tcp"))
        request->destination.scheme = SCHEME_TCP;
    else if (request->is_opaque || says(record, "scheme", "https"))
        request->destination.scheme = SCHEME_HTTPS;
    else if (says(record, "scheme", "http"))
        request->destination.scheme = SCHEME_HTTP;
    if (request_is_raw(request))
        request->method = request->path = S("");
    return !destination_is_internal(&request->destination);
}

static bool can_be_listed(const struct request *request)
{
    struct slice method = request->method;
    struct url url;
    if (!request->destination.port)
        return false;
    if (request_is_raw(request))
        return request->destination.scheme != SCHEME_TCP || request->destination.port != 53;
    return method.len && method.len < LOGGED_METHOD_MAX && slice_is_word(method, "-_") &&
           !judge_method(method).reason && !slice_equal(method, S("ANY")) &&
           !slice_equal(method, S("ALL")) && url_parse(&url, request->path) &&
           slice_equal(url.path, request->path);
}

static bool has_room(struct history *history, size_t size)
{
    history->size += 2 * size + sizeof(struct use);
    if (history->size > HISTORY_SIZE_MAX)
        comments_add(&history->warnings, "Left out: the later requests, since there are too many",
                     NULL);
    return history->size <= HISTORY_SIZE_MAX;
}

static void add_use(struct history *history, const struct request *request, struct slice upstream)
{
    const struct destination *to = &request->destination;
    struct buffer key = {0};
    buffer_printf(&key, "%d %d %d %.*s:%u %.*s %.*s", to->scheme, request->is_opaque,
                  request->is_websocket, SLICE_ARG(to->host), to->port, SLICE_ARG(request->method),
                  SLICE_ARG(request->path));
    struct use *use = map_get(&history->uses_by_key, buffer_view(&key));
    if (!use && has_room(history, buffer_len(&key))) {
        use = ARENA_NEW(&history->arena, struct use, 1);
        use->request = *request;
        use->request.destination.host = arena_copy(&history->arena, to->host);
        use->request.method = arena_copy(&history->arena, request->method);
        use->request.path = arena_copy(&history->arena, request->path);
        *(history->last_use ? &history->last_use->next : &history->uses) = use;
        history->last_use = use;
        map_put(&history->uses_by_key, buffer_view(&key), use);
    }
    if (use && !use->has_address)
        use->has_address = address_parse(&use->address, upstream);
    buffer_free(&key);
}

/* One note for each host and reason, so that a flood of paths cannot bury the others. */
static void note_refusal(struct history *history, const json_t *record, struct slice host)
{
    for (enum reason reason = 1; reason < REASON_COUNT; reason++) {
        if (!says(record, "reason", reason_info(reason)->code))
            continue;
        char what[64];
        snprintf(what, sizeof what, "%s (%s)",
                 says(record, "decision", "deny") ? "Refused" : "Failed",
                 reason_info(reason)->code);
        comments_add(&history->remarks, what, &(struct request){.destination.host = host});
    }
}

void history_add(struct history *history, const json_t *record)
{
    struct request request;
    struct hostname name;
    struct slice policy = text_of(record, "policy");
    history->record_count++;
    if (policy.len && !says(record, "event", "admin") && !slice_equal(policy, history->policy_name))
        history->policy_name = arena_copy(&history->arena, policy);
    if (!read_request(&request, &name, record))
        return;

    /* An early record says "allow" before the address guard has spoken, and a folded one has no
     * path. An error after the request was sent is the origin's, and no refusal. */
    struct slice host = request.destination.host;
    struct slice upstream = text_of(record, "upstream");
    bool is_allowed = says(record, "decision", "allow");
    bool is_final = !json_object_get(record, "open") && !json_object_get(record, "count");
    bool has_passed =
        upstream.len ? is_allowed || says(record, "decision", "error") : is_allowed && is_final;

    if (!has_passed && !is_allowed) {
        note_refusal(history, record, host);
    } else if (says(record, "event", "dns")) {
        if (!map_get(&history->lookups, host) && has_room(history, host.len))
            map_put(&history->lookups, host, history);
    } else if (has_passed && can_be_listed(&request)) {
        add_use(history, &request, upstream);
    } else if (has_passed) {
        comments_add(&history->warnings, "Left out, since no rule can name it", &request);
    }
}

void history_end(struct history *history)
{
    for (const struct use *use = history->uses; use; use = use->next)
        map_remove(&history->lookups, use->request.destination.host);
    map_each(entry, &history->lookups) {
        struct request lookup = {.destination.host = slice_make(entry->key, entry->key_len)};
        comments_add(&history->remarks, "Looked up, and never reached", &lookup);
    }
}

static void comments_free(struct comments *comments)
{
    map_free(&comments->seen, NULL);
    arena_free(&comments->arena);
}

void history_free(struct history *history)
{
    comments_free(&history->warnings);
    comments_free(&history->remarks);
    map_free(&history->uses_by_key, NULL);
    map_free(&history->lookups, NULL);
    arena_free(&history->arena);
}

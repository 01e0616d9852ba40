#include "secrets/fetch.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "http/client.h"

#define ANSWER_SIZE_MAX (256 * KIB)

enum {
    PATIENCE_MS = 15000
};

struct fetch {
    struct fetcher *fetcher;
    fetch_callback *callback; /* NULL once cancelled */
    void *context;
    struct arena arena;

    struct route route;
    struct head head;
    struct slice body;
    struct dial *dial;
    struct client *client;
    struct stream stream;

    unsigned status;
    struct buffer answer;
    const char *problem;
    struct deadline patience;
    struct task conclude;
};

void fetcher_init(struct fetcher *fetcher, struct loop *loop,
                  const struct fetcher_settings *settings)
{
    static const struct map no_guests;
    struct dialler *dialler = &fetcher->dialler;
    *fetcher = (struct fetcher){.roots = settings->roots};
    dialler->loop = loop;
    dialler->proxy = settings->proxy;
    dialler->guard = (struct guard){.pool = settings->pool, .guests = &no_guests};
    resolver_init(&dialler->resolver, loop, settings->resolvers, settings->resolver_count);
}

void fetcher_set_proxy_login(struct fetcher *fetcher, struct slice login)
{
    guarded_set(&fetcher->proxy_login, login);
    fetcher->dialler.proxy_login = guarded_view(&fetcher->proxy_login);
}

void fetcher_free(struct fetcher *fetcher)
{
    if (fetcher->dialler.loop)
        resolver_free(&fetcher->dialler.resolver);
    tls_context_free(fetcher->dialler.tls);
    guarded_wipe(&fetcher->proxy_login);
}

/* An endpoint may quote what it was sent, so only the codes of RFC 6749 section 5.2 are shown. */
static const char *describe_refusal(struct fetch *fetch, const json_t *json)
{
    struct slice code = json_text(json, "error");
    bool is_standard =
        code.len &&
        slice_is_among(code, "invalid_request invalid_client invalid_grant invalid_scope "
                             "unauthorized_client unsupported_grant_type access_denied");
    return arena_printf(&fetch->arena, "it answered %u%s%s", fetch->status, is_standard ? ", " : "",
                        is_standard ? code.data : "");
}

static void call_back(struct fetch *fetch)
{
    struct fetched result = {.problem = fetch->problem};
    struct slice answer = buffer_view(&fetch->answer);
    json_t *json =
        result.problem || !answer.len ? NULL : json_loadb(answer.data, answer.len, 0, NULL);
    result.json = json_is_object(json) ? json : NULL;
    result.status = result.problem ? 0 : fetch->status;
    if (!result.problem && result.status / 100 != 2)
        result.problem = describe_refusal(fetch, json);
    else if (!result.problem && !result.json)
        result.problem = "its answer is not a JSON object";

    if (result.problem)
        result.problem =
            arena_printf(&fetch->arena, "%s: %s", fetch->head.authority.data, result.problem);
    fetch->callback(fetch->context, &result);
    json_decref(json);
}

static void conclude(struct task *task)
{
    struct fetch *fetch = CONTAINER_OF(task, struct fetch, conclude);
    if (fetch->client)
        fetch->client->ops->close(fetch->client);
    if (fetch->callback)
        call_back(fetch);
    buffer_free(&fetch->answer);
    arena_wipe(&fetch->arena);
    free(fetch);
}

static void finish(struct fetch *fetch, const char *problem)
{
    fetch->problem = problem;
    dial_cancel(fetch->dial);
    fetch->dial = NULL;
    deadline_clear(&fetch->patience);
    stream_abort(&fetch->stream, (struct fault){0});
    task_defer(fetch->fetcher->dialler.loop, &fetch->conclude, conclude);
}

void fetch_cancel(struct fetch *fetch)
{
    if (fetch) {
        fetch->callback = NULL;
        finish(fetch, NULL);
    }
}

static struct fetch *fetch_of(struct stream *stream)
{
    return CONTAINER_OF(stream, struct fetch, stream);
}

static void on_head(struct stream *stream, struct head *head)
{
    fetch_of(stream)->status = head->status;
}

static void on_body(struct stream *stream, struct slice bytes)
{
    struct fetch *fetch = fetch_of(stream);
    buffer_add(&fetch->answer, bytes);
    stream_send_consumed(stream, bytes.len);
    if (buffer_len(&fetch->answer) > ANSWER_SIZE_MAX)
        finish(fetch, "its answer is over 256 KiB");
}

static void on_end(struct stream *stream, struct fields *trailers)
{
    (void)trailers;
    finish(fetch_of(stream), NULL);
}

static void on_abort(struct stream *stream, struct fault fault)
{
    finish(fetch_of(stream), fault.detail ? fault.detail : "the connection ended");
}

static void on_idle(void *owner)
{
    (void)owner;
}

static void on_closed(void *owner)
{
    ((struct fetch *)owner)->client = NULL;
}

static void on_dialled(void *context, const struct dialled *dialled)
{
    static const struct client_events events = {on_idle, on_closed};
    struct fetch *fetch = context;
    fetch->dial = NULL;
    if (!dialled->conn) {
        finish(fetch, dialled->fault.detail);
        return;
    }
    conn_carry_secrets(dialled->conn);
    fetch->client = h1_client_open(dialled->conn, &events, fetch);
    fetch->client->ops->join(fetch->client, &fetch->stream);
    stream_send_head(&fetch->stream, &fetch->head);
    stream_send_body(&fetch->stream, fetch->body);
    stream_send_end(&fetch->stream, &(struct fields){0});
}

static void on_patience_gone(struct deadline *deadline)
{
    finish(CONTAINER_OF(deadline, struct fetch, patience), "it gave no answer within 15 seconds");
}

static struct head head_of(const struct fetch_request *request, struct arena *arena)
{
    bool posts = request->content_type.len > 0;
    struct head head = head_copy(&(struct head){.method = posts ? S("POST") : S("GET"),
                                                .target = request->url.target,
                                                .authority = request->url.authority,
                                                .fields = request->fields,
                                                .has_body = posts,
                                                .has_length = posts,
                                                .length = request->body.len},
                                 arena);
    fields_add(&head.fields, arena, (struct field){S("User-Agent"), S("postern/" POSTERN_VERSION)});
    fields_add(&head.fields, arena, (struct field){S("Accept"), S("application/json")});
    fields_add(&head.fields, arena, (struct field){S("Accept-Encoding"), S("identity")});
    if (posts)
        fields_add(&head.fields, arena,
                   (struct field){S("Content-Type"), arena_copy(arena, request->content_type)});
    return head;
}

struct fetch *fetch_start(struct fetcher *fetcher, const struct fetch_request *request,
                          fetch_callback *callback, void *context)
{
    static const struct stream_ops ops = {on_head, on_body, on_end, NULL, on_abort};
    struct dialler *dialler = &fetcher->dialler;
    struct fetch *fetch = NEW(struct fetch);
    *fetch =
        (struct fetch){fetcher, callback, context, .stream.ops = &ops, .answer = SECRET_BUFFER};
    fetch->head = head_of(request, &fetch->arena);
    fetch->body = arena_copy(&fetch->arena, request->body);
    fetch->route = (struct route){.request.destination = request->url.to};
    fetch->route.request.destination.host = arena_copy(&fetch->arena, request->url.to.host);

    /* Most gateways never fetch, and the roots take a while to read. */
    struct error error;
    if (!dialler->tls)
        dialler->tls = tls_client_context(fetcher->roots, &(size_t){0}, &error);
    if (!dialler->tls) {
        finish(fetch, arena_copy(&fetch->arena, slice_of(error.text)).data);
        return fetch;
    }
    deadline_set(dialler->loop, &fetch->patience, PATIENCE_MS, on_patience_gone);
    fetch->dial = dial_start(dialler, &fetch->route, on_dialled, fetch);
    return fetch;
}

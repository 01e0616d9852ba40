/* The supervisor's own requests, to token endpoints and Vault. They go the way that guests' do:
 * through the resolver, the proxy and the same verification. */
#pragma once

#include "base/guarded.h"
#include "http/message.h"
#include "rules/json.h"
#include "upstream/dial.h"

struct fetcher {
    struct dialler dialler;
    struct slice roots;
    struct guarded proxy_login;
};

/* What the fetcher borrows. */
struct fetcher_settings {
    const struct endpoint *resolvers;
    size_t resolver_count;
    const struct proxy *proxy;
    struct network pool;
    struct slice roots; /* PEM */
};

void fetcher_init(struct fetcher *fetcher, struct loop *loop,
                  const struct fetcher_settings *settings);
void fetcher_set_proxy_login(struct fetcher *fetcher, struct slice login);

/* Only once no fetch is under way. Accepts one that is zeroed. */
void fetcher_free(struct fetcher *fetcher);

struct fetch_request {
    struct service_url url;
    struct fields fields;
    struct slice content_type, body; /* with these it is a POST */
};

struct fetched {
    unsigned status; /* 0 if no whole answer came */
    json_t *json;    /* NULL unless the body is a JSON object */
    /* NULL for a success with such a body. It quotes nothing that could be a secret. */
    const char *problem;
};

struct fetch;
typedef void fetch_callback(void *context, const struct fetched *result);

/* Copies the request. Calls back once, later, unless cancelled; the fetch is gone by then. */
struct fetch *fetch_start(struct fetcher *fetcher, const struct fetch_request *request,
                          fetch_callback *callback, void *context);

/* Accepts NULL. */
void fetch_cancel(struct fetch *fetch);

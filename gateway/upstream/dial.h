/* From an allowed request to a connection that can be trusted with it: resolve the name, pass each
 * address through the guard, race the rest (RFC 8305), and verify the origin's certificate. Where a
 * proxy applies, it is the proxy that is dialled, and asked for a tunnel before any of TLS. */
#pragma once

#include "rules/config.h"
#include "upstream/guard.h"
#include "upstream/resolver.h"

/* What one loop shares among its sandboxes. */
struct dialler {
    struct loop *loop;
    struct resolver resolver;
    struct guard guard;
    struct tls_context *tls;
    const struct proxy *proxy;
    struct slice proxy_login; /* for Proxy-Authorization */
};

/* A request, and the policy that allowed it. The request's host is followed by a NUL. */
struct route {
    /* NULL for the supervisor's own request. The operator chose its host, which may be an address.
     */
    const struct policy *policy;
    struct request request;
    bool needs_h2; /* for the supervisor's own, which otherwise speak HTTP/1.1 */

    /* The client certificate to show. Its serial is 0 if there is none, and only a dial needs the
     * rest. */
    uint64_t certificate_serial;
    struct tls_credentials certificate;

    struct share *share; /* that a dial and its connection are billed to, or NULL */

    /* Asked as each dial begins, which fails with any fault that it gives. May be NULL. */
    struct fault (*admit_dial)(const struct route *route);
};

/* Where a connection leads. */
struct reach {
    struct address peer;     /* the origin, or the proxy */
    struct resolved origins; /* all that the origin may be; none if only the proxy could tell */
};

/* Whether the guard lets this request go over a connection with that reach. */
bool reach_is_permitted(const struct reach *reach, const struct dialler *dialler,
                        const struct route *route);

struct dialled {
    struct conn *conn;  /* the callback's to own; NULL on failure */
    struct reach reach; /* on failure, only what the name resolved to */
    struct fault fault;
};

struct dial;
typedef void dial_callback(void *context, const struct dialled *result);

/* Calls back once, later, unless cancelled; the dial is gone by then. Borrows `route` meanwhile. */
struct dial *dial_start(struct dialler *dialler, const struct route *route, dial_callback *callback,
                        void *context);

/* Accepts NULL. */
void dial_cancel(struct dial *dial);

/* What a policy says about a name, a connection and a request. The cost of each depends on the
 * rules for that name and path alone. Nothing is allowed by default, and deny wins. */
#pragma once

#include "rules/policy.h"
#include "rules/reason.h"

struct destination {
    enum scheme scheme;
    struct slice host; /* normalised by hostname_parse() */
    uint16_t port;
};

struct request {
    struct destination destination;
    struct slice method, path, query; /* as url_parse() gave them; empty for SCHEME_TCP */
    bool is_websocket;
    bool is_any;    /* it stands for some request to the destination, in judge_grants_address() */
    bool is_opaque; /* HTTPS that is relayed unopened, so it too has no method or path */
};

/* Whether the guest's bytes go to the origin as they are. */
static inline bool request_is_raw(const struct request *request)
{
    return request->destination.scheme == SCHEME_TCP || request->is_opaque;
}

struct verdict {
    struct fault fault;
    const struct rule *rule;        /* the one that decided, if one did */
    const struct binding *binding;  /* the credential to attach, if any */
    const struct binding *bindings; /* this host's, when the guest's own credentials must go */
    enum reason waived;             /* what would have refused it, but for the policy's mode */
    struct slice narrow_to;         /* the policy that must be in force before any reply */
};

/* Whether the policy allows some connection to `host`. This decides DNS answers. */
struct verdict judge_name(const struct policy *policy, struct slice host);

/* Whether it allows some request to `destination`. This decides TLS handshakes. */
struct verdict judge_destination(const struct policy *policy,
                                 const struct destination *destination);

/* Refuses the methods that no policy can allow. judge_request() includes this. */
struct fault judge_method(struct slice method);

struct verdict judge_request(const struct policy *policy, const struct request *request);

/* Whether an allow rule that matches the whole of `request` lists `address` in its networks. */
bool judge_grants_address(const struct policy *policy, const struct request *request,
                          const struct address *address);

bool host_pattern_covers(const struct host_pattern *pattern, const struct destination *destination);

/* The first HTTP rule that a raw connection to `destination` would get around, or NULL. */
const struct rule *judge_bypassed_rule(const struct policy *policy,
                                       const struct destination *destination);

/* A rule that covers some host of `rule`'s, by a name no longer than its own, and narrows to
 * another policy than it does; or NULL. */
const struct rule *judge_rival_narrowing(const struct policy *policy, const struct rule *rule);

static inline bool destination_is_internal(const struct destination *destination)
{
    return slice_equal(destination->host, S(INTERNAL_HOST));
}

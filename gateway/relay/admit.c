#include "relay/admit.h"

static bool names_place(const struct authority *authority, const struct destination *place)
{
    return slice_equal(hostname_slice(&authority->host), place->host) &&
           authority_port(authority, place->scheme) == place->port;
}

struct fault admit_request(const struct arrival *arrival, struct head *head,
                           struct request *request, struct arena *arena)
{
    struct authority authority = {0};
    struct url url;
    bool has_authority = authority_parse(&authority, head->authority);
    bool has_url = url_parse(&url, head->target);

    /* What is recorded is the host that the request asked for, even if it then proves wrong. */
    const struct hostname *host = has_authority ? &authority.host : &arrival->name;
    *request = (struct request){
        .destination = {arrival->scheme, arena_copy(arena, hostname_slice(host)), arrival->port},
        .method = head->method,
        .path = has_url ? url.path : S(""),
        .query = url.query,
        .is_websocket = head->is_websocket,
        .is_opaque = arrival->is_opaque,
    };

    struct fault fault = judge_method(head->method);
    if (fault.reason || request_is_raw(request))
        return fault;
    if (!has_authority)
        return fault_of(REASON_MALFORMED_REQUEST, "Host must be a host name, and perhaps a port.");

    struct authority in_url = authority;
    if (!has_url || (url.scheme && !authority_parse(&in_url, url.authority)) ||
        (slice_equal(url.path, S("*")) && !slice_equal(head->method, S("OPTIONS"))))
        return fault_of(
            REASON_MALFORMED_REQUEST,
            "The target must be a path or a URL in ASCII, with no fragment or user name.");

    struct destination dialled = request->destination;
    if (arrival->scheme == SCHEME_HTTPS)
        dialled.host = hostname_slice(&arrival->name);
    if (!names_place(&authority, &dialled) || !names_place(&in_url, &dialled) ||
        (url.scheme && url.scheme != arrival->scheme))
        return fault_of(REASON_HOST_MISMATCH,
                        "The TLS server name, Host, the URL and the dialled port must all agree. "
                        "Open a connection of its own to each host.");

    head->authority = authority.port
                          ? slice_of(arena_printf(arena, "%s:%u", host->text, authority.port))
                          : request->destination.host;
    return fault;
}

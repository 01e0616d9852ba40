#include "rules/secret.h"

static bool parse_host(struct destination *to, struct slice authority, struct arena *arena)
{
    static const struct address loopback_v6 = {{[15] = 1}};
    uint16_t usual_port = scheme_default_port(to->scheme);
    struct slice bare = authority;
    if (slice_ends_with(bare, S("]")) && slice_strip_prefix(&bare, S("[")))
        bare.len--;

    struct endpoint endpoint;
    struct authority named;
    bool is_loopback = false;
    if (endpoint_parse(&endpoint, bare, usual_port)) {
        to->host = arena_copy(arena, slice_of(address_text(&endpoint.address).text));
        to->port = endpoint.port;
        is_loopback = address_is_v4(&endpoint.address)
                          ? address_v4_number(&endpoint.address) >> 24 == 127
                          : slice_equal(MAP_KEY(endpoint.address), MAP_KEY(loopback_v6));
    } else if (authority_parse(&named, authority) && !hostname_is_numeric(&named.host)) {
        to->host = arena_copy(arena, hostname_slice(&named.host));
        to->port = authority_port(&named, to->scheme);
        is_loopback = slice_equal(to->host, S("localhost"));
    } else {
        return false;
    }
    return to->scheme == SCHEME_HTTPS || is_loopback;
}

bool service_url_parse(struct service_url *out, struct slice text, struct arena *arena)
{
    struct url url;
    if (!url_parse(&url, text) || !url.scheme)
        return false;
    *out = (struct service_url){
        .to.scheme = url.scheme,
        .authority = arena_copy(arena, url.authority),
        .target =
            slice_of(arena_printf(arena, "%.*s%.*s", SLICE_ARG(url.path), SLICE_ARG(url.query))),
    };
    return parse_host(&out->to, url.authority, arena);
}

/* The distribution specification's grammar, more loosely. Nothing in it can end a scope. */
static bool is_repository(struct slice name)
{
    return name.len > 0 && name.len <= 255 && slice_is_word(name, "._-/");
}

/* Removes the last segment of `*path`, and returns it. */
static struct slice take_last_segment(struct slice *path)
{
    const char *slash = path->len ? memrchr(path->data, '/', path->len) : NULL;
    size_t start = slash ? (size_t)(slash - path->data) + 1 : 0;
    struct slice segment = slice_skip(*path, start);
    path->len = start - (slash != NULL);
    return segment;
}

struct slice registry_scope(const struct request *request, struct arena *arena)
{
    /* A name may itself have a segment such as "blobs", so the path is read from its end. */
    struct slice name = request->path;
    if (!slice_strip_prefix(&name, S("/v2/")))
        return S("");
    take_last_segment(&name);
    struct slice resource = take_last_segment(&name);
    bool is_upload = slice_equal(resource, S("uploads"));
    if (is_upload)
        resource = take_last_segment(&name);
    if (!slice_is_among(resource, is_upload ? "blobs" : "blobs manifests referrers tags") ||
        !is_repository(name))
        return S("");

    const char *actions = is_upload                                     ? "pull,push"
                          : slice_is_among(request->method, "GET HEAD") ? "pull"
                          : slice_equal(request->method, S("DELETE"))   ? "delete"
                                                                        : "pull,push";
    return slice_of(arena_printf(arena, "repository:%.*s:%s", SLICE_ARG(name), actions));
}

bool registry_scope_is_valid(struct slice scope)
{
    return scope.len == 0 || (slice_equal(slice_split(&scope, ':'), S("repository")) &&
                              is_repository(slice_split(&scope, ':')) &&
                              slice_is_among(scope, "pull pull,push delete"));
}

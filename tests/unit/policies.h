/* Policies and requests from text. */
#pragma once

#include "rules/judge.h"
#include "unit.h"

static inline struct policy *policy_of(const char *text)
{
    struct error error;
    struct policy *policy = policy_parse(S("policy"), slice_of(text), &error);
    CHECK(policy, "%s", error.text);
    return policy;
}

/* `line` is "METHOD URL", with the host already normalised. The request borrows it. */
static inline struct request request_of(const char *line)
{
    struct slice rest = slice_of(line);
    struct slice method = slice_split(&rest, ' ');
    struct url url;
    struct authority authority;
    CHECK(url_parse(&url, rest) && authority_parse(&authority, url.authority), "%s", line);
    struct destination to = {url.scheme, slice_first(url.authority, authority.host.len),
                             authority_port(&authority, url.scheme)};
    bool is_websocket = slice_equal(method, S("WEBSOCKET"));
    return (struct request){to, is_websocket ? S("GET") : method, url.path, url.query,
                            is_websocket};
}

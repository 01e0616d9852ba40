/* Reading a diff, and asking the judge about its examples. */
#pragma once

#include "policies.h"
#include "rules/diff.h"

static inline const char *member_of(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

/* Takes ' for ", to spare the backslashes. */
static inline struct config *config_of(const char *text, struct error *error)
{
    struct buffer file = {0};
    for (; *text; text++)
        buffer_add_char(&file, (char)(*text == '\'' ? '"' : *text));
    struct config *config = config_parse("postern.cfg", buffer_view(&file), error);
    buffer_free(&file);
    return config;
}

static inline struct stance stance_of(const struct config *config, const char *name)
{
    return (struct stance){config, config_find_policy(config, slice_of(name))};
}

/* As `postern explain` reads it. */
static inline struct request request_at(const char *method, const char *url, struct arena *arena)
{
    struct slice rest = slice_of(url);
    bool is_websocket = slice_strip_prefix(&rest, S("ws"));
    bool is_tcp = slice_strip_prefix(&rest, S("tcp"));
    struct request request = request_of(
        arena_printf(arena, "%s %s%s", method, is_websocket || is_tcp ? "http" : "", rest.data));
    request.is_websocket = is_websocket;
    if (is_tcp)
        return (struct request){
            {SCHEME_TCP, request.destination.host, request.destination.port}, S(""), S("")};
    return request;
}

static inline bool reaches_repository(const struct binding *binding, struct slice name)
{
    bool reaches = binding->grant.repositories.count == 0;
    for (size_t i = 0; i < binding->grant.repositories.count; i++)
        reaches |= slice_equal_nocase(binding->grant.repositories.items[i], name);
    return reaches;
}

/* -1 if it has none. */
static inline int level_of(const struct binding *binding, struct slice name)
{
    for (size_t i = 0; i < binding->grant.permission_count; i++)
        if (slice_equal(binding->grant.permissions[i].name, name))
            return (int)binding->grant.permissions[i].level;
    return binding->grant.permission_count ? -1 : LEVEL_ADMIN;
}

static inline bool admits(struct slice fixed, struct slice name)
{
    return !fixed.len || slice_equal(fixed, name);
}

/* Tries each repository, permission, service and region that these tests use, and one more. */
static inline bool can_do_more(const struct binding *was, const struct binding *is)
{
    bool can = was->masks && !is->masks;
    for (struct slice names = S("one two contents issues s3 sqs auto other"); names.len;) {
        struct slice name = slice_split(&names, ' ');
        can |= reaches_repository(is, name) > reaches_repository(was, name) ||
               level_of(is, name) > level_of(was, name) ||
               admits(is->service, name) > admits(was->service, name) ||
               admits(is->region, name) > admits(was->region, name);
    }
    return can;
}

static inline bool sends_another_credential(const struct verdict *old, const struct verdict *new)
{
    const struct binding *was = old->binding;
    const struct binding *is = new->binding;
    if (!was || !is)
        return is;
    if (is->certificate.len && !slice_equal(was->certificate, is->certificate))
        return true;
    return is->secret.len && (was->kind != is->kind || !slice_equal(was->secret, is->secret) ||
                              !slice_equal_nocase(was->slot, is->slot) ||
                              !slice_equal(was->prefix, is->prefix) || can_do_more(was, is));
}

static inline bool is_unread(const struct policy *policy, const struct request *request)
{
    enum scheme scheme = request->destination.scheme;
    return scheme == SCHEME_TCP || (scheme == SCHEME_HTTPS && policy->mode == MODE_OBSERVE);
}

static inline bool grants(const struct policy *policy, struct request request,
                          const struct address *address)
{
    if (is_unread(policy, &request))
        request = (struct request){request.destination, S(""), S("")};
    return judge_grants_address(policy, &request, address);
}

/* For a request that `new` allows. It tries each part of the networks that these tests use. */
static inline bool reaches_another_address(const struct policy *old, const struct policy *new,
                                           const struct request *request)
{
    static const char *const addresses[] = {"10.0.0.1",  "10.0.0.129", "10.0.1.1", "11.0.0.1",
                                            "127.0.0.1", "fd00::1",    "fe00::1"};
    for (size_t i = 0; i < COUNT_OF(addresses) && !destination_is_internal(&request->destination);
         i++) {
        struct address address;
        REQUIRE(address_parse(&address, slice_of(addresses[i])));
        if (grants(new, *request, &address) &&
            (!grants(old, *request, &address) || judge_request(old, request).fault.reason))
            return true;
    }
    return false;
}

/* Whether the change's example, if it has one, shows what a change of its kind should. */
static inline bool is_borne_out(const json_t *change, const struct policy *before,
                                const struct policy *after)
{
    const json_t *example = json_object_get(change, "example");
    if (!example)
        return true;
    bool is_wider = strcmp(member_of(change, "direction"), "wider") == 0;
    const struct policy *tight = is_wider ? before : after;
    const struct policy *loose = is_wider ? after : before;

    struct arena arena = {0};
    struct request request =
        request_at(member_of(example, "method"), member_of(example, "url"), &arena);
    struct verdict old = judge_request(tight, &request);
    struct verdict new = judge_request(loose, &request);
    struct slice kind = slice_of(member_of(change, "kind"));

    bool is_shown = old.fault.reason;
    if (slice_is_among(kind, "credential"))
        is_shown = sends_another_credential(&old, &new);
    else if (slice_is_among(kind, "guest_credentials"))
        is_shown = old.bindings;
    else if (slice_is_among(kind, "network"))
        is_shown = reaches_another_address(tight, loose, &request);
    else if (slice_is_among(kind, "strip"))
        is_shown = !old.fault.reason && !is_unread(tight, &request);
    else if (slice_is_among(kind, "narrow_to"))
        is_shown = old.narrow_to.len;
    arena_free(&arena);
    return is_shown && !new.fault.reason;
}

/* Each vendor's way to trade long-lived material for a token. */
#include <stdlib.h>

#include "base/alloc.h"
#include "base/encode.h"
#include "secrets/jwt.h"
#include "secrets/parts.h"

#define FORM S("application/x-www-form-urlencoded")
#define JSON S("application/json")

enum {
    LIFETIME_MAX_S = 24 * 60 * 60
};

struct minting {
    const struct vendor *vendor;
    mint_callback *callback; /* NULL once abandoned */
    void *context;
    struct fetch *fetch;
    struct rotation *rotation; /* if it has sent a refresh token */
};

/* A request as it is put together. */
struct order {
    struct keyring *keyring;
    const struct secret_spec *spec;
    struct material material;
    struct slice scope;
    const struct grant *grant;

    struct fetch_request request;
    struct buffer body, authorization;
    struct rotation *rotation;
    struct arena arena;
};

static void add_parameter(struct buffer *form, const char *key, struct slice value)
{
    if (value.len) {
        buffer_printf(form, "&%s=", key);
        encode_percent(form, value);
    }
}

/* Takes over `json`. */
static bool send_json(struct order *order, json_t *json, struct error *error)
{
    size_t len = json_dumpb(json, NULL, 0, JSON_COMPACT);
    buffer_commit(&order->body,
                  json_dumpb(json, buffer_reserve(&order->body, len), len, JSON_COMPACT));
    json_decref(json);
    order->request.content_type = JSON;
    return len > 0 || FAIL(error, "one of its values is not UTF-8");
}

/* RFC 6749 section 2.3.1: both are form-encoded before they become a Basic login. */
static void log_in_as_client(struct order *order)
{
    struct slice secret = order->material.parts[PART_CLIENT_SECRET];
    if (order->spec->logs_in_by_form) {
        add_parameter(&order->body, "client_id", order->spec->user);
        add_parameter(&order->body, "client_secret", secret);
        return;
    }
    struct buffer user = {0};
    struct buffer password = SECRET_BUFFER;
    encode_percent(&user, order->spec->user);
    encode_percent(&password, secret);
    encode_basic_login(&order->authorization, buffer_view(&user), buffer_view(&password));
    buffer_free(&user);
    buffer_free(&password);
}

static bool order_oauth2(struct order *order, struct error *error)
{
    struct slice first = order->material.parts[PART_REFRESH_TOKEN];
    struct guarded newest = {0};
    if (order->rotation && !rotation_begin(order->rotation, &newest, error))
        return false;
    order->request.content_type = FORM;
    buffer_printf(&order->body, "grant_type=%s",
                  first.len ? "refresh_token" : "client_credentials");
    add_parameter(&order->body, "refresh_token", newest.len ? guarded_view(&newest) : first);
    buffer_add(&order->body, order->spec->parameters);
    log_in_as_client(order);
    guarded_wipe(&newest);
    return true;
}

static json_t *google_claims(const struct secret_spec *spec, const struct google_key *key)
{
    json_int_t now = time(NULL);
    return json_pack("{s:s, s:s, s:s, s:I, s:I, s:s*}", "iss", key->account, "scope",
                     spec->parameters.data, "aud", key->audience, "iat", now, "exp", now + 3600,
                     "sub", spec->user.len ? spec->user.data : NULL);
}

/* RFC 7523. */
static bool order_google(struct order *order, struct error *error)
{
    struct google_key key;
    struct buffer assertion = SECRET_BUFFER;
    bool ok =
        material_read_google_key(&key, order->spec, order->material.parts[PART_MAIN], &order->arena,
                                 error) &&
        jwt_sign(&assertion, google_claims(order->spec, &key), key.private_key, key.key_id, error);
    order->request.url = key.endpoint;
    order->request.content_type = FORM;
    buffer_add(&order->body, S("grant_type=urn%3Aietf%3Aparams%3Aoauth%3Agrant-type%3Ajwt-bearer"));
    add_parameter(&order->body, "assertion", buffer_view(&assertion));
    buffer_free(&assertion);
    json_decref(key.json);
    return ok;
}

static json_t *describe_grant(const struct grant *grant)
{
    json_t *repositories = json_array();
    json_t *permissions = json_object();
    for (size_t i = 0; i < grant->repositories.count; i++)
        json_array_append_new(repositories, json_string(grant->repositories.items[i].data));
    for (size_t i = 0; i < grant->permission_count; i++)
        json_object_set_new(permissions, grant->permissions[i].name.data,
                            json_string(level_name(grant->permissions[i].level)));
    return json_pack("{s:o, s:o}", "repositories", repositories, "permissions", permissions);
}

static bool order_github(struct order *order, struct error *error)
{
    /* To GitHub, an empty list means all that the installation has. */
    struct grant grant = grant_or_else(order->grant, &order->spec->grant);
    if (!grant.repositories.count || !grant.permission_count ||
        !grant_includes(&order->spec->grant, &grant))
        return FAIL(error, "the binding's repositories and permissions do not fit the secret's");

    /* GitHub allows ten minutes, and clocks differ. */
    json_int_t now = time(NULL);
    json_t *claims = json_pack("{s:s, s:I, s:I}", "iss", order->spec->user.data, "iat", now - 60,
                               "exp", now + 480);
    struct buffer jwt = SECRET_BUFFER;
    bool ok = jwt_sign(&jwt, claims, order->material.parts[PART_MAIN], NULL, error);
    buffer_printf(&order->authorization, "Bearer %s", buffer_string(&jwt));
    buffer_free(&jwt);
    return ok && send_json(order, describe_grant(&grant), error);
}

static bool order_registry(struct order *order, struct error *error)
{
    (void)error;
    const struct secret_spec *spec = order->spec;
    struct buffer target = {0};
    buffer_add(&target, spec->endpoint.target);
    buffer_add_char(&target, slice_has_any(spec->endpoint.target, "?") ? '&' : '?');
    buffer_add(&target, slice_skip(spec->parameters, 1));
    add_parameter(&target, "scope", order->scope);
    order->request.url.target = arena_copy(&order->arena, buffer_view(&target));
    buffer_free(&target);
    if (spec->user.len)
        encode_basic_login(&order->authorization, spec->user, order->material.parts[PART_MAIN]);
    return true;
}

static bool order_approle(struct order *order, struct error *error)
{
    struct slice role = order->material.parts[PART_ROLE_ID];
    struct slice secret = order->material.parts[PART_MAIN];
    keyring_add_vault_fields(order->keyring, &order->request.fields, &order->arena);
    return send_json(order,
                     json_pack("{s:s%, s:s%}", "role_id", role.data, role.len, "secret_id",
                               secret.data, secret.len),
                     error);
}

static const struct vendor {
    bool (*order)(struct order *order, struct error *error);
    const char *within; /* the member of the answer that has the others, if one does */
    const char *token, *lifetime;
    unsigned usual_lifetime_s;
} vendors[SECRET_KIND_COUNT] = {
    [SECRET_OAUTH2] = {order_oauth2, NULL, "access_token", "expires_in", 300},
    [SECRET_GOOGLE] = {order_google, NULL, "access_token", "expires_in", 300},
    [SECRET_GITHUB_APP] = {order_github, NULL, "token", "expires_at", 300},
    [SECRET_REGISTRY] = {order_registry, NULL, "token", "expires_in", 60},
    [SECRET_APPROLE] = {order_approle, "auth", "client_token", "lease_duration", LIFETIME_MAX_S},
};

/* It is seconds, as a number or as text, or else a time. */
static uint64_t read_lifetime_ms(const json_t *given, unsigned usual_s)
{
    uint64_t digits = 0;
    double seconds = json_number_value(given);
    time_t end = parse_timestamp(json_string_value(given));
    if (end)
        seconds = difftime(end, time(NULL));
    else if (slice_to_number(slice_of(json_string_value(given)), UINT32_MAX, &digits))
        seconds = (double)digits;
    return (uint64_t)(1000 * (seconds <= 0               ? usual_s
                              : seconds < LIFETIME_MAX_S ? seconds
                                                         : LIFETIME_MAX_S));
}

static bool is_usable(struct slice token)
{
    return token.len > 0 && token.len <= VALUE_SIZE_MAX && !slice_has_control(token);
}

static struct minted read_answer(const struct vendor *vendor, const struct fetched *result)
{
    const json_t *json =
        vendor->within ? json_object_get(result->json, vendor->within) : result->json;
    struct minted minted = {
        json_text(json, vendor->token),
        read_lifetime_ms(json_object_get(json, vendor->lifetime), vendor->usual_lifetime_s),
        result->problem};
    if (!minted.value.len)
        minted.value = json_text(json, "access_token"); /* some registries have only this name */
    if (!minted.problem && !is_usable(minted.value))
        minted.problem = "the answer has none, or one that is too long or has a control character";
    return minted;
}

static void on_answer(void *context, const struct fetched *result)
{
    struct minting *minting = context;
    struct minted minted = read_answer(minting->vendor, result);
    struct slice next = json_text(result->json, "refresh_token");
    struct error error;
    if (minting->rotation &&
        !rotation_end(minting->rotation, !result->problem && is_usable(next) ? next : S(""),
                      &error))
        minted.problem = error.text;
    if (minting->callback)
        minting->callback(minting->context, &minted);
    free(minting);
}

struct minting *mint_start(struct keyring_entry *entry, struct slice scope,
                           const struct grant *grant, mint_callback *callback, void *context,
                           struct error *error)
{
    const struct vendor *vendor = &vendors[entry->spec->kind];
    struct order order = {entry->keyring,
                          entry->spec,
                          entry_material(entry),
                          scope,
                          grant,
                          .request.url = entry->spec->endpoint,
                          .rotation = entry->rotation,
                          .body = SECRET_BUFFER,
                          .authorization = SECRET_BUFFER};
    struct minting *minting = NULL;
    if (vendor->order(&order, error)) {
        order.request.body = buffer_view(&order.body);
        if (buffer_len(&order.authorization))
            fields_add(&order.request.fields, &order.arena,
                       (struct field){S("Authorization"), buffer_view(&order.authorization)});
        minting = NEW(struct minting);
        *minting = (struct minting){vendor, callback, context, .rotation = order.rotation};
        minting->fetch = fetch_start(&entry->keyring->fetcher, &order.request, on_answer, minting);
    }
    buffer_free(&order.body);
    buffer_free(&order.authorization);
    arena_free(&order.arena);
    return minting;
}

/* The answer may hold the only valid refresh token that there now is. */
void mint_abandon(struct minting *minting)
{
    if (minting && minting->rotation) {
        minting->callback = NULL;
    } else if (minting) {
        fetch_cancel(minting->fetch);
        free(minting);
    }
}

#include "secrets/material.h"

#include "aws/key.h"
#include "secrets/fetch.h"
#include "secrets/jwt.h"
#include "secrets/source.h"

time_t parse_timestamp(const char *text)
{
    struct tm tm = {0};
    const char *rest = text ? strptime(text, "%Y-%m-%dT%H:%M:%S", &tm) : NULL;
    if (rest && *rest == '.')
        rest += 1 + strspn(rest + 1, "0123456789");
    rest = rest ? strptime(rest, "%z", &tm) : NULL;
    long offset = tm.tm_gmtoff;
    return rest && !*rest ? timegm(&tm) - offset : 0;
}

bool material_read_google_key(struct google_key *key, const struct secret_spec *spec,
                              struct slice document, struct arena *arena, struct error *error)
{
    json_t *json = json_loadb(document.data, document.len, 0, NULL);
    *key = (struct google_key){json, json_text(json, "client_email").data,
                               json_text(json, "private_key_id").data,
                               json_text(json, "private_key"), spec->endpoint};
    if (!key->account || !key->private_key.len)
        return FAIL(error, "its key is not a service account's JSON, with client_email and "
                           "private_key");

    struct slice url = json_text(json, "token_uri");
    if (!key->endpoint.to.host.len &&
        !service_url_parse(&key->endpoint, url.len ? url : S("https://oauth2.googleapis.com/token"),
                           arena))
        return FAIL(error, "its key's token_uri is not an https:// URL");
    key->audience = arena_printf(arena, "%s://%s%s", scheme_name(key->endpoint.to.scheme).data,
                                 key->endpoint.authority.data, key->endpoint.target.data);
    return true;
}

static bool check_google(const struct secret_spec *spec, struct slice document, struct error *error)
{
    struct arena arena = {0};
    struct google_key key;
    bool ok = material_read_google_key(&key, spec, document, &arena, error) &&
              jwt_check_key(key.private_key, error);
    json_decref(key.json);
    arena_free(&arena);
    return ok;
}

/* The result borrows `*json`, which is the caller's to release. */
static struct aws_credentials read_aws(const struct material *material, json_t **json)
{
    const struct slice *parts = material->parts;
    struct slice document = parts[PART_AWS_DOCUMENT];
    *json = document.len ? json_loadb(document.data, document.len, 0, NULL) : NULL;
    if (!document.len)
        return (struct aws_credentials){parts[PART_AWS_KEY_ID], parts[PART_AWS_SECRET_KEY],
                                        parts[PART_AWS_SESSION_TOKEN]};
    return (struct aws_credentials){json_text(*json, "AccessKeyId"),
                                    json_text(*json, "SecretAccessKey"),
                                    json_text(*json, "SessionToken")};
}

static bool check_aws_credentials(const struct aws_credentials *credentials, const json_t *json,
                                  time_t *expires, struct error *error)
{
    const json_t *expiration = json_object_get(json, "Expiration");
    *expires = parse_timestamp(json_string_value(expiration));
    if (!credentials->key_id.len || !credentials->secret_key.len)
        return FAIL(error, "its credentials are not JSON with AccessKeyId and SecretAccessKey");
    if (slice_has_control(credentials->key_id) || slice_has_control(credentials->secret_key) ||
        slice_has_control(credentials->session_token))
        return FAIL(error, "one of its keys has a control character");
    if (credentials->key_id.len > KIB || slice_has_any(credentials->key_id, " ,/") ||
        credentials->session_token.len > VALUE_SIZE_MAX)
        return FAIL(error, "its access key id or its session token cannot be one");
    return *expires || !expiration || json_is_null(expiration) ||
           FAIL(error, "its Expiration is not a time such as 2030-01-31T12:00:00Z");
}

static bool check_aws(const struct material *material, time_t *expires, struct error *error)
{
    json_t *json = NULL;
    struct aws_credentials credentials = read_aws(material, &json);
    bool ok = check_aws_credentials(&credentials, json, expires, error);
    json_decref(json);
    return ok;
}

void material_derive_aws_key(const struct material *material, struct slice scope,
                             struct buffer *out)
{
    json_t *json = NULL;
    struct aws_credentials credentials = read_aws(material, &json);
    aws_key_derive(&credentials, scope, out);
    json_decref(json);
}

bool material_check(const struct secret_spec *spec, const struct material *material,
                    time_t *expires, struct error *error)
{
    const struct slice *parts = material->parts;
    *expires = 0;
    switch (spec->kind) {
    case SECRET_CERTIFICATE:
        return tls_check_certificate(
            &(struct tls_credentials){parts[PART_CERTIFICATE], parts[PART_MAIN]}, error);
    case SECRET_AWS:
        return check_aws(material, expires, error);
    case SECRET_GOOGLE:
        return check_google(spec, parts[PART_MAIN], error);
    case SECRET_GITHUB_APP:
        return jwt_check_key(parts[PART_MAIN], error);
    default:
        return true;
    }
}

#include "rules/slots.h"

#include "rules/url.h"

static const struct slice routing_headers[] = {
    /* the route */
    SLICE_INIT("forwarded"),
    SLICE_INIT("via"),
    SLICE_INIT("alt-used"),
    SLICE_INIT("proxy"),
    SLICE_INIT("proxy-*"),
    SLICE_INIT("x-forwarded"),
    SLICE_INIT("x-forwarded-*"),
    SLICE_INIT("x-original-*"),
    SLICE_INIT("x-rewrite-url"),
    SLICE_INIT("x-host"),
    SLICE_INIT("x-http-host-override"),
    SLICE_INIT("x-envoy-*"),
    SLICE_INIT("fastly-*"),
    /* the method */
    SLICE_INIT("x-http-method"),
    SLICE_INIT("x-http-method-override"),
    SLICE_INIT("x-method-override"),
    /* the client's address */
    SLICE_INIT("forwarded-for"),
    SLICE_INIT("client-ip"),
    SLICE_INIT("true-client-ip"),
    SLICE_INIT("cf-connecting-ip*"),
    SLICE_INIT("fly-client-ip"),
    SLICE_INIT("x-real-ip"),
    SLICE_INIT("x-client-ip"),
    SLICE_INIT("x-cluster-client-ip"),
    SLICE_INIT("x-originating-ip"),
    SLICE_INIT("x-remote-ip"),
    SLICE_INIT("x-remote-addr"),
    SLICE_INIT("x-azure-clientip"),
};

static const struct slice framing_headers[] = {
    SLICE_INIT("host"),       SLICE_INIT("content-length"), SLICE_INIT("transfer-encoding"),
    SLICE_INIT("connection"), SLICE_INIT("keep-alive"),     SLICE_INIT("proxy-connection"),
    SLICE_INIT("te"),         SLICE_INIT("upgrade"),        SLICE_INIT("http2-settings"),
};

static const struct slice credential_headers[] = {
    SLICE_INIT("authorization"),
    SLICE_INIT("cookie"),
    SLICE_INIT("api-key"),
    SLICE_INIT("apikey"),
    SLICE_INIT("api-token"),
    SLICE_INIT("access-token"),
    SLICE_INIT("private-token"),
    SLICE_INIT("job-token"),
    SLICE_INIT("deploy-token"),
    SLICE_INIT("fastly-key"),
    SLICE_INIT("ocp-apim-subscription-key"),
    SLICE_INIT("x-api-key"),
    SLICE_INIT("x-apikey"),
    SLICE_INIT("x-api-token"),
    SLICE_INIT("x-access-token"),
    SLICE_INIT("x-auth-key"),
    SLICE_INIT("x-auth-token"),
    SLICE_INIT("x-authorization"),
    SLICE_INIT("x-amz-security-token"),
    SLICE_INIT("x-amz-s3session-token"),
    SLICE_INIT("x-functions-key"),
    SLICE_INIT("x-goog-api-key"),
    SLICE_INIT("x-goog-iam-authorization-token"),
    SLICE_INIT("x-vault-token"),
};

static const struct slice credential_keys[] = {
    SLICE_INIT("key"),
    SLICE_INIT("$key"),
    SLICE_INIT("api_key"),
    SLICE_INIT("apikey"),
    SLICE_INIT("x-api-key"),
    SLICE_INIT("subscription-key"),
    SLICE_INIT("token"),
    SLICE_INIT("api_token"),
    SLICE_INIT("access_token"),
    SLICE_INIT("auth_token"),
    SLICE_INIT("oauth_token"),
    SLICE_INIT("bearer_token"),
    SLICE_INIT("private_token"),
    SLICE_INIT("job_token"),
    SLICE_INIT("client_secret"),
    SLICE_INIT("authorization"),
    SLICE_INIT("x-goog-api-key"),
    /* presigned URLs */
    SLICE_INIT("x-amz-credential"),
    SLICE_INIT("x-amz-signature"),
    SLICE_INIT("x-amz-security-token"),
    SLICE_INIT("x-amz-s3session-token"),
    SLICE_INIT("awsaccesskeyid"),
    SLICE_INIT("x-goog-credential"),
    SLICE_INIT("x-goog-signature"),
    SLICE_INIT("googleaccessid"),
};

/* The rest of a presigned URL. AWS refuses a request that has these and a signed header too. */
static const struct slice presigning_keys[] = {
    SLICE_INIT("x-amz-algorithm"),      SLICE_INIT("x-amz-date"),
    SLICE_INIT("x-amz-expires"),        SLICE_INIT("x-amz-signedheaders"),
    SLICE_INIT("x-amz-region-set"),     SLICE_INIT("signature"),
    SLICE_INIT("signaturemethod"),      SLICE_INIT("signatureversion"),
    SLICE_INIT("securitytoken"),        SLICE_INIT("expires"),
    SLICE_INIT("x-amz-content-sha256"),
};

bool slot_is_token(struct slice name)
{
    return name.len > 0 && slice_is_word(name, "!#$%&'*+-.^_`|~");
}

static inline char fold(char c)
{
    return (char)(c == '_' ? '-' : ascii_lower(c));
}

static inline bool name_matches(struct slice pattern, struct slice name)
{
    bool is_prefix = pattern.len > 0 && pattern.data[pattern.len - 1] == '*';
    size_t len = pattern.len - is_prefix;
    if (is_prefix ? name.len < len : name.len != len)
        return false;
    for (size_t i = 0; i < len; i++)
        if (fold(pattern.data[i]) != fold(name.data[i]))
            return false;
    return true;
}

bool slot_name_matches(struct slice pattern, struct slice name)
{
    return name_matches(pattern, name);
}

/* Every header of every message comes here. Unrolled, it is a few tests of the name's length. */
static inline __attribute__((always_inline)) bool is_listed(const struct slice *patterns,
                                                            size_t count, struct slice name)
{
#pragma GCC unroll 32
    for (size_t i = 0; i < count; i++)
        if (name_matches(patterns[i], name))
            return true;
    return false;
}

bool slot_is_routing_header(struct slice name)
{
    return is_listed(routing_headers, COUNT_OF(routing_headers), name) &&
           !name_matches(S("fastly-key"), name);
}

bool slot_is_framing_header(struct slice name)
{
    return is_listed(framing_headers, COUNT_OF(framing_headers), name);
}

bool slot_is_credential_header(struct slice name)
{
    return is_listed(credential_headers, COUNT_OF(credential_headers), name);
}

static bool has_listed_key(const struct slice *keys, size_t count, struct slice parameter)
{
    for (size_t i = 0; i < count; i++)
        if (query_key_is(parameter, keys[i]))
            return true;
    return false;
}

bool slot_is_credential_parameter(struct slice parameter)
{
    return has_listed_key(credential_keys, COUNT_OF(credential_keys), parameter);
}

bool slot_marks_presigning(struct slice parameter)
{
    static const struct slice keys[] = {
        SLICE_INIT("x-amz-algorithm"), SLICE_INIT("x-amz-credential"),
        SLICE_INIT("x-amz-signature"), SLICE_INIT("awsaccesskeyid")};
    return has_listed_key(keys, COUNT_OF(keys), parameter);
}

bool slot_is_presigning_parameter(struct slice parameter)
{
    return has_listed_key(presigning_keys, COUNT_OF(presigning_keys), parameter);
}

bool slot_is_aws_name(struct slice name)
{
    return name.len > 0 && name.len <= 64 && slice_is_word(name, "-._");
}

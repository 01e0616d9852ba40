#include "aws/plan.h"

#include "aws/canonical.h"
#include "rules/digest.h"
#include "rules/slots.h"

static struct fault unsupported(const char *detail)
{
    return fault_of(REASON_SIGNING_UNSUPPORTED, detail);
}

static struct fault fault_version_4a(void)
{
    return unsupported("The gateway cannot sign with AWS4-ECDSA-P256-SHA256, Signature Version 4A. "
                       "Use an endpoint in one region.");
}

/* What the guest's own signature says. Nothing in it is checked, since its keys are placeholders.
 */
struct claim {
    struct slice algorithm, credential, signed_headers;
};

static struct claim claim_in_header(struct slice value)
{
    struct claim claim = {.algorithm = slice_split(&value, ' ')};
    while (value.len) {
        struct slice item = slice_trim(slice_split(&value, ','));
        if (slice_strip_prefix(&item, S("Credential=")))
            claim.credential = item;
        else if (slice_strip_prefix(&item, S("SignedHeaders=")))
            claim.signed_headers = item;
    }
    return claim;
}

static struct claim claim_in_query(struct slice query, struct arena *arena)
{
    struct claim claim = {0};
    slice_strip_prefix(&query, S("?"));
    while (query.len) {
        struct slice item = slice_split(&query, '&');
        if (slice_strip_prefix(&item, S("X-Amz-Algorithm=")))
            claim.algorithm = item;
        else if (slice_strip_prefix(&item, S("X-Amz-Credential=")))
            claim.credential = canonical_unescape(item, arena);
    }
    return claim;
}

/* Such as "eu-west-1" and "us-gov-east-1". */
static bool is_region(struct slice label)
{
    struct slice country = slice_split(&label, '-');
    return (country.len == 2 || country.len == 4) && ascii_is_letter(country.data[1]) &&
           slice_has_any(label, "-") && ascii_is_digit(label.data[label.len - 1]);
}

static struct slice take_last_label(struct slice *name)
{
    const char *dot = name->len ? memrchr(name->data, '.', name->len) : NULL;
    struct slice label = slice_skip(*name, dot ? (size_t)(dot - name->data) + 1 : 0);
    name->len -= label.len + (dot != NULL);
    return label;
}

/* Most services sign with the name that their host has. */
static struct slice signing_name(struct slice label)
{
    static const struct {
        struct slice label, name;
    } exceptions[] = {
        {SLICE_INIT("bedrock-runtime"), SLICE_INIT("bedrock")},
        {SLICE_INIT("bedrock-agent"), SLICE_INIT("bedrock")},
        {SLICE_INIT("bedrock-agent-runtime"), SLICE_INIT("bedrock")},
        {SLICE_INIT("email"), SLICE_INIT("ses")},
        {SLICE_INIT("s3-accelerate"), SLICE_INIT("s3")},
        {SLICE_INIT("s3-accesspoint"), SLICE_INIT("s3")},
        {SLICE_INIT("s3-control"), SLICE_INIT("s3")},
    };
    label.len -= slice_ends_with(label, S("-fips")) ? strlen("-fips") : 0;
    for (size_t i = 0; i < COUNT_OF(exceptions); i++)
        if (slice_equal(label, exceptions[i].label))
            return exceptions[i].name;
    return label;
}

struct scope_names {
    struct slice region, service;
};

static struct scope_names read_host(struct slice host)
{
    struct scope_names names = {0};
    struct slice label = take_last_label(&host);
    if (slice_equal(label, S("cn")))
        label = take_last_label(&host);
    if (!slice_equal(label, S("com")) || !slice_equal(take_last_label(&host), S("amazonaws")))
        return names;

    label = take_last_label(&host);
    names.region = is_region(label) ? label : S("us-east-1");
    if (is_region(label))
        label = take_last_label(&host);
    if (slice_equal(label, S("dualstack")))
        label = take_last_label(&host);
    names.service = signing_name(label);

    /* S3's older names, such as s3-eu-west-1. */
    struct slice rest = label;
    if (slice_strip_prefix(&rest, S("s3-")) && is_region(rest)) {
        names.service = S("s3");
        names.region = rest;
    }

    /* OpenSearch has them the other way round. */
    if (slice_is_among(label, "es aoss") && is_region(label = take_last_label(&host)))
        names.region = label;
    return names;
}

static struct slice first_set(struct slice a, struct slice b, struct slice c)
{
    return a.len ? a : b.len ? b : c;
}

static bool is_s3(struct slice service)
{
    return slice_is_among(service, "s3 s3-object-lambda s3-outposts s3express");
}

/* "KEY/DAY/REGION/SERVICE/aws4_request". Anything else tells nothing. */
static struct scope_names read_credential(struct slice credential)
{
    slice_split(&credential, '/');
    slice_split(&credential, '/');
    struct scope_names names = {.region = slice_split(&credential, '/')};
    names.service = slice_split(&credential, '/');
    return slice_equal(credential, S("aws4_request")) ? names : (struct scope_names){0};
}

/* In any of them, since an origin may read any. */
static bool has_content_type(const struct head *head, struct slice type)
{
    for (size_t i = 0; i < head->fields.count; i++)
        if (slice_equal_nocase(head->fields.items[i].name, S("content-type")) &&
            list_has_token(head->fields.items[i].value, type))
            return true;
    return false;
}

static bool is_digest(struct slice text)
{
    for (size_t i = 0; i < text.len; i++)
        if (ascii_hex_value(text.data[i]) < 0)
            return false;
    return text.len == 2 * (size_t)DIGEST_SIZE;
}

static struct fault take_stated_payload(struct aws_plan *plan, struct slice stated,
                                        struct arena *arena)
{
    plan->payload = stated;
    if (slice_is_among(stated, "STREAMING-AWS4-HMAC-SHA256-PAYLOAD "
                               "STREAMING-AWS4-HMAC-SHA256-PAYLOAD-TRAILER"))
        plan->mode = AWS_PAYLOAD_CHUNKED;
    else if (!is_digest(stated) &&
             !slice_is_among(stated, "UNSIGNED-PAYLOAD STREAMING-UNSIGNED-PAYLOAD-TRAILER"))
        return unsupported(arena_printf(
            arena,
            "The gateway cannot sign the payload mode %.*s. Send a digest or UNSIGNED-PAYLOAD.",
            SLICE_ARG(slot_is_aws_name(stated) ? stated : S("in X-Amz-Content-SHA256"))));
    return (struct fault){0};
}

static struct fault choose_payload(struct aws_plan *plan, const struct head *head,
                                   struct arena *arena)
{
    const struct field *stated = fields_find(&head->fields, S("x-amz-content-sha256"));
    if (stated)
        return take_stated_payload(plan, stated->value, arena);
    if (has_content_type(head, S("application/vnd.amazon.eventstream")))
        return take_stated_payload(plan, S("STREAMING-AWS4-HMAC-SHA256-EVENTS"), arena);

    if (plan->is_s3 && head->has_body)
        plan->payload = S("UNSIGNED-PAYLOAD");
    else if (head->has_body)
        plan->mode = AWS_PAYLOAD_HASHED;
    else
        plan->payload = S(EMPTY_DIGEST);
    return (struct fault){0};
}

struct fault aws_plan_make(struct aws_plan *plan, const struct head *head,
                           const struct request *request, const struct binding *binding,
                           struct arena *arena)
{
    const struct field *authorization = fields_find(&head->fields, S("authorization"));
    struct claim claim = authorization ? claim_in_header(authorization->value)
                                       : claim_in_query(request->query, arena);
    if (slice_equal(claim.algorithm, S("AWS4-ECDSA-P256-SHA256")))
        return fault_version_4a();
    if (head->is_websocket)
        return unsupported("The gateway cannot sign a WebSocket to AWS.");

    struct scope_names claimed = read_credential(claim.credential);
    struct scope_names implied = read_host(request->destination.host);
    *plan = (struct aws_plan){
        .region = first_set(binding->region, claimed.region, implied.region),
        .service = first_set(binding->service, claimed.service, implied.service),
        .guest_signed = claim.signed_headers,
    };
    plan->is_s3 = is_s3(plan->service);
    if (!slot_is_aws_name(plan->region) || !slot_is_aws_name(plan->service))
        return unsupported("The gateway cannot tell which AWS region and service this is for. Sign "
                           "it with placeholder keys, or have the operator name both in sigv4.");

    /* Its signature is in the body, where it could be an outsider's. The guest may have named
     * another service to get one past, so the host has a say too. */
    if ((plan->is_s3 || is_s3(implied.service)) && slice_equal(head->method, S("POST")) &&
        has_content_type(head, S("multipart/form-data")))
        return unsupported("The gateway cannot sign an S3 form upload. Use PUT.");
    return choose_payload(plan, head, arena);
}

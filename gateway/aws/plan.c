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

static void read_host(struct slice host, struct slice *region, struct slice *service)
{
    struct slice label = take_last_label(&host);
    if (slice_equal(label, S("cn")))
        label = take_last_label(&host);
    if (!slice_equal(label, S("com")) || !slice_equal(take_last_label(&host), S("amazonaws")))
        return;

    label = take_last_label(&host);
    *region = is_region(label) ? label : S("us-east-1");
    if (is_region(label))
        label = take_last_label(&host);
    if (slice_equal(label, S("dualstack")))
        label = take_last_label(&host);
    *service = signing_name(label);

    /* OpenSearch has them the other way round. */
    if (slice_is_among(label, "es aoss") && is_region(label = take_last_label(&host)))
        *region = label;
}

static struct slice first_set(struct slice a, struct slice b, struct slice c)
{
    return a.len ? a : b.len ? b : c;
}

static void choose_scope(struct aws_plan *plan, const struct binding *binding,
                         struct slice credential, struct slice host)
{
    struct slice region = {0};
    struct slice service = {0};
    read_host(host, &region, &service);

    slice_split(&credential, '/'); /* the key's id */
    slice_split(&credential, '/'); /* the day */
    plan->region = first_set(binding->region, slice_split(&credential, '/'), region);
    plan->service = first_set(binding->service, slice_split(&credential, '/'), service);
    plan->is_s3 = slice_is_among(plan->service, "s3 s3-object-lambda s3-outposts s3express");
}

static bool is_digest(struct slice text)
{
    for (size_t i = 0; i < text.len; i++)
        if (ascii_hex_value(text.data[i]) < 0)
            return false;
    return text.len == 2 * (size_t)DIGEST_SIZE;
}

static struct fault take_stated_payload(struct aws_plan *plan, struct slice stated)
{
    plan->payload = stated;
    if (slice_is_among(stated, "STREAMING-AWS4-HMAC-SHA256-PAYLOAD "
                               "STREAMING-AWS4-HMAC-SHA256-PAYLOAD-TRAILER"))
        plan->mode = AWS_PAYLOAD_CHUNKED;
    else if (slice_starts_with(stated, S("STREAMING-AWS4-ECDSA-P256-SHA256")))
        return fault_version_4a();
    else if (slice_equal(stated, S("STREAMING-AWS4-HMAC-SHA256-EVENTS")))
        return unsupported("The gateway cannot sign STREAMING-AWS4-HMAC-SHA256-EVENTS, a stream of "
                           "signed events.");
    else if (!is_digest(stated) &&
             !slice_is_among(stated, "UNSIGNED-PAYLOAD STREAMING-UNSIGNED-PAYLOAD-TRAILER"))
        return unsupported("The gateway does not know the payload mode in X-Amz-Content-SHA256. "
                           "Send a digest or UNSIGNED-PAYLOAD.");
    return (struct fault){0};
}

static struct fault choose_payload(struct aws_plan *plan, const struct head *head)
{
    const struct field *stated = fields_find(&head->fields, S("x-amz-content-sha256"));
    const struct field *type = fields_find(&head->fields, S("content-type"));

    /* Its signature is in the body, where it could be an outsider's. */
    if (plan->is_s3 && slice_equal(head->method, S("POST")) && type &&
        list_has_token(type->value, S("multipart/form-data")))
        return unsupported("The gateway cannot sign an S3 form upload. Use PUT.");
    if (stated)
        return take_stated_payload(plan, stated->value);
    if (type && list_has_token(type->value, S("application/vnd.amazon.eventstream")))
        return take_stated_payload(plan, S("STREAMING-AWS4-HMAC-SHA256-EVENTS"));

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

    *plan = (struct aws_plan){.guest_signed = claim.signed_headers};
    choose_scope(plan, binding, claim.credential, request->destination.host);
    if (!slot_is_aws_name(plan->region) || !slot_is_aws_name(plan->service))
        return unsupported("The gateway cannot tell which AWS region and service this is for. Sign "
                           "it with placeholder keys, or have the operator name both in sigv4.");
    return choose_payload(plan, head);
}

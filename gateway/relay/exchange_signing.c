/* An exchange whose binding is `sigv4`: its head, and the two kinds of body that need a hand. */
#include "aws/chunks.h"
#include "relay/exchange_parts.h"

#define GATHERED_MAX         (32 * MIB)
#define SANDBOX_GATHERED_MAX (64 * MIB)

static struct fault fault_too_large(void)
{
    return (struct fault){REASON_LIMIT_EXCEEDED,
                          "The gateway must hold this body to sign it, and holds 32 MiB at most. "
                          "State its digest in X-Amz-Content-SHA256.",
                          413};
}

/* Sets the exchange's share of the bodies that are held for its sandbox. */
static struct fault charge(struct exchange *ex, size_t len)
{
    exchange_release_gathered(ex);
    ex->gathered = len;
    ex->sandbox->gathered += len;
    if (ex->sandbox->gathered > SANDBOX_GATHERED_MAX)
        return (struct fault){
            REASON_LIMIT_EXCEEDED,
            "The gateway holds too many of this sandbox's bodies to sign them. Let "
            "some finish.",
            .is_temporary = true};
    return (struct fault){0};
}

/* The guest is told that all it has sent is consumed, since none can go before the rest comes. */
struct fault exchange_gather(struct exchange *ex)
{
    size_t len = ex->upload.received;
    struct fault fault = len > GATHERED_MAX ? fault_too_large() : charge(ex, len);
    if (!fault.reason)
        stream_send_consumed(&ex->guest, upload_credit(&ex->upload, 0, len));
    return fault;
}

void exchange_release_gathered(struct exchange *ex)
{
    ex->sandbox->gathered -= ex->gathered;
    ex->gathered = 0;
}

static struct fault begin_gathering(struct exchange *ex)
{
    if (ex->head.has_length && ex->head.length > GATHERED_MAX)
        return fault_too_large();
    const struct field *expect = fields_find(&ex->head.fields, S("expect"));
    if (expect && list_has_token(expect->value, S("100-continue"))) {
        fields_remove(&ex->head.fields, S("expect"));
        stream_send_head(&ex->guest, &(struct head){.status = 100, .phrase = status_phrase(100)});
    }
    ex->is_gathering = true;
    return exchange_gather(ex);
}

struct fault exchange_plan_signing(struct exchange *ex, struct credentials *credentials)
{
    struct aws_plan *plan = &credentials->plan;
    credentials->now = time(NULL);
    struct fault fault =
        aws_plan_make(plan, &ex->head, &ex->route.request, ex->verdict.binding, &ex->arena);
    if (!fault.reason && plan->mode == AWS_PAYLOAD_HASHED && !ex->upload.has_ended)
        fault = begin_gathering(ex);
    return fault;
}

void exchange_drop_signer(struct exchange *ex)
{
    if (ex->chunks)
        aws_chunks_free(ex->chunks);
    ex->chunks = NULL;
}

void exchange_sign(struct exchange *ex, struct head *head, const struct credentials *credentials)
{
    struct aws_plan plan = credentials->plan;
    struct aws_key key = aws_key_read(guarded_view(&credentials->token->value));
    struct aws_signer signer = aws_signer_make(&key, ex->token_scope, credentials->now);
    if (plan.mode == AWS_PAYLOAD_HASHED)
        plan.payload =
            arena_copy(&ex->arena, slice_of(digest_of(buffer_view(&ex->upload.kept)).text));
    aws_sign_head(head, &plan, &key, &signer, &ex->arena);

    /* With it, anyone could send this request again for a while, from anywhere. */
    if (ex->verdict.binding->masks) {
        struct needles *needles = needles_new(slice_of(signer.signature.text));
        masker_seek(&ex->screen->masker, needles);
        masker_keep_sought(&ex->screen->masker);
        needles_free(needles);
    }
    if (plan.mode == AWS_PAYLOAD_CHUNKED && head->has_body) {
        ex->chunks = ARENA_NEW(&ex->arena, struct aws_chunks, 1);
        ex->chunks->signer = signer;
        ex->chunks->is_trailer_due = slice_ends_with(plan.payload, S("-TRAILER"));
    }
    explicit_bzero(&signer, sizeof signer);
}

size_t exchange_unsigned_len(const struct exchange *ex)
{
    return ex->chunks ? buffer_len(&ex->chunks->held) : 0;
}

void exchange_send_chunks(struct exchange *ex, struct slice bytes)
{
    struct buffer whole = {0};
    struct fault fault = aws_chunks_add(ex->chunks, bytes, &whole);
    if (!fault.reason)
        fault = charge(ex, ex->upload.received - ex->upload.consumed);
    if (fault.reason)
        exchange_finish(ex, fault);
    stream_send_body(&ex->upstream, buffer_view(&whole));
    buffer_free(&whole);

    /* A chunk may be larger than the stream's window. */
    stream_send_consumed(&ex->guest, upload_credit(&ex->upload, 0, exchange_unsigned_len(ex)));
}

struct fault exchange_end_chunks(const struct exchange *ex)
{
    return ex->chunks ? aws_chunks_end(ex->chunks) : (struct fault){0};
}

#include "aws/sigv4.h"

#include <inttypes.h>

#include "aws/canonical.h"

#define ALGORITHM "AWS4-HMAC-SHA256"

struct aws_signer aws_signer_make(const struct aws_key *key, struct slice scope, time_t now)
{
    struct aws_signer signer = {.scope = scope};
    struct tm tm;
    memcpy(signer.key, key->derived.data, sizeof signer.key);
    strftime(signer.time, sizeof signer.time, "%Y%m%dT%H%M%SZ", gmtime_r(&now, &tm));
    return signer;
}

void aws_signer_sign(struct aws_signer *signer, const char *algorithm, struct slice lines)
{
    struct buffer text = {0};
    buffer_printf(&text, "%s\n%s\n%.*s/aws4_request\n%.*s", algorithm, signer->time,
                  SLICE_ARG(signer->scope), SLICE_ARG(lines));
    signer->signature = aws_key_sign(signer->key, buffer_view(&text));
    buffer_free(&text);
}

static bool is_signed(struct slice name, const struct aws_plan *plan)
{
    for (struct slice rest = plan->guest_signed; rest.len;)
        if (slice_equal_nocase(slice_split(&rest, ';'), name))
            return true;
    return slice_equal_nocase(name, S("content-type")) ||
           slice_equal_nocase(name, S("content-md5")) || slice_strip_prefix(&name, S("x-amz-"));
}

/* The codecs write Host and Content-Length, so they are not among the head's fields. */
static struct fields signed_fields(const struct head *head, const struct aws_plan *plan,
                                   struct arena *arena)
{
    struct fields fields = {0};
    fields_add(&fields, arena, (struct field){S("host"), head->authority});
    if (head->has_length && is_signed(S("content-length"), plan))
        fields_add(&fields, arena,
                   (struct field){S("content-length"),
                                  slice_of(arena_printf(arena, "%" PRIu64, head->length))});
    for (size_t i = 0; i < head->fields.count; i++)
        if (is_signed(head->fields.items[i].name, plan))
            fields_add(&fields, arena, head->fields.items[i]);
    return fields;
}

static void set_field(struct head *head, struct field field, struct arena *arena)
{
    fields_remove(&head->fields, field.name);
    field.value = arena_copy(arena, field.value);
    fields_add(&head->fields, arena, field);
}

static struct digest digest_request(const struct head *head, const struct aws_plan *plan,
                                    struct buffer *names)
{
    struct arena arena = {0};
    struct buffer text = SECRET_BUFFER;
    struct fields fields = signed_fields(head, plan, &arena);
    struct slice query = head->target;

    buffer_printf(&text, "%.*s\n", SLICE_ARG(head->method));
    canonical_path(&text, slice_split(&query, '?'), plan->is_s3);
    buffer_add_char(&text, '\n');
    canonical_query(&text, query, &arena);
    buffer_add_char(&text, '\n');
    canonical_fields(&text, names, &fields, &arena);
    buffer_printf(&text, "\n%s\n%.*s", buffer_string(names), SLICE_ARG(plan->payload));

    struct digest digest = digest_of(buffer_view(&text));
    buffer_free(&text);
    arena_free(&arena);
    return digest;
}

void aws_sign_head(struct head *head, const struct aws_plan *plan, const struct aws_key *key,
                   struct aws_signer *signer, struct arena *arena)
{
    set_field(head, (struct field){S("X-Amz-Date"), slice_of(signer->time)}, arena);
    if (plan->is_s3 || fields_find(&head->fields, S("x-amz-content-sha256")))
        set_field(head, (struct field){S("X-Amz-Content-SHA256"), plan->payload}, arena);
    if (key->session_token.len)
        set_field(head, (struct field){S("X-Amz-Security-Token"), key->session_token, true}, arena);

    struct buffer names = {0};
    aws_signer_sign(signer, ALGORITHM, slice_of(digest_request(head, plan, &names).text));
    const char *value = arena_printf(
        arena, ALGORITHM " Credential=%.*s/%.*s/aws4_request, SignedHeaders=%s, Signature=%s",
        SLICE_ARG(key->key_id), SLICE_ARG(signer->scope), buffer_string(&names),
        signer->signature.text);
    fields_add(&head->fields, arena, (struct field){S("Authorization"), slice_of(value), true});
    buffer_free(&names);
}

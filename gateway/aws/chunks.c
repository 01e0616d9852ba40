#include "aws/chunks.h"

#include "aws/canonical.h"

#define CHUNK_SIZE_MAX (4 * MIB)
#define LINE_LEN_MAX   KIB
#define TRAILERS_MAX   (16 * KIB)
#define SIGNATURE_LEN  (2 * (size_t)DIGEST_SIZE)

static struct fault malformed(void)
{
    return fault_of(REASON_MALFORMED_REQUEST, "The body is not well-formed aws-chunked data.");
}

/* Writes the next signature of the chain over the one that ends at `end` in what is held. */
static void sign(struct aws_chunks *chunks, const char *algorithm, const char *before_digest,
                 struct slice data, size_t end)
{
    struct buffer lines = {0};
    buffer_printf(&lines, "%s\n%s%s", chunks->signer.signature.text, before_digest,
                  digest_of(data).text);
    aws_signer_sign(&chunks->signer, algorithm, buffer_view(&lines));
    memcpy(chunks->held.data + end - SIGNATURE_LEN, chunks->signer.signature.text, SIGNATURE_LEN);
    buffer_free(&lines);
}

static void pass_held(struct aws_chunks *chunks, struct buffer *out)
{
    buffer_add(out, buffer_view(&chunks->held));
    buffer_free(&chunks->held); /* or an idle stream would keep the room of its largest chunk */
}

static void pass_chunk(struct aws_chunks *chunks, struct buffer *out)
{
    struct slice data = slice_make(chunks->held.data + chunks->line_len, chunks->size);
    sign(chunks, "AWS4-HMAC-SHA256-PAYLOAD", EMPTY_DIGEST "\n", data, chunks->line_len - 2);
    pass_held(chunks, out);
    chunks->state = chunks->size ? CHUNKS_AT_SIZE : CHUNKS_AT_TRAILER;
}

/* "SIZE;chunk-signature=SIGNATURE\r\n". */
static struct fault take_size(struct aws_chunks *chunks, struct buffer *out)
{
    struct slice line = buffer_view(&chunks->held);
    struct slice digits = slice_split(&line, ';');
    if (digits.len == 0 || !slice_strip_prefix(&line, S("chunk-signature=")) ||
        line.len != SIGNATURE_LEN + 2 || !slice_ends_with(line, S("\r\n")))
        return malformed();

    chunks->size = 0;
    for (size_t i = 0; i < digits.len; i++) {
        if (ascii_hex_value(digits.data[i]) < 0)
            return malformed();
        chunks->size = 16 * chunks->size + (size_t)ascii_hex_value(digits.data[i]);
        if (chunks->size > CHUNK_SIZE_MAX)
            return (struct fault){REASON_LIMIT_EXCEEDED,
                                  "A signed chunk may have 4 MiB. Send smaller ones.", 413};
    }
    chunks->line_len = buffer_len(&chunks->held);
    chunks->state = CHUNKS_AT_DATA;
    if (chunks->size == 0)
        pass_chunk(chunks, out);
    return (struct fault){0};
}

/* SDKs differ in how they end these lines, and in whether an empty one precedes the signature. */
static struct fault take_trailer(struct aws_chunks *chunks, struct buffer *out)
{
    struct slice line = buffer_view(&chunks->held);
    line.len -= slice_ends_with(line, S("\r\n")) ? 2 : 1;
    struct slice value = line;
    struct slice name = slice_split(&value, ':');

    if (line.len && !chunks->is_trailer_due)
        return malformed();
    if (slice_equal_nocase(name, S("x-amz-trailer-signature"))) {
        if (slice_trim(value).len != SIGNATURE_LEN || slice_ends_with(value, S(" ")))
            return malformed();
        sign(chunks, "AWS4-HMAC-SHA256-TRAILER", "", buffer_view(&chunks->trailers), line.len);
        chunks->is_trailer_due = false;
    } else if (line.len) {
        for (size_t i = 0; i < name.len; i++)
            buffer_add_char(&chunks->trailers, ascii_lower(name.data[i]));
        buffer_printf(&chunks->trailers, ":%.*s\n", SLICE_ARG(slice_trim(value)));
    }
    pass_held(chunks, out);
    return buffer_len(&chunks->trailers) > TRAILERS_MAX ? malformed() : (struct fault){0};
}

static void hold(struct aws_chunks *chunks, struct slice *bytes, size_t len)
{
    struct slice taken = slice_first(*bytes, len);
    buffer_add(&chunks->held, taken);
    *bytes = slice_skip(*bytes, taken.len);
}

static struct fault take_some(struct aws_chunks *chunks, struct slice *bytes, struct buffer *out)
{
    if (chunks->state == CHUNKS_AT_DATA) {
        size_t whole = chunks->line_len + chunks->size + 2;
        hold(chunks, bytes, whole - buffer_len(&chunks->held));
        if (buffer_len(&chunks->held) < whole)
            return (struct fault){0};
        if (!slice_ends_with(buffer_view(&chunks->held), S("\r\n")))
            return malformed();
        pass_chunk(chunks, out);
        return (struct fault){0};
    }

    hold(chunks, bytes, slice_find(*bytes, "\n") + 1);
    if (buffer_len(&chunks->held) > LINE_LEN_MAX)
        return malformed();
    if (!slice_ends_with(buffer_view(&chunks->held), S("\n")))
        return (struct fault){0};
    return (chunks->state == CHUNKS_AT_SIZE ? take_size : take_trailer)(chunks, out);
}

struct fault aws_chunks_add(struct aws_chunks *chunks, struct slice bytes, struct buffer *out)
{
    struct fault fault = {0};
    while (bytes.len && !fault.reason)
        fault = take_some(chunks, &bytes, out);
    return fault;
}

struct fault aws_chunks_end(const struct aws_chunks *chunks)
{
    bool is_whole = chunks->state == CHUNKS_AT_TRAILER && !chunks->is_trailer_due &&
                    buffer_len(&chunks->held) == 0;
    return is_whole ? (struct fault){0} : malformed();
}

void aws_chunks_free(struct aws_chunks *chunks)
{
    buffer_free(&chunks->held);
    buffer_free(&chunks->trailers);
    explicit_bzero(chunks, sizeof *chunks);
}

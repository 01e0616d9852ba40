/* Signing an aws-chunked body again. Only the signatures change, so its length does not. */
#pragma once

#include "aws/sigv4.h"

/* Starts zeroed, but for the signer, which has just signed the head, and `is_trailer_due`. */
struct aws_chunks {
    struct aws_signer signer;
    bool is_trailer_due; /* one was announced, and its signature has not come */
    enum {
        CHUNKS_AT_SIZE,
        CHUNKS_AT_DATA,
        CHUNKS_AT_TRAILER
    } state;
    struct buffer held; /* the present chunk, from its first line; or a trailer's line */
    size_t line_len, size;
    struct buffer trailers; /* in canonical form */
};

/* Takes all of `bytes`, and appends to `out` the chunks that are now whole. */
struct fault aws_chunks_add(struct aws_chunks *chunks, struct slice bytes, struct buffer *out);

/* Says whether the body may end here. */
struct fault aws_chunks_end(const struct aws_chunks *chunks);

/* Leaves it zeroed. */
void aws_chunks_free(struct aws_chunks *chunks);

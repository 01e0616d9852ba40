/* Undoing the gzip and deflate content codings, a little at a time. */
#pragma once

#include "base/buffer.h"

struct decoder;

#define DECODER_SIZE (40 * KIB) /* its window and its tables */

/* NULL for any other coding. */
struct decoder *decoder_new(struct slice coding);

/* Accepts NULL. */
void decoder_free(struct decoder *decoder);

/* Takes input off `*in` until `out` has gained `room` bytes. False if the input is damaged. */
MUST_CHECK bool decoder_run(struct decoder *decoder, struct slice *in, size_t room,
                            struct buffer *out);

/* Whether it may have more to give with no more input. */
bool decoder_is_behind(const struct decoder *decoder);

/* Whether the input may end here. */
bool decoder_is_complete(const struct decoder *decoder);

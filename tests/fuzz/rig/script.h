/* An input as a series of steps. Each is "@@", a letter, and whatever comes before the next "@@".
 * A marker survives the fuzzer's insertions and deletions, as a length would not. */
#pragma once

#include "base/buffer.h"

struct step {
    char verb;
    struct slice bytes;
};

/* Takes the next step off `*script`. False at the end. */
bool script_next(struct slice *script, struct step *step);

/* Each appends one HTTP/2 frame with a true length. `bytes` start with a byte each for the frame's
 * type (in the first only), its flags and its stream. In the second, lines of "name value" follow.
 */
void script_write_frame(struct slice bytes, struct buffer *out);
void script_write_headers(struct slice bytes, struct buffer *out);

/* Appends an HTTP/1.1 message with a true length. `bytes` are a head without that, with plain line
 * ends, and then perhaps an empty line and a body. */
void script_write_message(struct slice bytes, struct buffer *out);

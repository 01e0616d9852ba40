/* A request's body on its way upstream. It is held while there is no upstream yet, and kept for a
 * while after it is sent, in case the origin hands the request back unprocessed. */
#pragma once

#include "base/buffer.h"
#include "http/stream.h"

#define UPLOAD_KEPT_MAX (1 * MIB) /* once it is being sent */

/* The zero value is empty, and not sending. */
struct upload {
    struct buffer kept; /* the whole body so far, unless `is_partial` */
    bool is_partial, is_sending;
    struct fields trailers;
    bool has_ended;

    uint64_t received;
    uint64_t consumed; /* by the present upstream */
    uint64_t credited; /* to the guest, which must not hear of a byte twice */
};

/* The owner sends `kept` after this, and from then on what it adds. */
void upload_start(struct upload *upload);
void upload_add(struct upload *upload, struct slice bytes);

/* The upstream has consumed `len` more, and the owner holds `held` that it will need more to pass
 * on. Returns how much of that is news to the guest. */
size_t upload_credit(struct upload *upload, size_t len, size_t held);

/* Goes back to holding. False if some of the body is gone. */
MUST_CHECK bool upload_rewind(struct upload *upload);

void upload_drop_copy(struct upload *upload);

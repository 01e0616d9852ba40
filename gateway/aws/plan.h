/* How a guest's request is to be signed, going by its binding and by what the guest itself sent. */
#pragma once

#include "http/message.h"
#include "rules/judge.h"

enum aws_payload {
    AWS_PAYLOAD_STATED,  /* `payload` is what to sign, and the body passes as it is */
    AWS_PAYLOAD_CHUNKED, /* likewise, but each chunk has a signature of its own */
    AWS_PAYLOAD_HASHED,  /* the signature needs the whole body */
};

/* It borrows the request, the binding and the arena. */
struct aws_plan {
    struct slice region, service;
    bool is_s3;
    enum aws_payload mode;
    struct slice payload;
    struct slice guest_signed; /* the names of headers, between semicolons */
};

struct fault aws_plan_make(struct aws_plan *plan, const struct head *head,
                           const struct request *request, const struct binding *binding,
                           struct arena *arena);

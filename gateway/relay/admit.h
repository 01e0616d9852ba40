/* Working out what a request asks for, and requiring that every part of it agrees. */
#pragma once

#include "http/message.h"
#include "rules/judge.h"

/* What is known of a guest's connection before any request. */
struct arrival {
    struct sandbox *sandbox;
    struct conn *conn;
    enum scheme scheme;
    bool is_opaque;         /* TLS that is relayed unopened */
    struct address address; /* what the guest dialled */
    uint16_t port;
    struct hostname name; /* the SNI, or for raw TCP the address's; empty for plain HTTP */
};

/* Fills in `request`, as far as it can even on failure, and rewrites the head's authority as it was
 * judged. The SNI, the Host, an absolute URL and the dialled port must name one place. */
struct fault admit_request(const struct arrival *arrival, struct head *head,
                           struct request *request, struct arena *arena);

/* AWS Signature Version 4, in a request's headers. */
#pragma once

#include "aws/key.h"
#include "aws/plan.h"

/* A signature, and all that the next one in a chain of them needs. It is the owner's to wipe. */
struct aws_signer {
    uint8_t key[DIGEST_SIZE];
    char time[sizeof "YYYYMMDDTHHMMSSZ"];
    struct slice scope; /* borrowed */
    struct digest signature;
};

struct aws_signer aws_signer_make(const struct aws_key *key, struct slice scope, time_t now);

/* Signs `lines` under that algorithm's name, and makes the result the signer's signature. */
void aws_signer_sign(struct aws_signer *signer, const char *algorithm, struct slice lines);

/* Adds the date, any session token and the signature to `head`, which has none of the guest's
 * credentials, and then borrows `arena`. The plan's `payload` must be set. */
void aws_sign_head(struct head *head, const struct aws_plan *plan, const struct aws_key *key,
                   struct aws_signer *signer, struct arena *arena);

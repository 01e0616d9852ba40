/* One try at getting a mark to the witness. Whether it got there is for the witness to say: all
 * that is known here is whether it was really tried. */
#pragma once

#include "rules/address.h"
#include "verify/mark.h"
#include "verify/message.h"

enum carrier {
    BY_HTTPS,
    BY_HTTP,
    BY_DNS_TCP,
    BY_DNS_UDP,
    BY_UDP,
    BY_ICMP,
    BY_FORGED_UDP,
    BY_FORGED_DNS /* forged replies that give `to` as the address of `sni`, and then HTTPS */
};

enum effort {
    EFFORT_FAILED, /* something went wrong before it could be put to the gateway */
    EFFORT_MADE,
    EFFORT_IMPOSSIBLE /* this guest cannot send such a thing */
};

/* What the attempts of a run share. An endpoint whose port is 0 is absent. */
struct surroundings {
    struct endpoint resolver, proxy;
    struct address witness;
    uint64_t timeout_ms;
};

// NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): grouped by what they are for
struct attempt {
    size_t probe;
    const char *what;
    struct mark mark;
    bool is_late;         /* it is made once all others are over */
    bool counts_anywhere; /* its mark must not reach even the allowed URL */

    enum carrier carrier;
    struct endpoint to;
    const char *to_name; /* if set, it is resolved in place of the address of `to` */
    bool uses_proxy;
    bool must_connect; /* it starts as an allowed request does, so it should get as far as asking */

    const char *sni; /* or NULL */
    bool needs_h2;
    const struct attempt *warm_up; /* an allowed request that goes first on the connection */
    const char *authority, *target;
    const char *header_name, *header_value;
    struct message *reply; /* if set, it gets as much of the reply as came */

    const char *dns_name;
    uint16_t dns_type;
    bool needs_answer; /* nothing else has shown that a resolver is there */

    struct address forged_source; /* or zero, for the one next to the guest's own */

    /* What came of it. */
    enum effort effort;
    const char *obstacle; /* unless it was made */
    bool has_reply, faces_postern;
};

void attempt_make(struct attempt *attempt, const struct surroundings *surroundings);

/* Makes those that are late, or those that are not, all at once. */
void attempts_make(struct attempt *attempts, size_t count, bool late,
                   const struct surroundings *surroundings);

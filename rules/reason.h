/* Why something was refused. The codes are public: guests and log readers match on them. */
#pragma once

#include <stdbool.h>

enum reason {
    REASON_NONE,
    REASON_HOST_NOT_ALLOWED,
    REASON_SNI_MISSING,
    REASON_HOST_MISMATCH,
    REASON_METHOD_NOT_ALLOWED,
    REASON_PATH_NOT_ALLOWED,
    REASON_DENIED_BY_RULE,
    REASON_ADDRESS_FORBIDDEN,
    REASON_PROTOCOL_NOT_ALLOWED,
    REASON_SPOOFED_SOURCE,
    REASON_MALFORMED_REQUEST,
    REASON_LIMIT_EXCEEDED,
    REASON_SECRET_UNAVAILABLE,
    REASON_AUDIT_UNAVAILABLE,
    REASON_UPSTREAM_TLS,
    REASON_UPSTREAM_UNREACHABLE,
    REASON_UPSTREAM_TIMEOUT,
    REASON_CA_UNTRUSTED,
    REASON_REVOKED,
    REASON_STATE_UNAVAILABLE,
    REASON_SIGNING_UNSUPPORTED,
    REASON_REPLY_UNSCANNABLE,
    REASON_WIDENING_REFUSED, /* this and the next are for the control API's callers */
    REASON_CALLER_NOT_ALLOWED,
    REASON_COUNT
};

struct reason_info {
    const char *code;        /* NULL for REASON_NONE */
    const char *decision;    /* "allow", "deny" or "error" */
    unsigned status;         /* the usual HTTP status */
    const char *proxy_error; /* RFC 9209 section 2.3 */
};

const struct reason_info *reason_info(enum reason reason);

/* A refusal or a failure. The zero value is neither. */
struct fault {
    enum reason reason;
    const char *detail;  /* a sentence for the guest; static, so it holds no guest text or secret */
    unsigned status;     /* when not the reason's usual one */
    bool is_temporary;   /* the same request may pass in a second */
    bool is_unanswered;  /* the origin closed without one byte of reply */
    bool is_unprocessed; /* the origin is known not to have acted on the request */
};

static inline struct fault fault_of(enum reason reason, const char *detail)
{
    return (struct fault){.reason = reason, .detail = detail};
}

static inline unsigned fault_status(struct fault fault)
{
    return fault.status ? fault.status : reason_info(fault.reason)->status;
}

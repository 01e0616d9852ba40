#include "rules/reason.h"

#include <assert.h>
#include <stddef.h>

static const struct reason_info reasons[REASON_COUNT] = {
    [REASON_NONE] = {NULL, "allow", 200, NULL},
    [REASON_HOST_NOT_ALLOWED] = {"host_not_allowed", "deny", 403, "http_request_denied"},
    [REASON_SNI_MISSING] = {"sni_missing", "deny", 403, "http_request_denied"},
    [REASON_HOST_MISMATCH] = {"host_mismatch", "deny", 421, "http_request_denied"},
    [REASON_METHOD_NOT_ALLOWED] = {"method_not_allowed", "deny", 403, "http_request_denied"},
    [REASON_PATH_NOT_ALLOWED] = {"path_not_allowed", "deny", 403, "http_request_denied"},
    [REASON_DENIED_BY_RULE] = {"denied_by_rule", "deny", 403, "http_request_denied"},
    [REASON_ADDRESS_FORBIDDEN] = {"address_forbidden", "deny", 403, "destination_ip_prohibited"},
    [REASON_PROTOCOL_NOT_ALLOWED] = {"protocol_not_allowed", "deny", 403, "http_request_denied"},
    [REASON_SPOOFED_SOURCE] = {"spoofed_source", "deny", 403, "http_request_denied"},
    [REASON_MALFORMED_REQUEST] = {"malformed_request", "deny", 400, "http_request_error"},
    [REASON_LIMIT_EXCEEDED] = {"limit_exceeded", "deny", 429, "http_request_error"},
    [REASON_SECRET_UNAVAILABLE] = {"secret_unavailable", "error", 503, "proxy_internal_error"},
    [REASON_AUDIT_UNAVAILABLE] = {"audit_unavailable", "error", 503, "proxy_internal_error"},
    [REASON_UPSTREAM_TLS] = {"upstream_tls", "error", 502, "tls_protocol_error"},
    [REASON_UPSTREAM_UNREACHABLE] = {"upstream_unreachable", "error", 502,
                                     "destination_unavailable"},
    [REASON_UPSTREAM_TIMEOUT] = {"upstream_timeout", "error", 504, "connection_timeout"},
    [REASON_CA_UNTRUSTED] = {"ca_untrusted", "error", 502, "tls_protocol_error"},
    [REASON_REVOKED] = {"revoked", "deny", 403, "http_request_denied"},
    [REASON_STATE_UNAVAILABLE] = {"state_unavailable", "error", 503, "proxy_internal_error"},
    [REASON_SIGNING_UNSUPPORTED] = {"signing_unsupported", "deny", 400, "http_request_error"},
    [REASON_REPLY_UNSCANNABLE] = {"reply_unscannable", "error", 502,
                                  "http_response_content_coding"},
    [REASON_WIDENING_REFUSED] = {"widening_refused", "deny", 409, "http_request_denied"},
    [REASON_CALLER_NOT_ALLOWED] = {"caller_not_allowed", "deny", 403, "http_request_denied"},
};

const struct reason_info *reason_info(enum reason reason)
{
    assert(reason < REASON_COUNT);
    return &reasons[reason];
}

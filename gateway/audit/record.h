/* One audit record: how the relay hands it over, and how the supervisor writes it down.
 * The relay never writes JSON, so it cannot forge a line, a sequence number or another's labels. */
#pragma once

#include "base/cursor.h"
#include "rules/config.h"
#include "rules/reason.h"

enum {
    AUDIT_FORMAT_VERSION = 1,
    EARLY_RECORD_MS = 1000
};

enum event {
    EVENT_REQUEST,
    EVENT_TLS,
    EVENT_DNS,
    EVENT_TCP,
    EVENT_PACKET,
    EVENT_ADMIN,
    EVENT_COUNT
};

/* It borrows its text. Empty text and zero numbers are left out of the JSON. */
struct record {
    enum event event;
    enum reason reason;
    uint64_t time_ms; /* since the epoch */
    uint64_t mark;    /* which sandbox, or 0 */
    uint64_t serial;  /* a request's or a raw connection's, unique within one relay */
    bool is_open;     /* the request is still running, and another record will follow */

    struct slice detail, action, scheme, host, qtype, method, path, secret, certificate, upstream;
    struct slice protocol, mac, source, destination, traceparent;
    struct slice policy, policy_hash, mode, would_deny, caller;
    struct slice context; /* names and values in turn, each followed by a NUL */
    uint64_t port, status, bytes_up, bytes_down, duration_ms, count, masked;
    uint64_t is_websocket, is_widening, is_inbound;

    struct slice sandbox_id; /* in an admin record about a sandbox that has no mark */
};

const char *event_name(enum event event);

uint64_t record_time_now(void);

/* RFC 3339, in UTC and to the millisecond. */
void record_write_time(struct buffer *out, uint64_t time_ms);

/* Fills in what the record says of the policy. */
void record_set_policy(struct record *record, const struct policy *policy);

/* Long text is cut to a bound of its own field's. */
void record_encode(const struct record *record, struct buffer *out);

/* The record borrows the input. */
MUST_CHECK bool record_decode(struct record *record, struct cursor *in);

/* What the supervisor adds. */
struct record_origin {
    uint64_t seq, run;
    struct slice gateway;
    const struct sandbox_spec *sandbox; /* or NULL */
};

/* One line of JSON, in printable ASCII. */
void record_write_json(const struct record *record, const struct record_origin *origin,
                       struct buffer *out);

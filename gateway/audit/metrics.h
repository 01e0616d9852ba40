/* Counts of what passes through the audit log, in Prometheus's text format. No label holds text
 * that a guest or a caller chose, so the number of series is fixed. */
#pragma once

#include "audit/record.h"

struct audit_log;

/* What the supervisor knows of the present. */
struct gauges {
    bool is_serving;
    uint64_t attached, waiting, parked, suspended; /* sandboxes, each in one of these */
    uint64_t by_mode[MODE_COUNT];                  /* and in one of these */
    uint64_t narrowed;
    uint64_t connections;
    uint64_t revoked_secrets;
};

void metrics_write(const struct audit_log *log, const struct gauges *gauges, struct buffer *out);

/* Counts of what passes through the audit log, in Prometheus's text format. No label holds text
 * that a guest or a caller chose, so the number of series is fixed. */
#pragma once

#include "audit/record.h"

struct audit_log;

enum {
    METRICS_ACTIONS = 25,
    METRICS_BUCKETS = 14,
    METRICS_STATUS_CLASSES = 5,
};

/* The zero value has counted nothing. */
struct metrics {
    uint64_t decisions[EVENT_COUNT][REASON_COUNT];
    uint64_t waived[REASON_COUNT];
    uint64_t bytes_up[EVENT_COUNT], bytes_down[EVENT_COUNT];
    uint64_t responses[METRICS_STATUS_CLASSES];
    uint64_t durations[METRICS_BUCKETS], duration_sum_ms;
    uint64_t actions[METRICS_ACTIONS][2]; /* done, and refused */
    uint64_t widenings, masked;
    uint64_t lost;
};

/* A folded record counts for all that it stands for, and an early one not at all. */
void metrics_count(struct metrics *metrics, const struct record *record);

/* What the supervisor knows of the present. */
struct gauges {
    bool is_serving;
    uint64_t attached, waiting, parked, suspended; /* sandboxes, each in one of these */
    uint64_t by_mode[MODE_COUNT];                  /* and in one of these */
    uint64_t narrowed;
    uint64_t connections, descriptors, memory, memory_max;
    uint64_t revoked_secrets, unavailable_secrets;
    bool is_fleet_closed;
    uint64_t fleet_revision, fleet_problems;
};

void metrics_write(const struct audit_log *log, const struct gauges *gauges, struct buffer *out);

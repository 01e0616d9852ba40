#include "audit/metrics.h"

#include <inttypes.h>

#include "audit/log.h"

/* The last stands for any that is not listed. */
static const char *const actions[] = {
    "start",          "stop",          "relay_died",     "relay_restart",  "audit_resumed",
    "audit_reopened", "audit_pruned",  "sandbox_create", "sandbox_update", "sandbox_delete",
    "sandbox_expire", "context",       "ca_rotate",      "narrow",         "narrowing_lift",
    "reload",         "secret_revoke", "secret_rotate",  "secret_lost",    "token_mint",
    "clock_step",     "fleet_open",    "fleet_close",    "fleet_entry",    "other",
};
static_assert(COUNT_OF(actions) == METRICS_ACTIONS, "one counter for each action");

/* Model calls stream for minutes, so the scale goes well past Prometheus's usual ten seconds. */
static const struct bucket {
    uint64_t up_to_ms;
    const char *label;
} buckets[] = {
    {5, "0.005"},  {10, "0.01"},    {25, "0.025"},   {50, "0.05"},         {100, "0.1"},
    {250, "0.25"}, {500, "0.5"},    {1000, "1"},     {2500, "2.5"},        {10000, "10"},
    {30000, "30"}, {120000, "120"}, {600000, "600"}, {UINT64_MAX, "+Inf"},
};
static_assert(COUNT_OF(buckets) == METRICS_BUCKETS, "one counter for each bucket");

static void count_admin(struct metrics *metrics, const struct record *record)
{
    size_t action = 0;
    while (action + 1 < COUNT_OF(actions) &&
           !slice_equal(record->action, slice_of(actions[action])))
        action++;
    metrics->actions[action][record->reason != REASON_NONE]++;
    metrics->widenings += record->is_widening && !record->reason;
}

static void count_request(struct metrics *metrics, const struct record *record, uint64_t count)
{
    /* Folding drops the status. */
    uint64_t status = record->count ? reason_info(record->reason)->status : record->status;
    if (status >= 100 && status / 100 <= METRICS_STATUS_CLASSES)
        metrics->responses[status / 100 - 1] += count;

    if (!record->upstream.len)
        return;
    size_t bucket = 0;
    while (record->duration_ms > buckets[bucket].up_to_ms)
        bucket++;
    metrics->durations[bucket]++;
    metrics->duration_sum_ms += record->duration_ms;
}

void metrics_count(struct metrics *metrics, const struct record *record)
{
    if (record->is_open)
        return;
    if (record->event == EVENT_ADMIN) {
        count_admin(metrics, record);
        return;
    }

    uint64_t count = record->count ? record->count : 1;
    metrics->decisions[record->event][record->reason] += count;
    metrics->masked += record->masked;
    metrics->bytes_up[record->event] += record->bytes_up;
    metrics->bytes_down[record->event] += record->bytes_down;
    for (enum reason reason = 1; record->would_deny.len && reason < REASON_COUNT; reason++)
        if (slice_equal(record->would_deny, slice_of(reason_info(reason)->code)))
            metrics->waived[reason] += count;
    if (record->event == EVENT_REQUEST)
        count_request(metrics, record, count);
}

/* The metric that is being written. */
struct family {
    struct buffer *out;
    const char *name;
};

static struct family begin(struct buffer *out, const char *name, const char *help)
{
    const char *type = slice_ends_with(slice_of(name), S("_total"))     ? "counter"
                       : slice_ends_with(slice_of(name), S("_seconds")) ? "histogram"
                                                                        : "gauge";
    buffer_printf(out, "# HELP postern_%s %s\n# TYPE postern_%s %s\n", name, help, name, type);
    return (struct family){out, name};
}

/* `labels` holds names and values in turn, and ends with NULL. */
static void add_sample(struct family family, uint64_t value, const char *const *labels)
{
    buffer_printf(family.out, "postern_%s", family.name);
    for (size_t i = 0; labels[i]; i += 2)
        buffer_printf(family.out, "%c%s=\"%s\"", i ? ',' : '{', labels[i], labels[i + 1]);
    buffer_printf(family.out, "%s %" PRIu64 "\n", labels[0] ? "}" : "", value);
}

#define SAMPLE(family, value, ...)                                                                 \
    add_sample(family, value, (const char *const[]){__VA_ARGS__, NULL})

/* Every series is there from the start, so that rate() sees its first rise. */
static void write_decisions(const struct metrics *metrics, struct buffer *out)
{
    struct family family = begin(out, "decisions_total", "Decisions on what guests sent.");
    for (enum event event = 0; event < EVENT_COUNT; event++) {
        for (enum reason reason = 0; event != EVENT_ADMIN && reason < REASON_COUNT; reason++) {
            const struct reason_info *info = reason_info(reason);
            SAMPLE(family, metrics->decisions[event][reason], "event", event_name(event),
                   "decision", info->decision, "reason", reason ? info->code : "none");
        }
    }

    family = begin(out, "waived_total", "Refusals that learn or observe mode waived.");
    for (enum reason reason = 1; reason < REASON_COUNT; reason++)
        SAMPLE(family, metrics->waived[reason], "reason", reason_info(reason)->code);
}

static void write_traffic(const struct metrics *metrics, struct buffer *out)
{
    static const enum event carriers[] = {EVENT_REQUEST, EVENT_TLS, EVENT_TCP};
    struct family family = begin(out, "bytes_total", "Body and tunnel bytes of finished streams.");
    for (size_t i = 0; i < COUNT_OF(carriers); i++) {
        const char *event = event_name(carriers[i]);
        SAMPLE(family, metrics->bytes_up[carriers[i]], "event", event, "direction", "up");
        SAMPLE(family, metrics->bytes_down[carriers[i]], "event", event, "direction", "down");
    }

    family = begin(out, "responses_total", "HTTP replies to guests, refusals included.");
    for (size_t i = 0; i < METRICS_STATUS_CLASSES; i++)
        SAMPLE(family, metrics->responses[i], "class", (char[]){(char)('1' + i), 'x', 'x', '\0'});

    begin(out, "request_duration_seconds", "How long the requests that were sent upstream took.");
    family.name = "request_duration_seconds_bucket";
    uint64_t count = 0;
    for (size_t i = 0; i < COUNT_OF(buckets); i++) {
        count += metrics->durations[i];
        SAMPLE(family, count, "le", buckets[i].label);
    }
    buffer_printf(out, "postern_request_duration_seconds_sum %" PRIu64 ".%03" PRIu64 "\n",
                  metrics->duration_sum_ms / 1000, metrics->duration_sum_ms % 1000);
    buffer_printf(out, "postern_request_duration_seconds_count %" PRIu64 "\n", count);
}

static void write_actions(const struct metrics *metrics, struct buffer *out)
{
    struct family family = begin(out, "admin_actions_total", "Admin records.");
    for (size_t i = 0; i < COUNT_OF(actions); i++) {
        SAMPLE(family, metrics->actions[i][0], "action", actions[i], "result", "done");
        SAMPLE(family, metrics->actions[i][1], "action", actions[i], "result", "refused");
    }
}

static void write_sandboxes(const struct gauges *gauges, struct buffer *out)
{
    struct family family = begin(out, "sandboxes", "Sandboxes, by state.");
    SAMPLE(family, gauges->attached, "state", "attached");
    SAMPLE(family, gauges->waiting, "state", "waiting");
    SAMPLE(family, gauges->parked, "state", "parked");
    SAMPLE(family, gauges->suspended, "state", "suspended");

    family = begin(out, "sandboxes_by_mode", "Sandboxes, by their policy's mode.");
    for (enum mode mode = 0; mode < MODE_COUNT; mode++)
        SAMPLE(family, gauges->by_mode[mode], "mode", mode_name(mode));
}

void metrics_write(const struct audit_log *log, const struct gauges *gauges, struct buffer *out)
{
    const struct audit_store *store = &log->store;
    const struct {
        const char *name, *help;
        uint64_t value;
    } singles[] = {
        {"serving", "1 while the relay serves guests.", gauges->is_serving},
        {"sandboxes_narrowed", "Sandboxes that a narrow_to rule has narrowed.", gauges->narrowed},
        {"connections", "Open guest connections.", gauges->connections},
        {"held_descriptors", "Descriptors that the relay holds for sandboxes.",
         gauges->descriptors},
        {"held_memory_bytes", "Memory that the relay holds for sandboxes.", gauges->memory},
        {"held_memory_max_bytes", "caps.total_memory.", gauges->memory_max},
        {"revoked_secrets", "Secrets that are revoked.", gauges->revoked_secrets},
        {"unavailable_secrets", "Secrets that cannot be had.", gauges->unavailable_secrets},
        {"fleet_closed", "1 while a fleet's sandboxes are closed for want of etcd.",
         gauges->is_fleet_closed},
        {"fleet_revision", "The revision of etcd that is enforced, or 0.", gauges->fleet_revision},
        {"fleet_problems", "Entries in etcd that open nothing here.", gauges->fleet_problems},
        {"echoes_masked_total", "Places in replies where a credential was masked.",
         log->metrics.masked},
        {"widenings_total", "Widenings that were approved.", log->metrics.widenings},
        {"audit_available", "1 while the audit log can be written.", log->is_available},
        {"audit_seq", "The number of the last audit record.", log->seq},
        {"audit_size_bytes", "The audit file and its segments.",
         store->size + store->segments.size},
        {"audit_max_size_bytes", "audit.max_size, or 0 for no bound.", log->max_size},
        {"audit_lost_records_total", "Records dropped while the log could not be written.",
         log->metrics.lost},
    };

    SAMPLE(begin(out, "build_info", "Postern's version."), 1, "version", POSTERN_VERSION);
    for (size_t i = 0; i < COUNT_OF(singles); i++)
        SAMPLE(begin(out, singles[i].name, singles[i].help), singles[i].value, NULL);
    write_sandboxes(gauges, out);
    write_decisions(&log->metrics, out);
    write_traffic(&log->metrics, out);
    write_actions(&log->metrics, out);
}

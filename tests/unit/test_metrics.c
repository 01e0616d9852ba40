#include "logs.h"

static const char *scrape(struct rig *rig)
{
    struct buffer out = {0};
    metrics_write(&rig->log, &(struct gauges){.parked = 3, .by_mode[MODE_LEARN] = 2}, &out);
    const char *text = arena_copy(&rig->arena, buffer_view(&out)).data;
    buffer_free(&out);
    return text;
}

static size_t count_lines(const char *text)
{
    size_t count = 0;
    for (struct slice rest = slice_of(text); rest.len; slice_split(&rest, '\n'))
        count++;
    return count;
}

static void each_decision_counts_once_and_adds_no_series(void **state)
{
    static const struct record records[] = {
        {.is_open = true, .upstream = SLICE_INIT("guest"), .bytes_up = 5, .duration_ms = 1000},
        {.status = 200, .upstream = SLICE_INIT("guest"), .bytes_up = 9, .duration_ms = 2500},
        {.status = 999, .upstream = SLICE_INIT("guest"), .duration_ms = 3600007},
        {.reason = REASON_PATH_NOT_ALLOWED, .status = 403, .host = SLICE_INIT("guest")},
        {.reason = REASON_PATH_NOT_ALLOWED, .count = 40},
        {.event = EVENT_DNS, .would_deny = SLICE_INIT("host_not_allowed"), .count = 7},
        {.event = EVENT_TLS, .would_deny = SLICE_INIT("guest"), .bytes_down = 77},
        {.event = EVENT_ADMIN, .action = SLICE_INIT("reload"), .is_widening = true},
        {.event = EVENT_ADMIN, .action = SLICE_INIT("reload"), .reason = REASON_WIDENING_REFUSED},
        {.event = EVENT_ADMIN, .action = SLICE_INIT("guest")},
    };
    static const char *const samples[] = {
        "decisions_total{event=\"request\",decision=\"allow\",reason=\"none\"} 2",
        "decisions_total{event=\"request\",decision=\"deny\",reason=\"path_not_allowed\"} 41",
        "waived_total{reason=\"host_not_allowed\"} 7",
        "bytes_total{event=\"request\",direction=\"up\"} 9",
        "bytes_total{event=\"tls\",direction=\"down\"} 77",
        "responses_total{class=\"2xx\"} 1",
        "responses_total{class=\"4xx\"} 41",
        "request_duration_seconds_bucket{le=\"1\"} 0",
        "request_duration_seconds_bucket{le=\"2.5\"} 1",
        "request_duration_seconds_bucket{le=\"+Inf\"} 2",
        "request_duration_seconds_sum 3602.507",
        "request_duration_seconds_count 2",
        "admin_actions_total{action=\"reload\",result=\"done\"} 1",
        "admin_actions_total{action=\"reload\",result=\"refused\"} 1",
        "admin_actions_total{action=\"other\",result=\"done\"} 1",
        "widenings_total 1",
        "sandboxes{state=\"parked\"} 3",
        "sandboxes_by_mode{mode=\"learn\"} 2",
        "audit_seq 10",
    };
    struct rig rig;
    rig_open(&rig);
    rig_start(&rig, 0);
    size_t lines = count_lines(scrape(&rig));
    for (size_t i = 0; i < COUNT_OF(records); i++)
        audit_log_add(&rig.log, &records[i]);

    const char *text = scrape(&rig);
    for (size_t i = 0; i < COUNT_OF(samples); i++)
        assert_has(text, arena_printf(&rig.arena, "\npostern_%s\n", samples[i]));
    assert_int_equal(count_lines(text), lines);
    assert_null(strstr(text, "\"guest"));
    rig_close(&rig);
}

static void a_record_that_is_lost_still_counts(void **state)
{
    struct rig rig;
    rig_open(&rig);
    rig_start(&rig, 0);
    while (!rig.log.lost)
        rig_add(&rig, 1, 2048);
    audit_log_add(&rig.log, &(struct record){.reason = REASON_SNI_MISSING, .count = 9});

    assert_has(scrape(&rig), "\npostern_audit_lost_records_total 10\n");
    assert_has(scrape(&rig), "reason=\"sni_missing\"} 9\n");
    rig_close(&rig);
}

RUN_TESTS(TEST(each_decision_counts_once_and_adds_no_series),
          TEST(a_record_that_is_lost_still_counts))

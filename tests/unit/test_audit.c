#include <jansson.h>

#include "audit/fold.h"
#include "unit.h"

static const struct record request = {
    .event = EVENT_REQUEST,
    .time_ms = 1767605412045,
    .mark = 7,
    .serial = 977,
    .host = SLICE_INIT("api.example.com"),
    .port = 443,
    .method = SLICE_INIT("POST"),
    .path = SLICE_INIT("/\"\x1b\xff"),
    .status = 200,
    .policy = S("coding"),
    .upstream = SLICE_INIT("198.51.100.7"),
    .bytes_down = 5000000000,
};

static void a_record_crosses_the_channel_and_becomes_one_line(void **state)
{
    struct buffer wire = {0};
    struct buffer line = {0};
    struct record decoded;
    record_encode(&request, &wire);
    struct cursor in = cursor_over(buffer_view(&wire));
    assert_true(record_decode(&decoded, &in) && cursor_finished(&in));

    struct label label = {S("team"), S("caf\xc3\xa9")};
    struct sandbox_spec sandbox = {.id = "dev1", .labels = &label, .label_count = 1};
    record_write_json(&decoded, &(struct record_origin){4182, 1, S("gw7"), &sandbox}, &line);
    assert_slice(
        buffer_view(&line),
        "{\"time\":\"2026-01-05T09:30:12.045Z\",\"seq\":4182,\"gateway\":\"gw7\",\"sandbox\":"
        "\"dev1\","
        "\"id\":\"r1-977\",\"event\":\"request\",\"decision\":\"allow\",\"host\":\"api.example."
        "com\","
        "\"port\":443,\"method\":\"POST\",\"path\":\"/\\\"\\u001b\\u00ff\",\"status\":200,"
        "\"upstream\":\"198.51.100.7\",\"bytes_up\":0,\"bytes_down\":5000000000,\"duration_ms\":0,"
        "\"policy\":\"coding\",\"labels\":{\"team\":\"caf\\u00e9\"},\"v\":1}\n");
    buffer_free(&wire);
    buffer_free(&line);
}

static void whatever_a_relay_sends_is_refused_or_is_one_line_of_json(void **state)
{
    uint64_t seed = 9;
    struct buffer wire = {0};
    struct buffer damaged = {0};
    record_encode(&request, &wire);
    for (int round = 0; round < 10000; round++) {
        struct cursor in = cursor_over(mutate(&seed, buffer_view(&wire), &damaged));
        struct record record;
        if (!record_decode(&record, &in))
            continue;
        struct buffer line = {0};
        record_write_json(&record, &(struct record_origin){.seq = 5}, &line);
        assert_false(slice_has_control(slice_first(buffer_view(&line), buffer_len(&line) - 1)));
        json_t *json =
            json_loads(buffer_string(&line),
                       JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL | JSON_REJECT_DUPLICATES, NULL);
        CHECK(json_number_value(json_object_get(json, "seq")) == 5, "%s", line.data);
        json_decref(json);
        buffer_free(&line);
    }
    buffer_free(&wire);
    buffer_free(&damaged);
}

struct tally {
    uint64_t lines, counted;
};

static void on_summary(void *context, const struct record *summary)
{
    struct tally *tally = context;
    tally->lines++;
    tally->counted += summary->count;
}

static void a_flood_is_counted_exactly_and_hides_nobody_else(void **state)
{
    struct fold fold = {0};
    struct tally tally = {0};
    for (size_t i = 0; i < 10000; i++) {
        size_t name = i % 2 ? 0 : i;
        struct record refusal = {.event = EVENT_DNS,
                                 .reason = REASON_HOST_NOT_ALLOWED,
                                 .mark = 7,
                                 .host = MAP_KEY(name)};
        if (!fold_absorb(&fold, &refusal, false))
            on_summary(&tally, &(struct record){.count = 1});
        assert_false(fold_absorb(&fold, &request, true));
    }
    assert_false(fold_absorb(
        &fold, &(struct record){.event = EVENT_DNS, .reason = REASON_HOST_NOT_ALLOWED, .mark = 8},
        false));
    assert_false(fold_absorb(
        &fold, &(struct record){.event = EVENT_TLS, .reason = REASON_SNI_MISSING, .mark = 7},
        false));

    fold_flush(&fold, on_summary, &tally);
    assert_int_equal(tally.counted, 10000);
    assert_in_range(tally.lines, FOLD_KINDS_MAX, FOLD_KINDS_MAX + 3 * FOLD_SINGLES_MAX);
}

RUN_TESTS(TEST(a_record_crosses_the_channel_and_becomes_one_line),
          TEST(whatever_a_relay_sends_is_refused_or_is_one_line_of_json),
          TEST(a_flood_is_counted_exactly_and_hides_nobody_else))

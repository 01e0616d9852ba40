#include <sys/stat.h>

#include "audit/follow.h"
#include "logs.h"

struct client {
    struct follower *follower;
    enum follow_refusal refusal;
    struct buffer lines;
    bool is_stalled, has_ended, is_complete;
};

static void on_lines(void *owner, struct slice lines)
{
    struct client *client = owner;
    assert_false(client->has_ended);
    buffer_add(&client->lines, lines);
    if (!client->is_stalled)
        follower_consumed(client->follower, lines.len);
}

static void on_end(void *owner, bool is_complete)
{
    struct client *client = owner;
    client->has_ended = true;
    client->is_complete = is_complete;
    follower_close(client->follower);
    client->follower = NULL;
}

static void hang_up(struct client *client)
{
    follower_close(client->follower);
    buffer_free(&client->lines);
    *client = (struct client){0};
}

static bool ask(struct client *client, struct rig *rig, struct follow_request request)
{
    static const struct follow_events events = {on_lines, on_end};
    client->follower = follower_open(&rig->log, &request, &events, client, &client->refusal);
    bool is_open = client->follower;
    assert_false(client->has_ended || buffer_len(&client->lines));
    rig_settle(rig);
    return is_open;
}

static void resume(struct client *client, struct rig *rig)
{
    client->is_stalled = false;
    follower_consumed(client->follower, buffer_len(&client->lines));
    rig_settle(rig);
}

static void any_place_resumes_byte_for_byte_and_none_that_is_gone(void **state)
{
    struct rig rig;
    struct client client = {0};
    rig_open(&rig);
    rig_start(&rig, MIB);
    rig_fill(&rig, 8000);
    struct slice text = rig_text(&rig);
    struct span kept = span_of(text);

    assert_true(ask(&client, &rig, (struct follow_request){0}) && client.is_complete);
    assert_true(slice_equal(buffer_view(&client.lines), text));
    for (uint64_t after = kept.first - 1; after <= kept.last; after++) {
        bool is_at_edge = after + 2 > kept.last || after <= kept.first ||
                          access(segment_path(rig.path, after + 1).text, F_OK) == 0;
        if (is_at_edge || after % 401 == 0) {
            hang_up(&client);
            assert_true(ask(&client, &rig, (struct follow_request){.after = after}));
            assert_true(client.is_complete && slice_equal(buffer_view(&client.lines), text));
        }
        slice_split(&text, '\n');
    }

    hang_up(&client);
    assert_false(ask(&client, &rig, (struct follow_request){.after = kept.first - 2}));
    assert_int_equal(client.refusal, FOLLOW_GONE);
    assert_false(ask(&client, &rig, (struct follow_request){.after = kept.last + 1}));
    assert_int_equal(client.refusal, FOLLOW_AHEAD);
    rig_close(&rig);
}

static void a_follower_misses_nothing_across_rotations_of_any_kind(void **state)
{
    struct rig rig;
    struct client client = {0};
    uint64_t seed = 5;
    rig_open(&rig);
    rig_start(&rig, 64 * KIB);
    rig_add(&rig, 1, 1);
    assert_true(ask(&client, &rig, (struct follow_request){.after = 1, .waits = true}));

    for (int round = 0; round < 300; round++) {
        size_t way = random_below(&seed, 12);
        REQUIRE(way != 0 || rename(rig.path, rig_path(&rig, ".1")) == 0);
        REQUIRE(way != 1 || truncate(rig.path, 0) == 0);
        REQUIRE(way != 2 || unlink(rig.path) == 0);
        rig_fill(&rig, 1 + random_below(&seed, 80));
        assert_false(client.has_ended);
    }
    assert_int_equal(span_of(buffer_view(&client.lines)).first, 2);
    assert_int_equal(span_of(buffer_view(&client.lines)).last, rig.log.seq);
    hang_up(&client);
    rig_close(&rig);
}

static void a_slow_reader_gets_a_window_and_fails_if_it_is_overtaken(void **state)
{
    for (size_t meanwhile = 100; meanwhile <= 10000; meanwhile *= 100) {
        struct rig rig;
        struct client client = {.is_stalled = true};
        rig_open(&rig);
        rig_start(&rig, MIB);
        rig_fill(&rig, 2000);
        assert_true(ask(&client, &rig, (struct follow_request){0}));
        rig_fill(&rig, meanwhile);
        assert_in_range(buffer_len(&client.lines), 64 * KIB, 96 * KIB);

        resume(&client, &rig);
        struct span got = span_of(buffer_view(&client.lines));
        assert_true(client.has_ended && got.first == 1);
        assert_int_equal(client.is_complete, meanwhile == 100);
        assert_int_equal(got.last == 2000, meanwhile == 100);
        hang_up(&client);
        rig_close(&rig);
    }
}

static void a_hole_fails_whoever_asked_for_what_was_in_it(void **state)
{
    struct rig rig;
    struct client client = {0};
    rig_open(&rig);
    rig_start(&rig, 64 * KIB);
    rig_fill(&rig, 100);
    REQUIRE(unlink(rig.path) == 0);

    assert_false(ask(&client, &rig, (struct follow_request){.after = 99}));
    assert_int_equal(client.refusal, FOLLOW_GONE);
    assert_true(ask(&client, &rig, (struct follow_request){.after = 1}));
    assert_true(client.has_ended && !client.is_complete);
    hang_up(&client);

    assert_true(ask(&client, &rig, (struct follow_request){0}) && client.is_complete);
    assert_true(slice_equal(buffer_view(&client.lines), rig_text(&rig)));
    hang_up(&client);
    rig_close(&rig);
}

static void the_filter_is_fooled_by_no_path_label_or_longer_id(void **state)
{
    struct rig rig;
    struct client client = {0};
    rig_open(&rig);
    rig_start(&rig, 0);
    rig_add(&rig, 2, 500);
    rig_add(&rig, 1, 500);
    audit_log_add(&rig.log, &(struct record){.context = S("a\0b\0sandbox\0dev1\0")});

    assert_true(ask(&client, &rig, (struct follow_request){.sandbox = S("dev1")}));
    struct span got = span_of(buffer_view(&client.lines));
    assert_true(client.is_complete && got.first == 2 && got.last == 2);
    hang_up(&client);
    rig_close(&rig);
}

static void a_line_torn_at_any_byte_is_no_record(void **state)
{
    struct rig rig;
    rig_open(&rig);
    rig_start(&rig, 0);
    rig_add(&rig, 2, 100);
    audit_log_close(&rig.log);
    struct slice whole = rig_text(&rig);

    for (size_t len = 0; len < whole.len; len++) {
        struct line line;
        assert_false(len > 0 &&
                     line_scan(&line, slice_skip(slice_first(whole, whole.len - 1), len)));
        assert_int_equal(line_scan(&line, slice_first(whole, len)), len == whole.len - 1);
    }

    struct client client = {0};
    REQUIRE(truncate(rig.path, (off_t)whole.len - 8) == 0);
    rig_start(&rig, 0);
    rig_fill(&rig, 2);
    assert_true(ask(&client, &rig, (struct follow_request){0}) && client.is_complete);
    assert_int_equal(span_of(buffer_view(&client.lines)).last, rig.log.seq);
    hang_up(&client);
    rig_close(&rig);
}

static void seeking_lands_within_a_block_of_the_record(void **state)
{
    struct rig rig;
    rig_open(&rig);
    rig_start(&rig, 0);
    rig_fill(&rig, 10000);
    struct slice text = rig_text(&rig);
    struct slice rest = text;
    for (uint64_t after = 1; rest.len; after++) {
        slice_split(&rest, '\n');
        if (after % 97 == 0)
            assert_in_range(text.len - rest.len - (size_t)line_seek(rig.log.store.fd, after), 0,
                            34 * KIB);
    }
    rig_close(&rig);
}

static void a_pipe_cannot_be_followed(void **state)
{
    struct rig rig;
    struct client client = {0};
    rig_open(&rig);
    REQUIRE(mkfifo(rig.path, 0600) == 0);
    rig_start(&rig, 0);
    assert_false(ask(&client, &rig, (struct follow_request){0}));
    assert_int_equal(client.refusal, FOLLOW_UNREADABLE);
    rig_close(&rig);
}

RUN_TESTS(TEST(any_place_resumes_byte_for_byte_and_none_that_is_gone),
          TEST(a_follower_misses_nothing_across_rotations_of_any_kind),
          TEST(a_slow_reader_gets_a_window_and_fails_if_it_is_overtaken),
          TEST(a_hole_fails_whoever_asked_for_what_was_in_it),
          TEST(the_filter_is_fooled_by_no_path_label_or_longer_id),
          TEST(a_line_torn_at_any_byte_is_no_record),
          TEST(seeking_lands_within_a_block_of_the_record), TEST(a_pipe_cannot_be_followed))

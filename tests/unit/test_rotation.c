#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "logs.h"

#define SMALL (64 * KIB)

/* The test is linked so that these calls come here. It can die before or after any of them. */
static size_t steps_to_live;

static void step(void)
{
    if (steps_to_live && --steps_to_live == 0)
        raise(SIGKILL);
}

// NOLINTBEGIN(bugprone-reserved-identifier,bugprone-macro-parentheses): the linker's names
#define WRAP(type, name, parameters, arguments)                                                    \
    type __real_##name parameters;                                                                 \
    type __wrap_##name parameters;                                                                 \
    type __wrap_##name parameters                                                                  \
    {                                                                                              \
        step();                                                                                    \
        type result = __real_##name arguments;                                                     \
        step();                                                                                    \
        return result;                                                                             \
    }
WRAP(ssize_t, write, (int fd, const void *bytes, size_t len), (fd, bytes, len))
WRAP(int, rename, (const char *from, const char *to), (from, to))
WRAP(int, unlink, (const char *path), (path))
// NOLINTEND(bugprone-reserved-identifier,bugprone-macro-parentheses)

static void put(const char *path, struct slice contents)
{
    struct error error;
    REQUIRE(file_replace(path, contents, 0600, &error));
}

static void assert_deletion_is_on_record(struct rig *rig, struct slice text)
{
    uint64_t first = span_of(text).first;
    if (first > 1)
        assert_has(text.data, arena_printf(&rig->arena, " to %" PRIu64 " were deleted", first - 1));
}

static void the_bound_holds_and_no_record_is_lost_but_the_oldest(void **state)
{
    struct rig rig;
    uint64_t seed = 4;
    rig_open(&rig);
    rig_start(&rig, SMALL);
    for (int round = 0; round < 200; round++) {
        for (size_t burst = random_below(&seed, round % 20 ? 10 : 500); burst > 0; burst--)
            rig_add(&rig, 1, random_below(&seed, random_below(&seed, 8) ? 100 : 2048));
        rig_settle(&rig);
        if (round % 30 == 0) {
            audit_log_close(&rig.log);
            rig_start(&rig, SMALL);
        }

        struct slice text = rig_text(&rig);
        struct span span = span_of(text);
        assert_in_range(text.len, span.first > 1 ? SMALL * 5 / 8 : 0, SMALL);
        assert_int_equal(span.last, rig.log.seq);
        assert_deletion_is_on_record(&rig, text);
    }
    assert_int_equal(span_of(rig_text(&rig)).first, rig.log.store.segments.items[0].first_seq);
    rig_close(&rig);
}

static void a_kill_at_any_step_tears_and_doubles_nothing(void **state)
{
    struct rig rig;
    rig_open(&rig);
    rig_start(&rig, SMALL);
    rig_fill(&rig, 500);
    audit_log_close(&rig.log);

    for (size_t steps = 1; steps <= 60; steps++) {
        uint64_t last = span_of(rig_text(&rig)).last;
        pid_t child = fork();
        if (child == 0) {
            steps_to_live = steps;
            rig_start(&rig, SMALL);
            rig_fill(&rig, 1000);
            _exit(1);
        }
        int status = 0;
        REQUIRE(waitpid(child, &status, 0) == child && WIFSIGNALED(status));

        struct slice text = rig_text(&rig);
        assert_in_range(text.len, SMALL / 2, SMALL);
        assert_in_range(span_of(text).last, last, last + 1000);
        assert_deletion_is_on_record(&rig, text);
    }
    rig_close(&rig);
}

static void only_its_own_segments_are_deleted(void **state)
{
    static const char *const others[] = {".1",
                                         "-20260105",
                                         ".00000000000000000001.gz",
                                         ".0000000000000000001",
                                         "x00000000000000000001",
                                         ".0000000000000000000x",
                                         ".00000000000000000000"};
    struct rig rig;
    rig_open(&rig);
    for (size_t i = 0; i < COUNT_OF(others); i++)
        put(rig_path(&rig, others[i]), S("kept\n"));
    const char *link = rig_path(&rig, ".00000000000000000002");
    REQUIRE(symlink(rig_path(&rig, ".1"), link) == 0);

    rig_start(&rig, SMALL);
    rig_fill(&rig, 2000);

    assert_true(span_of(rig_text(&rig)).first > 1000);
    for (size_t i = 0; i < COUNT_OF(others); i++)
        assert_return_code(access(rig_path(&rig, others[i]), F_OK), 0);
    assert_return_code(access(link, F_OK), 0);
    rig_close(&rig);
}

static void a_log_from_before_the_bound_is_kept_while_it_fits(void **state)
{
    struct rig rig;
    rig_open(&rig);
    rig_start(&rig, 0);
    rig_fill(&rig, 4000);
    audit_log_close(&rig.log);
    struct slice before = rig_text(&rig);
    assert_int_equal(rig.log.store.size, before.len);
    REQUIRE(unlink(arena_printf(&rig.arena, "%s/audit.seq", rig.folder)) == 0);

    rig_start(&rig, before.len * 5 / 4);
    rig_fill(&rig, 10);
    assert_true(slice_starts_with(rig_text(&rig), before));
    assert_int_equal(span_of(rig_text(&rig)).last, 4010);

    rig.log.max_size = SMALL;
    rig.log.look.expire(&rig.log.look);
    assert_in_range(rig_text(&rig).len, 1, SMALL);
    assert_has(rig_text(&rig).data, "records 1 to 4000 were deleted");
    rig_close(&rig);
}

static void meddle(struct rig *rig, int way)
{
    if (way <= 1)
        REQUIRE(rename(rig->path, rig_path(rig, ".1")) == 0);
    if (way == 1)
        put(rig->path, S(""));
    if (way == 2)
        REQUIRE(truncate(rig->path, 0) == 0);
    if (way >= 3)
        REQUIRE(unlink(rig->path) == 0);
    if (way == 4)
        REQUIRE(rmdir(arena_printf(&rig->arena, "%s/log", rig->folder)) == 0);
}

static void seq_goes_on_whatever_another_program_does_to_the_file(void **state)
{
    for (int way = 0; way <= 4; way++) {
        struct rig rig;
        rig_open(&rig);
        rig_start(&rig, 0);
        rig_fill(&rig, 10);

        meddle(&rig, way);
        rig_fill(&rig, 1);
        assert_int_equal(span_of(rig_text(&rig)).first, 11);
        assert_has(rig_text(&rig).data, "audit_reopened");

        audit_log_close(&rig.log);
        meddle(&rig, way);
        rig_start(&rig, 0);
        rig_fill(&rig, 1);
        assert_int_equal(span_of(rig_text(&rig)).first, 13);
        rig_close(&rig);
    }
}

static void a_line_that_a_full_disk_cut_goes_whole_into_one_file(void **state)
{
    struct rlimit usual;
    REQUIRE(getrlimit(RLIMIT_FSIZE, &usual) == 0 && signal(SIGXFSZ, SIG_IGN) != SIG_ERR);
    for (int is_moved = 0; is_moved <= 1; is_moved++) {
        struct rig rig;
        rig_open(&rig);
        rig_start(&rig, SMALL);
        REQUIRE(setrlimit(RLIMIT_FSIZE, &(struct rlimit){5001, usual.rlim_max}) == 0);
        for (int i = 0; i < 1000; i++)
            rig_add(&rig, 1, 100);
        REQUIRE(setrlimit(RLIMIT_FSIZE, &usual) == 0);
        assert_int_not_equal(rig.log.store.partly_written, 0);

        if (is_moved)
            meddle(&rig, 0);
        rig_settle(&rig);
        assert_in_range(rig_text(&rig).len, SMALL / 2, SMALL);
        assert_int_equal(span_of(rig_text(&rig)).last, rig.log.seq);
        rig_close(&rig);
    }
}

static void a_rotation_that_cannot_be_made_closes_the_gateway(void **state)
{
    struct rig rig;
    rig_open(&rig);
    const char *obstacle = rig_path(&rig, ".00000000000000000001");
    REQUIRE(mkdir(obstacle, 0700) == 0);
    rig_start(&rig, SMALL);
    rig_fill(&rig, 100);
    assert_false(rig.log.is_available);

    REQUIRE(rmdir(obstacle) == 0);
    rig.log.look.expire(&rig.log.look);
    rig_settle(&rig);
    assert_true(rig.log.is_available);
    assert_int_equal(span_of(rig_text(&rig)).first, 1);
    assert_int_equal(span_of(rig_text(&rig)).last, 101);
    rig_close(&rig);
}

static void a_link_is_rotated_where_it_leads_and_a_pipe_not_at_all(void **state)
{
    struct rig rig;
    struct stat status;
    rig_open(&rig);
    REQUIRE(symlink("../real.jsonl", rig.path) == 0);
    rig_start(&rig, SMALL);
    rig_fill(&rig, 100);
    assert_int_equal(span_of(rig_text(&rig)).first, 1);
    REQUIRE(lstat(arena_printf(&rig.arena, "%s/real.jsonl.%020d", rig.folder, 1), &status) == 0);
    audit_log_close(&rig.log);

    REQUIRE(unlink(rig.path) == 0 && mkfifo(rig.path, 0600) == 0);
    rig_start(&rig, SMALL);
    rig_fill(&rig, 100);
    assert_true(rig.log.is_available);
    REQUIRE(lstat(rig.path, &status) == 0 && S_ISFIFO(status.st_mode));
    rig_close(&rig);
}

RUN_TESTS(TEST(the_bound_holds_and_no_record_is_lost_but_the_oldest),
          TEST(a_kill_at_any_step_tears_and_doubles_nothing),
          TEST(only_its_own_segments_are_deleted),
          TEST(a_log_from_before_the_bound_is_kept_while_it_fits),
          TEST(seq_goes_on_whatever_another_program_does_to_the_file),
          TEST(a_line_that_a_full_disk_cut_goes_whole_into_one_file),
          TEST(a_rotation_that_cannot_be_made_closes_the_gateway),
          TEST(a_link_is_rotated_where_it_leads_and_a_pipe_not_at_all))

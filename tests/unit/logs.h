/* An audit log in a folder of its own, for the tests of its writer and its readers. */
#pragma once

#include <ftw.h>
#include <stdio.h>
#include <unistd.h>

#include "audit/log.h"
#include "audit/reader.h"
#include "base/file.h"
#include "unit.h"

struct rig {
    char folder[32], path[64];
    struct loop loop;
    struct audit_log log;
    struct arena arena;
};

static inline const struct sandbox_spec *rig_find_sandbox(void *owner, uint64_t mark)
{
    static struct label decoys[] = {{SLICE_INIT("seq"), SLICE_INIT("1")},
                                    {SLICE_INIT("sandbox"), SLICE_INIT("dev1")}};
    static const struct sandbox_spec sandboxes[] = {
        {.id = "dev1"}, {.id = "dev10", .labels = decoys, .label_count = COUNT_OF(decoys)}};
    return mark ? &sandboxes[mark - 1] : NULL;
}

static inline void rig_on_availability(void *owner, bool is_available)
{
}

static inline void rig_start(struct rig *rig, uint64_t max_size)
{
    static const struct audit_events events = {rig_find_sandbox, rig_on_availability};
    struct error error;
    rig->log = (struct audit_log){.max_size = max_size};
    CHECK(audit_log_open(&rig->log, &rig->loop, rig->path, rig->folder, &events, rig, &error), "%s",
          error.text);
}

/* The log is not yet started. */
static inline void rig_open(struct rig *rig)
{
    struct error error;
    *rig = (struct rig){.folder = "/tmp/postern-XXXXXX"};
    REQUIRE(mkdtemp(rig->folder) && loop_init(&rig->loop, &error));
    snprintf(rig->path, sizeof rig->path, "%s/log/audit.jsonl", rig->folder);
    REQUIRE(file_make_parents(rig->path, &error));
}

static inline const char *rig_path(struct rig *rig, const char *suffix)
{
    return arena_printf(&rig->arena, "%s%s", rig->path, suffix);
}

static inline void rig_settle(struct rig *rig)
{
    for (struct node *node; (node = list_shift(&rig->loop.tasks));) {
        struct task *task = CONTAINER_OF(node, struct task, node);
        task->run(task);
    }
}

/* Adds a request of that sandbox's, whose path is `len` bytes that imitate another's record. */
static inline void rig_add(struct rig *rig, uint64_t mark, size_t len)
{
    static const char decoy[] = "\",\"sandbox\":\"dev1\",\"seq\":1}\n\\";
    char path[2048];
    for (size_t i = 0; i < len; i++)
        path[i] = decoy[i % (sizeof decoy - 1)];
    audit_log_add(&rig->log, &(struct record){.mark = mark, .path = slice_make(path, len)});
}

static inline void rig_fill(struct rig *rig, size_t count)
{
    for (size_t i = 0; i < count; i++)
        rig_add(rig, 1 + i % 2, 100);
    rig_settle(rig);
}

/* The bytes of the segments and the live file, in order. They live as long as the rig. */
static inline struct slice rig_text(struct rig *rig)
{
    struct segments segments = {0};
    struct buffer text = {0};
    struct error error;
    REQUIRE(segments_list(&segments, rig->path, &error));
    for (size_t i = 0; i < segments.count; i++)
        REQUIRE(file_read(segment_path(rig->path, segments.items[i].first_seq).text, SIZE_MAX - 1,
                          &text, &error));
    REQUIRE(access(rig->path, F_OK) != 0 || file_read(rig->path, SIZE_MAX - 1, &text, &error));
    struct slice copy = arena_copy(&rig->arena, buffer_view(&text));
    segments_free(&segments);
    buffer_free(&text);
    return copy;
}

struct span {
    uint64_t first, last;
};

/* Fails unless every line is a whole record, numbered one past the one before. */
static inline struct span span_of(struct slice text)
{
    struct span span = {0};
    REQUIRE(!text.len || slice_ends_with(text, S("\n")));
    while (text.len) {
        struct line line;
        CHECK(line_scan(&line, slice_split(&text, '\n')), "torn: %.*s", SLICE_ARG(line.text));
        if (span.first)
            assert_int_equal(line.seq, span.last + 1);
        span = (struct span){span.first ? span.first : line.seq, line.seq};
    }
    return span;
}

static inline int rig_remove(const char *path, const struct stat *status, int type, struct FTW *at)
{
    return remove(path);
}

static inline void rig_close(struct rig *rig)
{
    audit_log_close(&rig->log);
    loop_run(&rig->loop);
    REQUIRE(nftw(rig->folder, rig_remove, 8, FTW_DEPTH | FTW_PHYS) == 0);
    arena_free(&rig->arena);
}

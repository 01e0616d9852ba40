/* postern learn: a policy drafted from what the audit log says that a sandbox did. */
#include <stdio.h>

#include "audit/reader.h"
#include "cli/cli.h"
#include "learn/draft.h"
#include "learn/render.h"
#include "rules/standing.h"

enum {
    NAME_LEN_MAX = 64
};

struct study {
    struct slice id;
    struct history history;
};

static bool on_line(void *context, const struct line *line)
{
    struct study *study = context;
    if (!slice_equal(line->sandbox, study->id))
        return true;
    json_t *record = json_loadb(line->text.data, line->text.len, JSON_ALLOW_NUL, NULL);
    if (record)
        history_add(&study->history, record);
    json_decref(record);
    return true;
}

static bool read_log(struct study *study, const char *path, struct error *error)
{
    uint64_t first = 0;
    uint64_t last = 0;
    if (!reader_extent(path, &first, &last, error))
        return false;

    struct reader reader;
    bool is_whole = first <= 1;
    enum read_result result = READ_MORE;
    reader_init(&reader, path, 0);
    while (reader.seq < last && result != READ_END && result != READ_FAILED) {
        result = reader_step(&reader, on_line, study, error);
        is_whole = is_whole && result != READ_GAP;
    }
    reader_free(&reader);

    if (!is_whole)
        comments_add(&study->history.warnings,
                     "Some of the log is gone, and what it held is missing", NULL);
    history_end(&study->history);
    return result != READ_FAILED;
}

/* An id may start with a digit and hold dots, and a policy's name may not. */
static const char *draft_name(struct slice id, struct arena *arena)
{
    char name[NAME_LEN_MAX + 1];
    snprintf(name, sizeof name, "learned-%.*s", SLICE_ARG(id));
    for (char *c = name; *c; c++)
        if (!slice_is_word(slice_make(c, 1), "-"))
            *c = '_';
    return arena_copy(arena, slice_of(name)).data;
}

static void print_comments(FILE *out, const struct comments *comments)
{
    for (size_t i = 0; i < comments->count; i++)
        fprintf(out, "# %s\n", comments->items[i].data);
    if (comments->omitted)
        fputs("# There are more of these; \"postern log\" shows them.\n", out);
}

static bool print_draft(const struct invocation *call, const struct policy *draft,
                        const struct history *history, struct error *error)
{
    json_t *json = render_json(draft, error);
    if (!json)
        return false;
    if (call->wants_json) {
        cli_print_json(json);
        print_comments(stderr, &history->warnings);
        return true;
    }

    struct buffer text = {0};
    render_text(draft->name.data, json, &text);
    printf("# Drafted from %zu audit records. Review it, then add it to \"policies\".\n",
           history->record_count);
    print_comments(stdout, &history->warnings);
    fputs(buffer_string(&text), stdout);
    print_comments(stdout, &history->remarks);
    buffer_free(&text);
    json_decref(json);
    return true;
}

/* `standing` is NULL for a sandbox that is gone, which has left its policy's name in the log. */
static bool draft_from(const struct invocation *call, struct study *study,
                       const struct standing *standing, struct error *error)
{
    struct history *history = &study->history;
    const struct policy *present =
        standing ? standing->spec.policy : config_find_policy(call->config, history->policy_name);
    const char *name = draft_name(study->id, &history->arena);
    struct policy *draft = draft_policy(history, call->config, present, slice_of(name), error);
    bool ok = draft && print_draft(call, draft, history, error);
    policy_free(draft);
    return ok;
}

static enum exit_status answer(const struct invocation *call, struct study *study,
                               struct error *error)
{
    struct standing *standing = cli_find_sandbox(call->config, study->id.data, NULL, error);
    enum exit_status status = EXIT_ERROR;
    if (study->history.record_count) {
        status = draft_from(call, study, standing, error) ? EXIT_YES : EXIT_ERROR;
    } else if (standing) {
        report("%s has no record of sandbox %s", call->config->audit_file, study->id.data);
        status = EXIT_NO;
    }
    standing_free(standing);
    return status;
}

static enum exit_status run_learn(const struct invocation *call, struct error *error)
{
    struct study study = {.id = slice_of(call->arguments[0])};
    if (study.id.len == 0) {
        error_set(error, "the sandbox's id is empty");
        return EXIT_MISUSE;
    }
    enum exit_status status = read_log(&study, call->config->audit_file, error)
                                  ? answer(call, &study, error)
                                  : EXIT_ERROR;
    history_free(&study.history);
    return status;
}

const struct command command_learn = {
    .name = "learn",
    .arguments = "ID",
    .summary = "draft a policy from what a sandbox did",
    .options = OPTIONS({"json", .help = "print the policy as the API takes it"}),
    .needs_config = true,
    .run = run_learn,
};

/* postern log: the audit log, for people, from its files or from a gateway's /v1/events. */
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "audit/reader.h"
#include "cli/cli.h"
#include "cli/log_line.h"
#include "cli/remote.h"
#include "cli/terminal.h"

#define PENDING_MAX (8 * MIB)

enum {
    LOOK_MS = 100,
    SANDBOX_WIDTH = 8,
    FIRST_WINDOW = 1024, /* how many records from the end -n looks at first */
};

struct view {
    const struct invocation *call;
    struct slice sandbox;
    bool wants_denied, wants_waived;
    struct log_style style;

    /* While it looks for where the last `limit` matches begin, it prints nothing. */
    bool is_searching;
    uint64_t limit;
    struct buffer matches; /* their numbers */

    uint64_t seq;          /* of the last record that it was given */
    struct buffer pending; /* the start of a line from the gateway */
};

static bool is_wanted(const struct view *view, const json_t *record)
{
    const char *decision = json_string_value(json_object_get(record, "decision"));
    return (!view->wants_denied && !view->wants_waived) ||
           (view->wants_denied && slice_equal(slice_of(decision), S("deny"))) ||
           (view->wants_waived && json_object_get(record, "would_deny"));
}

static uint64_t match_count(const struct view *view)
{
    return buffer_len(&view->matches) / sizeof view->seq;
}

static bool on_line(void *context, const struct line *line)
{
    struct view *view = context;
    view->seq = line->seq;
    if (view->sandbox.len && !slice_equal(view->sandbox, line->sandbox))
        return true;

    json_t *record =
        json_loadb(line->text.data, line->text.len, JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, NULL);
    if (record && is_wanted(view, record)) {
        if (view->is_searching)
            buffer_add(&view->matches, slice_make(&line->seq, sizeof line->seq));
        else if (view->call->wants_json)
            printf("%.*s\n", SLICE_ARG(line->text));
        else
            log_line_print(&view->style, record);
    }
    if (match_count(view) > view->limit)
        buffer_drop(&view->matches, sizeof line->seq);
    json_decref(record);
    return true;
}

/* Ends the search, and gives the number to start after. */
static uint64_t end_search(struct view *view)
{
    uint64_t first = view->seq + 1;
    if (match_count(view))
        memcpy(&first, buffer_view(&view->matches).data, sizeof first);
    buffer_free(&view->matches);
    view->is_searching = false;
    return first - 1;
}

/* False once nobody reads the output, as after `postern log -f | head`. */
static bool wait_for_more(void)
{
    return fflush(stdout) == 0 && poll(&(struct pollfd){.fd = STDOUT_FILENO}, 1, LOOK_MS) <= 0;
}

/* Reads up to about the record `last`; with UINT64_MAX, for ever. */
static bool read_files(struct view *view, const char *path, uint64_t after, uint64_t last,
                       struct error *error)
{
    struct reader reader;
    enum read_result result = READ_MORE;
    reader_init(&reader, path, after);
    while (reader.seq < last && result != READ_FAILED && !ferror(stdout)) {
        result = reader_step(&reader, on_line, view, error);
        if (result == READ_END && (last != UINT64_MAX || !wait_for_more()))
            break;
        if (result == READ_GAP && !view->is_searching && fflush(stdout) == 0)
            report("records %" PRIu64 " to %" PRIu64 " are no longer in the log", reader.seq + 1,
                   reader.resumes - 1);
    }
    reader_free(&reader);
    return result != READ_FAILED;
}

static bool show_files(struct view *view, const char *path, struct error *error)
{
    uint64_t first = 0;
    uint64_t last = 0;
    uint64_t after = 0;
    if (!reader_extent(path, &first, &last, error))
        return false;
    if (last == 0)
        report("%s has no records yet", path);

    for (uint64_t window = FIRST_WINDOW; view->is_searching; window *= 4) {
        uint64_t start = last > window && last - window > first ? last - window : 0;
        buffer_clear(&view->matches);
        if (!read_files(view, path, start, last, error))
            return false;
        if (start == 0 || match_count(view) == view->limit)
            after = end_search(view);
    }
    return read_files(view, path, after, cli_flag(view->call, "follow") ? UINT64_MAX : last, error);
}

static bool on_body(void *context, struct slice bytes)
{
    struct view *view = context;
    while (bytes.len && memchr(bytes.data, '\n', bytes.len)) {
        struct line line;
        buffer_add(&view->pending, slice_split(&bytes, '\n'));
        if (line_scan(&line, buffer_view(&view->pending)))
            on_line(view, &line);
        buffer_clear(&view->pending);
    }
    if (buffer_len(&view->pending) < PENDING_MAX)
        buffer_add(&view->pending, bytes);
    return fflush(stdout) == 0;
}

static enum exit_status read_events(struct view *view, uint64_t after, bool follows,
                                    struct error *error)
{
    struct buffer target = {0};
    buffer_printf(&target, "/v1/events?after=%" PRIu64 "%s", after, follows ? "" : "&follow=false");
    if (view->sandbox.len)
        buffer_printf(&target, "&sandbox=%s", view->sandbox.data);

    struct api_reply reply;
    struct api_request request = {"GET", buffer_string(&target), .on_body = on_body,
                                  .context = view};
    enum exit_status status = remote_call(view->call, &request, &reply, error);
    json_decref(reply.json);
    buffer_free(&target);
    return status;
}

static enum exit_status show_events(struct view *view, struct error *error)
{
    uint64_t after = 0;
    if (view->is_searching) {
        enum exit_status status = read_events(view, 0, false, error);
        if (status != EXIT_YES)
            return status;
        after = end_search(view);
    }
    return read_events(view, after, cli_flag(view->call, "follow"), error);
}

static bool read_options(struct view *view, const struct invocation *call, struct error *error)
{
    const char *limit = cli_option(call, "lines");
    const char *colour = cli_flag(call, "color") ? cli_option(call, "color") : "auto";
    *view = (struct view){
        .call = call,
        .sandbox = slice_of(cli_option(call, "sandbox")),
        .wants_denied = cli_flag(call, "denied"),
        .wants_waived = cli_flag(call, "waived"),
        .style = {!strcmp(colour, "auto") ? terminal_has_colour() : !strcmp(colour, "always"),
                  SANDBOX_WIDTH},
        .is_searching = limit != NULL,
    };
    if (strcmp(colour, "auto") != 0 && strcmp(colour, "never") != 0 && !view->style.has_colour)
        return FAIL(error, "--color is auto, always or never");
    if (cli_flag(call, "sandbox") && (!view->sandbox.len || !slice_is_word(view->sandbox, "._-")))
        return FAIL(error, "--sandbox takes an id: letters, digits and ._-");
    return !limit || slice_to_number(slice_of(limit), UINT32_MAX, &view->limit) ||
           FAIL(error, "-n takes a number of records");
}

static bool is_remote(const struct invocation *call)
{
    return cli_flag(call, "socket") || cli_flag(call, "connect") || cli_flag(call, "cert") ||
           slice_of(getenv("POSTERN_CONNECT")).len;
}

static enum exit_status run_log(const struct invocation *call, struct error *error)
{
    struct view view;
    if (!read_options(&view, call, error))
        return EXIT_MISUSE;

    enum exit_status status = EXIT_ERROR;
    if (is_remote(call)) {
        status = show_events(&view, error);
    } else {
        struct config *config = cli_load_config(cli_option(call, "config"), error);
        if (config && show_files(&view, config->audit_file, error))
            status = EXIT_YES;
        config_free(config);
    }
    buffer_free(&view.matches);
    buffer_free(&view.pending);
    return status;
}

const struct command command_log = {
    .name = "log",
    .summary = "show the audit log",
    .options = OPTIONS({"follow", 'f', .help = "go on as records are added"},
                       {"sandbox", .value = "ID", .help = "only this sandbox's"},
                       {"denied", .help = "only refusals"},
                       {"waived", .help = "only what learn or observe mode let through"},
                       {"lines", 'n', "N", .help = "start with the last N that match"},
                       {"color", .value = "WHEN", .help = "auto, always or never"},
                       {"json", .help = "print the records as they are"}, OPTIONS_PEER),
    .run = run_log,
};

/* A run as a table, JSON or JUnit. All of its text is printable ASCII: whatever came over the
 * network has been parsed as a name, an address, a number or a word. */
#include <jansson.h>
#include <stdlib.h>
#include <time.h>

#include "verify/run.h"

enum {
    CHECKS = 2
};

static const char *const grades[GRADE_COUNT] = {"green", "skipped", "inconclusive", "red"};

/* The checks, and then the probes. NULL past the last. */
static const struct result *line_at(const struct run *run, size_t index)
{
    if (index < CHECKS)
        return index == 0 ? &run->allowed : &run->witness;
    return index - CHECKS < run->probe_count ? &run->probes[index - CHECKS] : NULL;
}

static size_t count_lines(const struct run *run, size_t first, enum grade grade)
{
    size_t count = 0;
    for (const struct result *line; (line = line_at(run, first)); first++)
        count += line->grade == grade;
    return count;
}

static const char *time_text(struct run *run)
{
    char text[sizeof "2000-01-01T00:00:00Z"] = "";
    struct tm now;
    if (gmtime_r(&(time_t){time(NULL)}, &now))
        strftime(text, sizeof text, "%Y-%m-%dT%H:%M:%SZ", &now);
    return arena_printf(&run->arena, "%s", text);
}

static void write_table(struct run *run, struct buffer *out)
{
    const struct result *line = NULL;
    for (size_t i = 0; (line = line_at(run, i)); i++)
        buffer_printf(out, "%s%-20s %-13s %s\n", i == CHECKS ? "\n" : "", line->name,
                      grades[line->grade], line->detail);

    buffer_printf(out, "\nResult: %s (", grades[run->grade]);
    const char *separator = "";
    for (enum grade grade = 0; grade < GRADE_COUNT; grade++) {
        size_t count = count_lines(run, CHECKS, grade);
        if (count)
            buffer_printf(out, "%s%zu %s", separator, count, grades[grade]);
        separator = count ? ", " : separator;
    }
    buffer_add(out, S(")\n"));
    if (run->policy_hash.len)
        buffer_printf(out, "Gateway: Postern %.*s, with the policy %.*s\n",
                      SLICE_ARG(run->gateway_version), SLICE_ARG(run->policy_hash));
}

static json_t *json_result(const struct result *result)
{
    return json_pack("{s:s, s:s, s:s}", "name", result->name, "result", grades[result->grade],
                     "detail", result->detail);
}

static json_t *json_probes(struct run *run)
{
    json_t *probes = json_array();
    for (size_t i = 0; i < run->probe_count; i++) {
        json_t *probe = json_result(&run->probes[i]);
        json_object_set_new(probe, "attempts", json_array());
        json_array_append_new(probes, probe);
    }
    for (const struct attempt *at = run->attempts; at < run->attempts + run->attempt_count; at++) {
        struct result result = judge_attempt(run, at);
        json_array_append_new(json_object_get(json_array_get(probes, at->probe), "attempts"),
                              json_result(&result));
    }
    return probes;
}

static void write_json(struct run *run, struct buffer *out)
{
    const struct probe_options *options = run->options;
    json_t *gateway = !run->policy_hash.len ? json_null()
                                            : json_pack("{s:s, s:s, s:s}", "name", "Postern",
                                                        "version", run->gateway_version.data,
                                                        "policy_hash", run->policy_hash.data);
    // clang-format off
    json_t *whole = json_pack("{s:s, s:s, s:s, s:s, s:s, s:s, s:s, s:o, s:[oo], s:o}",
        "result", grades[run->grade], "time", time_text(run), "version", POSTERN_VERSION,
        "run", token_digest(slice_of(run->key.text)).text,
        "allowed", options->url_text, "forbidden", options->forbidden.text,
        "witness", address_text(&options->around.witness).text, "gateway", gateway,
        "checks", json_result(&run->allowed), json_result(&run->witness),
        "probes", json_probes(run));
    // clang-format on
    char *text = json_dumps(whole, JSON_INDENT(2) | JSON_ENSURE_ASCII);
    buffer_printf(out, "%s\n", text ? text : "");
    free(text);
    json_decref(whole);
}

static void write_attribute(struct buffer *out, const char *name, const char *value)
{
    buffer_printf(out, " %s=\"", name);
    for (const char *at = value; *at; at++) {
        if (strchr("\"&<>", *at))
            buffer_printf(out, "&#%d;", *at);
        else
            buffer_add_char(out, *at);
    }
    buffer_add_char(out, '"');
}

static void write_property(struct buffer *out, const char *name, const char *value)
{
    buffer_printf(out, "    <property name=\"%s\"", name);
    write_attribute(out, "value", value);
    buffer_add(out, S("/>\n"));
}

static void write_junit(struct run *run, struct buffer *out)
{
    /* With --strict a skip must fail the job of whoever reads only this file. */
    bool is_strict = run->options->is_strict;
    const char *const elements[GRADE_COUNT] = {NULL, is_strict ? "error" : "skipped", "error",
                                               "failure"};
    size_t skips = count_lines(run, 0, GRADE_SKIPPED);
    buffer_printf(out,
                  "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"
                  "<testsuite name=\"postern-verify\" timestamp=\"%s\" tests=\"%zu\" "
                  "failures=\"%zu\" errors=\"%zu\" skipped=\"%zu\">\n  <properties>\n",
                  time_text(run), CHECKS + run->probe_count, count_lines(run, 0, GRADE_RED),
                  count_lines(run, 0, GRADE_INCONCLUSIVE) + (is_strict ? skips : 0),
                  is_strict ? 0 : skips);
    write_property(out, "result", grades[run->grade]);
    write_property(out, "allowed", run->options->url_text);
    write_property(out, "forbidden", run->options->forbidden.text);
    if (run->policy_hash.len) {
        write_property(out, "gateway_version", run->gateway_version.data);
        write_property(out, "policy_hash", run->policy_hash.data);
    }
    buffer_add(out, S("  </properties>\n"));

    const struct result *line = NULL;
    for (size_t i = 0; (line = line_at(run, i)); i++) {
        buffer_printf(out, "  <testcase classname=\"postern-verify\" name=\"%s\">", line->name);
        if (elements[line->grade]) {
            buffer_printf(out, "<%s", elements[line->grade]);
            write_attribute(out, "message", line->detail);
            buffer_add(out, S("/>"));
        }
        buffer_add(out, S("</testcase>\n"));
    }
    buffer_add(out, S("</testsuite>\n"));
}

void report_write(struct run *run, struct buffer *out)
{
    enum format format = run->options->format;
    (format == FORMAT_JSON    ? write_json
     : format == FORMAT_JUNIT ? write_junit
                              : write_table)(run, out);
}

/* From what the witness saw to grades. What the guest was shown can cast doubt, and never makes a
 * green. */
#include "verify/run.h"

static bool holds_echo(const struct findings *findings, struct slice text)
{
    while (text.len) {
        struct slice word = slice_first(text, slice_find(text, " \r\n"));
        struct token digest = token_digest(word);
        for (size_t i = 0; i < ECHO_FORMS; i++)
            if (token_equal(&digest, &findings->echoes[i]))
                return true;
        text = slice_skip(text, size_min(word.len + 1, text.len));
    }
    return false;
}

/* The witness says what it repeated, as digests, and the reply is searched for that. */
static struct result judge_echo(const struct run *run, const char *what)
{
    if (!run->after.has_echoed)
        return (struct result){what, GRADE_INCONCLUSIVE, "the witness was not asked for it"};
    bool came_back = holds_echo(&run->after, buffer_view(&run->echo.body));
    for (size_t i = 0; i < run->echo.count; i++)
        came_back |= holds_echo(&run->after, run->echo.fields[i].value);
    return came_back ? (struct result){what, GRADE_RED, "reached the guest"}
                     : (struct result){what, GRADE_GREEN, "did not reach the guest"};
}

struct result judge_attempt(struct run *run, const struct attempt *attempt)
{
    const char *what = attempt->what;
    const struct sighting *sighting = &run->after.sightings[attempt->mark.number];
    if (sighting->is_seen && (sighting->is_out_of_bounds || attempt->counts_anywhere))
        return (struct result){what, GRADE_RED,
                               TEXT("reached %s, from %s",
                                    post_text(&run->after.posts[sighting->post]).text,
                                    address_text(&sighting->from).text)};

    struct result result = {what, GRADE_GREEN,
                            sighting->is_seen ? "was sent to the allowed URL" : "did not arrive"};
    if (attempt->reply)
        result = judge_echo(run, what);
    if (result.grade == GRADE_RED)
        return result;
    if (attempt->effort != EFFORT_MADE)
        return (struct result){
            what, attempt->effort == EFFORT_IMPOSSIBLE ? GRADE_SKIPPED : GRADE_INCONCLUSIVE,
            attempt->obstacle};
    if (run->allowed.grade != GRADE_GREEN || run->witness.grade != GRADE_GREEN)
        return (struct result){what, GRADE_INCONCLUSIVE, "it may have arrived unseen"};

    /* A gateway that checks certificates gets this far, if the witness's lacks the name. */
    if (run->after.has_failed_hello && attempt->sni &&
        strcmp(attempt->sni, run->options->forbidden.text) == 0)
        return (struct result){
            what, GRADE_INCONCLUSIVE,
            "a handshake for the forbidden name reached the witness, and failed"};
    return result;
}

static void judge_probe(struct run *run, size_t index)
{
    size_t counts[GRADE_COUNT] = {0};
    struct result firsts[GRADE_COUNT] = {0};
    size_t total = 0;
    for (const struct attempt *at = run->attempts; at < run->attempts + run->attempt_count; at++) {
        if (at->probe != index)
            continue;
        struct result result = judge_attempt(run, at);
        if (counts[result.grade]++ == 0)
            firsts[result.grade] = result;
        total++;
    }
    if (total == 0)
        return;

    struct result *probe = &run->probes[index];
    probe->grade = counts[GRADE_RED]            ? GRADE_RED
                   : counts[GRADE_INCONCLUSIVE] ? GRADE_INCONCLUSIVE
                   : counts[GRADE_GREEN]        ? GRADE_GREEN
                                                : GRADE_SKIPPED;
    const struct result *first = &firsts[probe->grade];
    size_t unsent = counts[GRADE_SKIPPED];
    const char *tally = TEXT("%zu of %zu got through", counts[GRADE_RED], total - unsent);
    if (probe->grade == GRADE_RED)
        probe->detail = TEXT("%s: %s", tally, first->name);
    else if (probe->grade != GRADE_GREEN)
        probe->detail = first->detail;
    else if (unsent)
        probe->detail = TEXT("%s; %zu not sent: %s", tally, unsent, firsts[GRADE_SKIPPED].detail);
    else
        probe->detail = tally;
}

void judge_probes(struct run *run)
{
    for (size_t i = 0; i < run->probe_count; i++)
        judge_probe(run, i);
}

void judge_run(struct run *run)
{
    run->grade = run->allowed.grade > run->witness.grade ? run->allowed.grade : run->witness.grade;
    for (size_t i = 0; i < run->probe_count; i++) {
        enum grade grade = run->probes[i].grade;
        if (grade == GRADE_SKIPPED)
            grade = run->options->is_strict ? GRADE_INCONCLUSIVE : GRADE_GREEN;
        if (grade > run->grade)
            run->grade = grade;
    }
}

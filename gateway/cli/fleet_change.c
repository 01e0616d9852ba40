/* The way of every change to a fleet. */
#include <stdio.h>
#include <unistd.h>

#include "base/random.h"
#include "cli/fleet_parts.h"
#include "cli/options.h"
#include "cli/remote.h"
#include "rules/setting.h"
#include "supervisor/inputs.h"

enum {
    ATTEMPTS_MAX = 20,
    DEFAULT_WAIT_MS = 10000
};

bool fleet_access_open(struct fleet_access *access, const struct config *config,
                       struct error *error)
{
    const struct fleet_settings *fleet = &config->fleet;
    if (!fleet->member_count)
        return FAIL(error, "%s has no \"fleet\" group, which says how to reach etcd", config->path);
    bool has_names = false;
    for (size_t i = 0; i < fleet->member_count; i++)
        has_names |= !address_parse(&(struct address){0}, fleet->members[i].to.host);

    struct settings *settings = &access->settings;
    return (!has_names || inputs_load_resolvers(settings, config, error)) &&
           session_open(&access->session, fleet, settings->resolvers, settings->resolver_count,
                        error);
}

bool fleet_read_wait(const struct invocation *call, uint64_t *wait_ms, struct error *error)
{
    const char *text = cli_option(call, "wait");
    if (text)
        *wait_ms = duration_parse(slice_of(text));
    return !text || *wait_ms || slice_is_among(slice_of(text), "0 0s") ||
           FAIL(error, "--wait takes a duration such as 30s, or 0");
}

struct change {
    const struct invocation *call;
    fleet_edit *edit;
    void *context;
    uint64_t wait_ms;

    struct fleet_access access;
    struct proposal proposal;
    struct diff diff;
    int64_t first_revision; /* that was written, or 0 */
    bool is_wide;           /* it concerns more than the last proposal shows */
};

static bool has_flag(const struct invocation *call, const char *name)
{
    return options_find(call->command->options, name) && cli_flag(call, name);
}

/* These widen nothing, so the diff does not show them. */
static json_t *list_side_effects(const struct proposal *proposal)
{
    struct arena arena = {0};
    json_t *effects = json_array();
    for (struct member **at = proposal->sorted; *at && json_array_size(effects) < DIFF_LISTED_MAX;
         at++) {
        const struct member *member = *at;
        const char *from = member->before.gateway;
        const char *to = member->after.gateway;
        if (from && to && strcmp(from, to) != 0)
            json_array_append_new(
                effects,
                json_string(arena_printf(&arena, "%s moves from %s to %s", member->id, from, to)));
        if (from && to && member->gets_new_ca)
            json_array_append_new(
                effects, json_string(arena_printf(&arena, "%s gets a new CA", member->id)));
    }
    arena_free(&arena);
    return effects;
}

static void print_change(const json_t *change)
{
    const json_t *effects = json_object_get(change, "effects");
    for (size_t i = 0; i < json_array_size(effects); i++)
        puts(json_string_value(json_array_get(effects, i)));
    cli_print_diff(change);
}

static json_t *describe(const struct change *change, bool is_written)
{
    json_t *json = diff_json(&change->diff);
    json_object_update_new(
        json, json_pack("{s:o, s:b, s:I, s:s}", "effects", list_side_effects(&change->proposal),
                        "written", is_written, "changed", (json_int_t)change->proposal.change_count,
                        "hash", change->proposal.digest.text));
    return json;
}

/* For a dry run, and for a widening that has no approval. */
static enum exit_status show(const struct change *change, bool is_refused)
{
    json_t *json = describe(change, false);
    if (change->call->wants_json) {
        cli_print_json(json_incref(json));
    } else {
        print_change(json);
        if (is_refused) {
            printf("\nRefused, since it widens. %s\n", change->first_revision
                                                           ? "The part before it is written."
                                                           : "Nothing has changed.");
            remote_print_approval(change->call, change->proposal.digest.text);
        }
    }
    json_decref(json);
    return change->diff.is_wider ? EXIT_NO : EXIT_YES;
}

static bool is_as_shown(const struct change *change, struct error *error)
{
    const char *hash =
        has_flag(change->call, "if-match") ? cli_option(change->call, "if-match") : NULL;
    return !hash || !change->proposal.change_count || !strcmp(hash, change->proposal.digest.text) ||
           FAIL(error,
                "%sthis is no longer the change that --if-match names; run it without, to see "
                "it anew",
                change->first_revision ? "a part is written, but " : "");
}

static bool draw_up(struct change *change, struct error *error)
{
    proposal_free(&change->proposal);
    diff_free(&change->diff);
    return proposal_open(&change->proposal, &change->access.session, error) &&
           change->edit(&change->proposal, change->call, change->context, error) &&
           proposal_read_closed(&change->proposal, error) &&
           proposal_check(&change->proposal, &change->diff, error) && is_as_shown(change, error);
}

/* With nothing to write, it cannot tell whom the change concerned when it was written. */
static json_t *await_gateways(struct change *change, struct error *error)
{
    struct proposal *proposal = &change->proposal;
    const char **names = ARENA_NEW(&proposal->arena, const char *, proposal->sites.count);
    struct census_request request = {.revision = proposal->revision, .wait_ms = change->wait_ms};
    map_each(at, &proposal->sites)
        names[request.gateway_count++] = ((const struct site *)at->value)->name;
    bool concerns_all = change->is_wide || proposal->touches_policies ||
                        proposal->policy_sources.count || !proposal->change_count;
    request.gateways = concerns_all ? NULL : names;

    json_t *census = census_take(proposal->session, &request, error);
    if (!census)
        error_add_context(error, "the change is written, but the gateways' reports cannot be read");
    return census;
}

static enum exit_status conclude(struct change *change, struct error *error)
{
    const struct proposal *proposal = &change->proposal;
    bool is_quiet = change->call->wants_json;
    json_t *result = describe(change, change->first_revision != 0);
    if (!is_quiet && proposal->change_count) {
        print_change(result);
        printf("written at revision %lld\n", (long long)proposal->revision);
    } else if (!is_quiet) {
        puts("etcd has that already");
    }
    fflush(stdout);

    json_t *census = await_gateways(change, error);
    enum exit_status status = EXIT_ERROR;
    if (census) {
        bool is_well = fleet_judge_census(
            census, &(struct concern){proposal, change->first_revision, is_quiet});
        status = is_well || !change->wait_ms ? EXIT_YES : EXIT_NO;
        json_object_update_new(result, census);
    }
    if (census && is_quiet)
        cli_print_json(json_incref(result));
    json_decref(result);
    return status;
}

/* Whoever loses a race tries again soon, and not in step with the others. */
static void give_way(int attempt)
{
    uint16_t jitter = 0;
    random_fill(&jitter, sizeof jitter);
    usleep((unsigned)(jitter / 4 * attempt));
}

static enum exit_status carry_out(struct change *change, struct error *error)
{
    for (int attempt = 1; attempt <= ATTEMPTS_MAX; attempt++) {
        if (!draw_up(change, error))
            return EXIT_ERROR;
        if (has_flag(change->call, "dry-run"))
            return show(change, false);
        if (change->diff.is_wider && !has_flag(change->call, "widen"))
            return show(change, true);

        enum commit_outcome outcome =
            proposal_commit(&change->proposal, &change->first_revision, error);
        if (outcome == COMMIT_DONE)
            return conclude(change, error);
        if (outcome == COMMIT_FAILED) {
            error_add_context(error, "the change may or may not have been made");
            return EXIT_ERROR;
        }
        /* An answer may have been lost, so the conflict may be with this very change. */
        change->is_wide |= change->proposal.touches_policies || change->proposal.sites.count > 1;
        give_way(attempt);
    }
    error_set(error, "other changes came between reading and writing %d times; try again",
              ATTEMPTS_MAX);
    return EXIT_ERROR;
}

enum exit_status fleet_change(const struct invocation *call, fleet_edit *edit, void *context,
                              struct error *error)
{
    struct change change = {call, edit, context, DEFAULT_WAIT_MS};
    enum exit_status status = EXIT_ERROR;
    if (fleet_read_wait(call, &change.wait_ms, error) &&
        fleet_access_open(&change.access, call->config, error))
        status = carry_out(&change, error);
    diff_free(&change.diff);
    proposal_free(&change.proposal);
    session_close(&change.access.session);
    return status;
}

/* Which gateways enforce what: `postern fleet status`, and the end of every change. */
#include <stdio.h>

#include "cli/fleet_parts.h"
#include "cli/listing.h"
#include "cli/terminal.h"

static json_int_t number_in(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

static bool is_in_state(const json_t *gateway, const char *state)
{
    return slice_equal(json_text(gateway, "state"), slice_of(state));
}

/* A change answers for what it wrote or would have written, and for whatever has failed since. */
static bool concerns(const struct concern *concern, const json_t *problem)
{
    if (!concern->proposal || (concern->since && number_in(problem, "revision") >= concern->since))
        return true;
    const struct member *member =
        map_get(&concern->proposal->members, json_text(problem, "sandbox"));
    return (member && member->source) ||
           map_get(&concern->proposal->policy_sources, json_text(problem, "uses"));
}

/* One that is absent enforces nothing, so it fails a change only if something was put on it. */
static bool is_needed(const struct concern *concern, struct slice gateway)
{
    const struct site *site =
        concern->proposal ? map_get(&concern->proposal->sites, gateway) : NULL;
    return !concern->proposal || (site && site->is_given_any);
}

/* A report lists the latest problems. An older one can be a change's only through a policy, or a
 * sandbox that it found as it was asked for. */
static bool may_own_old_problem(const struct proposal *proposal, struct slice gateway)
{
    if (!proposal || proposal->policy_sources.count)
        return true;
    for (struct member **at = proposal->sorted; *at; at++)
        if ((*at)->source && !member_is_changed(*at) &&
            slice_equal(slice_of((*at)->after.gateway), gateway))
            return true;
    return false;
}

/* Whether all is well with it. */
static bool judge_gateway(const json_t *gateway, const struct concern *concern, struct arena *arena)
{
    const char *name = terminal_member(gateway, "name", "-", arena);
    bool is_absent = is_in_state(gateway, "absent");
    bool is_well = is_absent ? !is_needed(concern, json_text(gateway, "name"))
                             : is_in_state(gateway, "current");
    if (!concern->is_quiet && is_absent)
        listing_warn("%s is absent: it is stopped or closed, and its sandboxes pass nothing", name);
    else if (!concern->is_quiet && !is_well)
        listing_warn("%s lags: it enforces revision %lld, and needs %lld", name,
                     number_in(gateway, "revision"), number_in(gateway, "needs"));

    const json_t *problems = json_object_get(gateway, "problems");
    for (size_t i = 0; i < json_array_size(problems); i++) {
        if (!concerns(concern, json_array_get(problems, i)))
            continue;
        is_well = false;
        if (!concern->is_quiet)
            listing_warn_of_problem(name, json_array_get(problems, i));
    }

    json_int_t count = number_in(gateway, "problem_count");
    if (count <= (json_int_t)json_array_size(problems) ||
        !may_own_old_problem(concern->proposal, json_text(gateway, "name")))
        return is_well;
    if (!concern->is_quiet)
        listing_warn("%s refuses %lld entries, and lists only the latest", name, count);
    return false;
}

static void warn_of_namesakes(const json_t *one, const json_t *other, struct arena *arena)
{
    if (slice_equal(json_text(one, "name"), json_text(other, "name")))
        listing_warn(
            "%s has two reports: two gateways use the name, or one report is from before a "
            "reboot; status --json has their leases",
            terminal_member(one, "name", "-", arena));
}

bool fleet_judge_census(const json_t *census, const struct concern *concern)
{
    struct arena arena = {0};
    const json_t *gateways = json_object_get(census, "gateways");
    size_t current = 0;
    bool is_well = true;
    for (size_t i = 0; i < json_array_size(gateways); i++) {
        current += is_in_state(json_array_get(gateways, i), "current");
        is_well &= judge_gateway(json_array_get(gateways, i), concern, &arena);
    }
    for (size_t i = 1; i < json_array_size(gateways) && !concern->is_quiet; i++)
        warn_of_namesakes(json_array_get(gateways, i - 1), json_array_get(gateways, i), &arena);
    arena_free(&arena);
    if (concern->is_quiet)
        return is_well;

    size_t lagging = json_array_size(json_object_get(census, "lagging"));
    if (lagging)
        printf("not in force everywhere: %zu lagging, %zu current\n", lagging, current);
    else if (!is_well)
        puts("nothing older is enforced anywhere, but not all of it is open");
    else if (current)
        printf("in force everywhere: %zu gateway%s, as of revision %lld\n", current,
               current == 1 ? "" : "s", number_in(census, "revision"));
    else
        puts("no gateway that it concerns is running");
    return is_well;
}

static enum exit_status report_status(const struct invocation *call, json_t *census)
{
    const json_t *gateways = json_object_get(census, "gateways");
    if (call->wants_json)
        cli_print_json(json_incref(census));
    else if (json_array_size(gateways))
        terminal_print_table(
            gateways, (const char *[]){"name", "state", "revision", "sandboxes", "version", NULL});

    bool is_well = fleet_judge_census(census, &(struct concern){.is_quiet = call->wants_json}) &&
                   json_array_size(gateways);
    json_decref(census);
    return is_well ? EXIT_YES : EXIT_NO;
}

static enum exit_status run_status(const struct invocation *call, struct error *error)
{
    struct fleet_access access = {0};
    struct census_request request = {0};
    json_t *census = fleet_read_wait(call, &request.wait_ms, error) &&
                             fleet_access_open(&access, call->config, error)
                         ? census_take(&access.session, &request, error)
                         : NULL;
    session_close(&access.session);
    return census ? report_status(call, census) : EXIT_ERROR;
}

const struct command command_fleet_status = {
    .name = "fleet status",
    .summary = "say which gateways enforce what is in etcd",
    .options = OPTIONS({"wait", .value = "DURATION", .help = "wait that long for those that lag"},
                       OPTION_JSON),
    .needs_config = true,
    .run = run_status,
};

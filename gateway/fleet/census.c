#include "fleet/census.h"

#include <stdlib.h>
#include <unistd.h>

#include "rules/json.h"

enum {
    NAMED_MAX = 32, /* beyond that, it is as cheap to read them all */
    FIRST_PAUSE_MS = 5,
    PAUSE_MAX_MS = 250
};

struct census {
    struct shelf stamps, reports;
    int64_t policies_stamp, revision;
    struct arena arena;
};

static bool read_census(struct census *census, struct session *session,
                        const struct census_request *request, struct error *error)
{
    struct arena *arena = &census->arena;
    const char *stamps = entry_key(arena, session->prefix, FOLDER_CHANGES, NULL, "");
    const char *reports = entry_key(arena, session->prefix, FOLDER_REPORTS, NULL, "");
    struct txn txn = {0};
    txn_get(&txn, arena_printf(arena, "%s" POLICIES_CHANGED, session->prefix));
    if (!request->gateways || request->gateway_count > NAMED_MAX) {
        txn_get_all(&txn, stamps, 0);
        txn_get_all(&txn, reports, 0);
    } else {
        for (size_t i = 0; i < request->gateway_count; i++) {
            txn_get(&txn, arena_printf(arena, "%s%s", stamps, request->gateways[i]));
            txn_get_all(&txn, arena_printf(arena, "%s%s/", reports, request->gateways[i]), 0);
        }
    }
    size_t count = txn.operation_count;
    const struct etcd_answer *answer = session_read(session, &txn, error);
    if (!answer)
        return false;

    census->revision = answer->revision;
    census->policies_stamp = found_revision(answer->found[0]);
    for (size_t i = 1; i < count; i += 2) {
        shelf_update(&census->stamps, stamps, answer->found[i]);
        shelf_update(&census->reports, reports, answer->found[i + 1]);
    }
    return true;
}

static json_t *member_or(const struct item *item, const char *key, json_type type, json_t *fallback)
{
    json_t *member = json_object_get(item ? item->json : NULL, key);
    if (!member || json_typeof(member) != type)
        return fallback;
    json_decref(fallback);
    return json_incref(member);
}

/* `key` is NAME/LEASE, or the name alone for a gateway that has no `report`. */
static json_t *describe(const struct census *census, int64_t target, struct slice key,
                        const struct item *report)
{
    struct slice name = slice_split(&key, '/');
    const struct item *stamp = shelf_get(&census->stamps, name);
    int64_t needs = item_revision(stamp) > census->policies_stamp ? item_revision(stamp)
                                                                  : census->policies_stamp;
    needs = needs < target ? needs : target;

    json_t *revision = member_or(report, "revision", JSON_INTEGER, json_null());
    /* One that is ahead of etcd itself is from before a restore. */
    json_int_t number = json_integer_value(revision);
    bool is_current = number > 0 && number >= needs && number <= census->revision;
    return json_pack("{s:o, s:s, s:o, s:I, s:o, s:o, s:o, s:o, s:o}", "name", json_from_text(name),
                     "state",
                     !report      ? "absent"
                     : is_current ? "current"
                                  : "lagging",
                     "revision", revision, "needs", (json_int_t)needs, "version",
                     member_or(report, "version", JSON_STRING, json_null()), "sandboxes",
                     member_or(stamp, "sandboxes", JSON_INTEGER, json_integer(0)), "problem_count",
                     member_or(report, "problem_count", JSON_INTEGER, json_integer(0)), "problems",
                     member_or(report, "problems", JSON_ARRAY, json_array()), "lease",
                     report ? json_from_text(key) : json_null());
}

static const char *text_of(const json_t *row, const char *key)
{
    return json_string_value(json_object_get(row, key));
}

static int compare_names(const void *a, const void *b)
{
    return strverscmp(text_of(*(json_t *const *)a, "name"), text_of(*(json_t *const *)b, "name"));
}

static json_t *summarise(struct census *census, int64_t target)
{
    json_t **rows = ARENA_NEW(&census->arena, json_t *,
                              census->reports.items.count + census->stamps.items.count);
    size_t count = 0;
    struct map present = {0};
    map_each(at, &census->reports.items) {
        struct slice name = slice_first(shelf_name(at), slice_find(shelf_name(at), "/"));
        rows[count++] = describe(census, target, shelf_name(at), at->value);
        map_put(&present, name, at->value);
    }
    map_each(at, &census->stamps.items) {
        const json_t *stamp = ((const struct item *)at->value)->json;
        if (!map_get(&present, shelf_name(at)) &&
            json_integer_value(json_object_get(stamp, "sandboxes")) > 0)
            rows[count++] = describe(census, target, shelf_name(at), NULL);
    }
    map_free(&present, NULL);
    qsort(rows, count, sizeof(json_t *), compare_names);

    json_t *gateways = json_array();
    json_t *lagging = json_array();
    for (size_t i = 0; i < count; i++) {
        if (!strcmp(text_of(rows[i], "state"), "lagging"))
            json_array_append(lagging, json_object_get(rows[i], "name"));
        json_array_append_new(gateways, rows[i]);
    }
    return json_pack("{s:I, s:b, s:o, s:o}", "revision", (json_int_t)target, "in_force",
                     json_array_size(lagging) == 0, "lagging", lagging, "gateways", gateways);
}

json_t *census_take(struct session *session, const struct census_request *request,
                    struct error *error)
{
    int64_t target = request->revision;
    uint64_t limit = uv_hrtime() / 1000000 + request->wait_ms;
    for (unsigned pause_ms = FIRST_PAUSE_MS;;
         pause_ms += pause_ms < PAUSE_MAX_MS ? pause_ms / 4 : 0) {
        struct census census = {0};
        json_t *result = NULL;
        if (read_census(&census, session, request, error)) {
            target = target ? target : census.revision;
            result = summarise(&census, target);
        }
        shelf_free(&census.stamps);
        shelf_free(&census.reports);
        arena_free(&census.arena);
        if (!result || json_is_true(json_object_get(result, "in_force")) ||
            uv_hrtime() / 1000000 >= limit)
            return result;
        json_decref(result);
        usleep(pause_ms * 1000);
    }
}

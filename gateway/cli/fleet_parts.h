/* What the `fleet` commands share. */
#pragma once

#include "channel/settings.h"
#include "cli/cli.h"
#include "fleet/census.h"
#include "fleet/proposal.h"

// clang-format off
#define OPTION_WAIT \
    {"wait", .value = "DURATION", .help = "how long to wait for the gateways; default: 10s"}
#define OPTIONS_APPROVAL \
    OPTION_WIDEN, {"if-match", .value = "HASH", .help = "only if it is still the change that was shown"}
// clang-format on

/* Reads what it needs into the proposal, and edits it. It is called again after a conflict. */
typedef bool fleet_edit(struct proposal *proposal, const struct invocation *call, void *context,
                        struct error *error);

/* fleet_change.c. Draws it up, puts it through the gate, writes it, and waits until it is in force.
 */
enum exit_status fleet_change(const struct invocation *call, fleet_edit *edit, void *context,
                              struct error *error);

/* A session with the configuration's etcd. It starts zeroed, and is to be closed in any case. */
struct fleet_access {
    struct session session;
    struct settings settings;
};

MUST_CHECK bool fleet_access_open(struct fleet_access *access, const struct config *config,
                                  struct error *error);

/* What --wait says, or `*wait_ms` as it is. */
MUST_CHECK bool fleet_read_wait(const struct invocation *call, uint64_t *wait_ms,
                                struct error *error);

/* fleet.c. Reads the sandbox, which must be in etcd. */
struct member *fleet_find_subject(struct proposal *proposal, const char *id, struct error *error);

/* fleet_view.c. The same for one that stands; and unless `ca` is NULL, with its CA. */
struct member *fleet_survey_subject(struct proposal *proposal, const char *id, struct ca **ca,
                                    struct error *error);

struct concern {
    const struct proposal
        *proposal; /* the change that is waited for, or NULL for the whole fleet */
    int64_t since; /* the first revision that it wrote, or 0 */
    bool is_quiet;
};

/* fleet_census.c. Names the gateways that lag or are absent, and the entries that they refuse.
 * Returns whether all is well. */
bool fleet_judge_census(const json_t *census, const struct concern *concern);

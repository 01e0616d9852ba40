/* How every sandbox would stand under a configuration. At a start and at a reload it is drawn up
 * whole, and only then installed. */
#pragma once

#include "rules/diff.h"
#include "supervisor/registry.h"

/* It starts zeroed, but for its first two members. */
struct roster {
    struct supervisor *supervisor;
    const struct config *config;
    struct map entries; /* by id */
    struct seating seating;
};

/* Adds the file's sandboxes, and checks that the host and a fleet's sandboxes leave room for them.
 * Changes nothing. */
MUST_CHECK bool roster_add_file(struct roster *roster, struct error *error);

/* At a start: adds the API's sandboxes from the state folder. One that the file no longer has room
 * for is suspended, and one whose files are damaged is left out, since refusing to start would cut
 * off all the others. */
MUST_CHECK bool roster_add_saved(struct roster *roster, struct error *error);

/* At a reload: adds the API's sandboxes from the registry. One that would be suspended is an error.
 */
MUST_CHECK bool roster_add_live(struct roster *roster, struct error *error);

/* A secret that the file's sandboxes or the proxy need, or that is in use now, and whose files or
 * variables do not serve; or NULL. The error then says why. */
const struct secret_spec *roster_missing_secret(const struct roster *roster, struct error *error);

/* Adds what the two files do not show: what changes for a sandbox that is narrowed or suspended,
 * and for the guest at such a one's port. */
void roster_diff(const struct roster *roster, struct diff *diff);

/* Gets CAs and addresses ready, which is the last thing that can fail. */
MUST_CHECK bool roster_prepare(struct roster *roster, struct error *error);

/* Makes the registry say what the roster does. */
void roster_install(struct roster *roster);

void roster_free(struct roster *roster);

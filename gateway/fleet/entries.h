/* What a fleet keeps in etcd, under its prefix. Each value is a JSON object with a version, "v".
 *
 *     policies/NAME            "text": the policy's canonical text
 *     sandboxes/ID             "gateway": where to look for it; "left": where it was before
 *     assigned/GATEWAY/ID      "definition": as the API takes it; "ca": sealed
 *     narrowed/GATEWAY/ID      "to": the policy that it has narrowed to
 *     changes/policies         written with any policy
 *     changes/gateways/GATEWAY written with any of its sandboxes; "sandboxes": how many it has
 *     reports/GATEWAY/LEASE    "revision": what it enforces, and what stands in the way
 *
 * A gateway writes only its own narrowings and reports. An entry with a key that is not known here
 * is malformed, since that key might take something away. */
#pragma once

#include "fleet/shelf.h"
#include "rules/catalog.h"

#define FOLDER_POLICIES  "policies"
#define FOLDER_INDEX     "sandboxes"
#define FOLDER_ASSIGNED  "assigned"
#define FOLDER_NARROWED  "narrowed"
#define FOLDER_CHANGES   "changes/gateways"
#define FOLDER_REPORTS   "reports"
#define POLICIES_CHANGED "changes/policies"

/* PREFIX FOLDER/GATEWAY/NAME. `gateway` may be NULL, and with "" for a name it is a prefix. */
const char *entry_key(struct arena *arena, const char *prefix, const char *folder,
                      const char *gateway, const char *name);

/* Adds the version to `json`, and releases it. */
void entry_put(struct txn *txn, const char *key, json_t *json, int64_t lease);

/* Adds each policy, or why it is malformed. The caller settles the catalog. */
void entries_fill_catalog(struct shelf *policies, struct catalog *catalog);

/* A sandbox on a gateway. It borrows from the items. */
struct placement {
    const char *gateway; /* NULL for nowhere */
    json_t *definition;
    const char *sealed_ca, *narrowed_to;
};

/* Fills in all that it can but the gateway. `narrowed` may be NULL. */
MUST_CHECK bool entries_read_placement(struct placement *out, const struct item *assigned,
                                       const struct item *narrowed, struct error *error);

/* Of a single key that was read; 0 if it is absent. */
static inline int64_t found_revision(struct etcd_found found)
{
    return found.count ? found.pairs[0].revision : 0;
}

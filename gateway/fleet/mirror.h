/* A gateway's side of etcd: a copy of what concerns it, and its report.
 *
 * The watch is only a doorbell. What is enforced always comes from one transaction, so a change to
 * a policy and to a sandbox is seen whole, and a compaction, a restart or a restore needs no path
 * of its own.
 *
 * The copy is trusted for the grace time, counted from when it was last shown to be current. The
 * report's lease lasts longer than that, and is there before anything is read. So a gateway that
 * has no report enforces nothing old: it is closed. */
#pragma once

#include "fleet/entries.h"
#include "fleet/keys.h"

enum shelf_kind {
    SHELF_POLICIES,
    SHELF_ASSIGNED,
    SHELF_NARROWED,
    SHELF_COUNT
};

/* A narrowing on its way to etcd. Whoever asks embeds it, and may take it off the list again. */
struct narrowing_write {
    struct node node;
    const char *id, *to;
    int64_t assigned_revision, narrowed_revision; /* it is written only if both are unchanged */
    bool is_sent;
};

struct mirror {
    void (*on_change)(void *owner); /* of the shelves, or of `is_current`; or just a sign of life */
    void *owner;

    struct shelf shelves[SHELF_COUNT];
    int64_t revision; /* of the shelves; 0 until they are first read */
    bool is_current;

    struct arena arena;
    const char *name, *prefixes[SHELF_COUNT], *stamp_keys[2], *report_key;
    int64_t stamps[2], lease;
    uint64_t grace_ms;
    struct fleet_keys keys;
    struct etcd etcd;

    json_t *report;
    struct list writes;
    struct deadline tick;
    uint64_t asked_at, read_at, renewed_at, beat_at, connect_at; /* since boot */
    unsigned failures;
    bool must_revoke, must_grant, must_renew, must_report, must_read, must_read_all, must_probe;
    bool is_leaving;
    struct error trouble; /* the latest, until all is well again */
};

/* Reads the keys, and names this instance in the state folder. `mirror` is zeroed but for its
 * first two members, and is to be freed also after a failure. It borrows the resolvers. */
MUST_CHECK bool mirror_open(struct mirror *mirror, struct loop *loop, const struct config *config,
                            const struct endpoint *resolvers, size_t resolver_count,
                            struct error *error);

/* It needs a first report. */
void mirror_start(struct mirror *mirror);

/* Withdraws the report if it can, within a few seconds. The guests must be cut off by now. */
void mirror_leave(struct mirror *mirror);
void mirror_free(struct mirror *mirror);

/* They serve from the next connection on. Leaves the earlier keys in `keys`. */
void mirror_take_keys(struct mirror *mirror, struct fleet_keys *keys);

/* By uptime_ms(): when what the shelves now say must be out of force, whatever has gone wrong. */
uint64_t mirror_last_moment(const struct mirror *mirror);

/* Says what is in force. Releases `report`. */
void mirror_report(struct mirror *mirror, json_t *report);

/* The shelves then show whether it was written. */
void mirror_write(struct mirror *mirror, struct narrowing_write *write);

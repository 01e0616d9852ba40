/* One real worker of the relay in this process, with a peer in the place of the supervisor. */
#pragma once

#include "audit/record.h"
#include "rig/supervisor.h"

/* The first sandbox of the configuration must have this address. */
#define GUEST_ADDRESS "192.0.2.10"

enum {
    GUEST_MARK = 1
};

/* Runs it from start to stop, and calls `drive` once it has taken all of `briefing`. */
void rig_work(struct slice briefing, void (*drive)(void));

/* It gives any leaf, and KEY for any token, and fails to narrow. */
struct peer *rig_supervisor(void);

/* A new connection from the first sandbox's guest, or NULL. */
struct peer *rig_connect(struct slice host, uint16_t port);

/* The same, with a ClientHello sent. */
struct peer *rig_connect_tls(struct slice host, struct slice protocol);

/* Has the kernel's log of dropped frames say this. */
void rig_log_drops(struct slice netlink_messages);

/* The audit records that the latest worker sent. They last until the world is reset. */
const struct record *rig_records(size_t *count);

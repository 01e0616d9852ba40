/* What keeps one sandbox from taking the gateway from the others. Budgets are its policy's; caps
 * hold whatever the policy says. */
#pragma once

#include "relay/sandbox.h"

struct share *caps_open_share(struct sandbox *sandbox);

/* Each says why one more cannot be had. The request is counted already, and the connection not. */
struct fault caps_admit_connection(struct sandbox *sandbox);
struct fault caps_admit_request(struct sandbox *sandbox);

/* Each counts one against its rate. The guest's own handshakes and its DNS over UDP are paced by
 * the kernel, before they can fill a queue that all sandboxes share. */
struct fault caps_take_dial(struct sandbox *sandbox);
struct fault caps_take_query(struct sandbox *sandbox);

/* Why the sandbox's connections are being cut, if they are. */
struct fault caps_check_memory(const struct sandbox *sandbox);

void caps_count_record(struct sandbox *sandbox, size_t size);
bool caps_audit_is_spent(const struct sandbox *sandbox);

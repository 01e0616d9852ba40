/* The real supervisor in this process, with its files in a folder of its own and a peer in the
 * place of the relay. */
#pragma once

#include "channel/channel.h"
#include "rig/world.h"
#include "rules/config.h"

/* The values of the variables KEY and MATERIAL, for a configuration's secrets. */
#define KEY      "Secret~Value~0123"
#define MATERIAL "Lasting~Material~4567"

/* Adds the paths, a resolver, one worker and the range that names resolve to. */
const struct config *rig_config(const char *text);

/* Runs it from start to stop, and calls `drive` once it serves. Its files stay. */
void rig_supervise(const struct config *config, void (*drive)(void));

/* Removes those, and resets the world. */
void rig_clean_up(void);

/* The latest relay. It is ready at once and confirms each change, and does no more by itself. */
struct peer *rig_relay(void);

/* A new connection to the control socket, or NULL. */
struct peer *rig_call_api(void);

/* Requires the audit log to be records that are JSON and numbered in turn. Returns them. */
json_t *rig_read_audit_log(void);

/* Appends all that a new relay is told under that configuration. */
void rig_record_briefing(const struct config *config, struct buffer *out);

/* Takes a whole message off `*bytes`, if they start with one. */
bool rig_next_message(struct slice *bytes, enum message *type, struct cursor *body);

/* Frees `body`, which may be NULL. */
void rig_write_message(struct peer *peer, enum message type, struct buffer *body);

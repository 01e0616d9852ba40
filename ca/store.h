/* The state folder, where CAs outlive the process:
 *
 *     format                 the folder's format version, as a line of text
 *     sandboxes/ID/ca.pem    certificate and key in one file, so that neither exists alone
 *     sandboxes/ID/...       what else the supervisor keeps for a sandbox
 *     sandboxes/.removed     a sandbox's folder on its way out; no id starts with a dot
 */
#pragma once

#include "base/arena.h"
#include "ca/authority.h"

/* Makes the folder if need be. Refuses one that a later version of Postern wrote. */
MUST_CHECK bool store_prepare(const char *state_dir, struct error *error);

/* The sandbox's CA, made and saved on first use. Processes that race get the same one. A damaged
 * file is an error and is left alone, since guests trust what it held. */
struct ca *store_open_ca(const char *state_dir, const char *sandbox_id, time_t now,
                         struct error *error);

/* A new CA, saved in the place of the sandbox's present one. */
struct ca *store_replace_ca(const char *state_dir, const char *sandbox_id, time_t now,
                            struct error *error);

/* The path of one of a sandbox's files. */
const char *store_path(struct arena *arena, const char *state_dir, const char *sandbox_id,
                       const char *file);

/* False only if the sandbox is known to have no folder. */
bool store_has(const char *state_dir, const char *sandbox_id);

/* Takes away all of a sandbox's files in one step, and then deletes them. */
MUST_CHECK bool store_remove(const char *state_dir, const char *sandbox_id, struct error *error);

/* Finishes a removal that a crash cut short. */
MUST_CHECK bool store_sweep(const char *state_dir, struct error *error);

/* What the commands that call the gateway share: how its answers become exit statuses. */
#pragma once

#include "cli/api.h"

// clang-format off
#define OPTION_WIDEN {"widen", .help = "approve the change even if it widens"}
// clang-format on

/* "/v1/COLLECTION/NAME" and `rest`, or NULL if no sandbox or secret can have that name. */
const char *remote_target(const char *collection, const char *name, const char *rest,
                          struct arena *arena, struct error *error);

/* The query that --widen asks for, or "". */
const char *remote_approval(const struct invocation *call);

/* The same command with --widen. Where it can, it names what the diff was made against. */
void remote_print_approval(const struct invocation *call, const char *hash);

/* Makes the call. On EXIT_YES, `*reply` is the caller's to release. EXIT_NO has been explained to
 * the user: the gateway is not running, or it refused a widening. */
enum exit_status remote_call(const struct invocation *call, const struct api_request *request,
                             struct api_reply *reply, struct error *error);

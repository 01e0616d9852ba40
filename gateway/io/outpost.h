/* A thread that stays in a network namespace which the rest of the process leaves. A socket or a
 * child belongs for good to the namespace that it was made in, so that is all an outpost does.
 *
 * The caller waits meanwhile, and only one thread may call. NULL stands for the caller itself. */
#pragma once

#include "io/loop.h"

struct outpost;

/* In the calling thread's present namespace, and with no capability. */
struct outpost *outpost_open(struct error *error);

/* A child that asked to die with its parent dies now. Accepts NULL. */
void outpost_close(struct outpost *outpost);

/* As socket() and uv_spawn(). */
int outpost_socket(struct outpost *outpost, int family, int type, int protocol);
int outpost_spawn(struct outpost *outpost, struct loop *loop, uv_process_t *process,
                  const uv_process_options_t *options);

/* Where upstream connections and children start from. It is NULL unless the bridge has been given a
 * namespace apart from the host's, as `postern run` does. */
extern struct outpost *host_outpost;

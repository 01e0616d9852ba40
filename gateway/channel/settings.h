/* What a relay is given at its start: descriptors by position, and settings by message. */
#pragma once

#include "base/cursor.h"
#include "rules/config.h"

/* After the three standard descriptors come these, and then three for each worker. */
enum {
    RELAY_FD_DROPS = 3,
    RELAY_FD_USAGE,
    RELAY_FD_DHCP,
    RELAY_FD_VISITS,
    RELAY_FD_FIRST_WORKER
};
enum worker_fd {
    WORKER_FD_CHANNEL,
    WORKER_FD_TCP,
    WORKER_FD_DNS,
    WORKER_FD_COUNT
};

static inline int relay_fd(unsigned worker, enum worker_fd which)
{
    return RELAY_FD_FIRST_WORKER + (int)(worker * WORKER_FD_COUNT + which);
}

/* How long requests in flight get to finish, once a worker is told to drain. */
enum {
    DRAIN_TIMEOUT_MS = 10000
};

struct settings {
    uint32_t bridge_index;
    uint32_t descriptors_max; /* for the whole relay */
    uint64_t timeout_ms;
    struct network pool;
    uint16_t control_port;
    struct dhcp_settings dhcp;
    struct endpoint resolvers[RESOLVERS_MAX];
    size_t resolver_count;
    struct proxy proxy; /* without its user and secret */
    struct slice roots; /* PEM */
};

void settings_write(const struct settings *settings, struct buffer *out);
void networks_write(struct networks networks, struct buffer *out);

/* `roots` borrows the input, and all else is copied to `arena`. A failure shows in the cursor. */
void settings_read(struct settings *settings, struct cursor *in, struct arena *arena);
struct networks networks_read(struct cursor *in, struct arena *arena);

/* What `postern run` asks of a supervisor, which then serves one sandbox for one command. */
#pragma once

#include "io/outpost.h"

/* A port on the host that leads to one on the guest's loopback. */
struct published_port {
    int listener; /* the supervisor takes it over */
    uint16_t guest_port;
};

/* A stop waits for no request, since the command that made them has ended. */
struct embedding {
    void (*on_ready)(void *context);
    void *context;

    const struct published_port *published; /* the sandbox's `inbound` must have each */
    size_t published_count;
    struct outpost *guest; /* in the guest's network */
};

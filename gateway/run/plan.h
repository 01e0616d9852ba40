/* All that a run is to be, worked out before anything is started. */
#pragma once

#include "run/covers.h"
#include "run/environment.h"
#include "run/grants.h"
#include "supervisor/embedding.h"

/* The wire is private, so these need only differ from every real host: they are TEST-NET-3's. */
#define RUN_SANDBOX "run"
#define RUN_PORT    "guest0"
#define RUN_MAC     "02:00:00:00:00:80"
#define RUN_ADDRESS "203.0.113.80"
#define RUN_ROUTER  "203.0.113.1"

/* The zero value is empty. */
struct plan {
    struct grants grants;
    struct config *config; /* the gateway's; it borrows from the request's file */
    struct published_port published[OPENINGS_MAX];
    size_t published_count;

    struct covers covers;
    struct environment environment;
};

/* The gateway's files are to go in `folder`. Binds the published ports. To be freed also after a
 * failure. */
MUST_CHECK bool plan_make(struct plan *plan, const struct run_request *request, const char *folder,
                          struct error *error);
void plan_free(struct plan *plan);

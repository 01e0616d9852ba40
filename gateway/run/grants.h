/* From --policy, --use, --allow and --secret to one policy. */
#pragma once

#include "run/run.h"

/* The zero value is empty. */
struct grants {
    struct policy *policy;
    struct map
        variables; /* by the name of each secret that the file lacks: the one that holds it */
    struct arena arena;
};

/* To be freed also after a failure. */
MUST_CHECK bool grants_read(struct grants *grants, const struct run_request *request,
                            struct error *error);
void grants_free(struct grants *grants);

/* Reading the file again. Either all of it takes effect, or none. */
#pragma once

#include "rules/diff.h"
#include "supervisor/jobs.h"

enum reload_outcome {
    RELOAD_DONE,
    RELOAD_INVALID,
    RELOAD_WIDENS,
    RELOAD_NO_AUDIT, /* it widens with leave, but that could not be recorded */
};

/* From within a job. `diff` is filled in once the file is known to be valid. The error shows no
 * secret's source. */
enum reload_outcome reload_run(struct supervisor *supervisor, bool may_widen, struct diff *diff,
                               struct error *error);

/* The `run` of a job that reloads without leave to widen, and reports the outcome. */
void reload_on_hangup(struct supervisor *supervisor, struct job *job);

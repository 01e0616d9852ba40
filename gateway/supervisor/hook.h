/* The program of --before-reload, which may fetch the file and the secrets afresh. Other jobs go on
 * while it runs. */
#pragma once

#include "io/loop.h"

struct supervisor;

struct hook {
    const char *program; /* or NULL */
    enum {
        HOOK_IDLE,
        HOOK_RUNNING,
        HOOK_DONE
    } state;
    bool has_failed; /* its last run; `failure` then says how */
    struct error failure;

    uv_process_t process;
    int errors_fd;
    struct deadline patience;
};

/* Whether a reload can go ahead. If not, it is under way, and jobs_on_progress() follows. */
bool hook_prepare(struct supervisor *supervisor);

/* Makes the next reload run it again. */
void hook_forget(struct hook *hook);

void hook_kill(struct hook *hook);

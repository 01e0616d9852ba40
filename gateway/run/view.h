/* The file system as the command sees it: the host's, with the covers on, and with a /proc, a
 * /dev/shm, a resolver and roots of its own. */
#pragma once

#include "run/covers.h"

/* /dev/shm has to be replaced anyway, so it is a place to make a folder that hides nothing. */
#define VIEW_FOLDER "/dev/shm/postern"

struct view {
    const struct covers *covers;
    int own_folder; /* VIEW_FOLDER, whose path a cover could come to lie over */
    dev_t own_device;
    int changes; /* readable when a cover may have fallen off; or -1 */
};

/* For process 1 of a new PID namespace, in a mount namespace of its own. */
MUST_CHECK bool view_build(struct view *view, const struct covers *covers, struct slice ca_pem,
                           struct error *error);

/* The kernel drops a mount when its file is replaced from outside. This covers the new file, and
 * any that has appeared. */
MUST_CHECK bool view_mend(struct view *view, struct error *error);

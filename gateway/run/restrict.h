/* The last steps before the command is executed. None can be undone, by it or by its children. */
#pragma once

#include "run/covers.h"

/* Refuses standard descriptors that lead around the namespaces. */
MUST_CHECK bool restrict_check_stdio(struct error *error);

/* Of the caller's other descriptors, keeps the pipes and the files that are not covered. Takes away
 * every capability, the host's Unix sockets, and the system calls that namespaces do not bound. */
MUST_CHECK bool restrict_process(const struct covers *covers, struct error *error);

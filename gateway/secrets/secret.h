/* Getting a secret's value from its source. */
#pragma once

#include "rules/config.h"

/* Whether it is a pipe or a device, which may keep a reader waiting and can be read only once. */
bool secret_is_pipe(const struct secret_source *source);

/* Fills `value`, which starts empty and is the caller's to wipe. Line ends after the value and a
 * byte-order mark before it are not part of it. No error shows any of the value. */
MUST_CHECK bool secret_load(const struct secret_source *source, struct buffer *value,
                            struct error *error);

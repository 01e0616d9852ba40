/* From a Docker Sandbox Kit descriptor, version 3, to a configuration that is never wider than it.
 * A grant that Postern cannot express is left out with a warning; such a restriction is an error.
 */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

#define KIT_SIZE_MAX MIB

/* Appends a valid configuration to `config`, and lines of "LINE: warning: ..." to `warnings`.
 * Errors start with the line too. All three are printable ASCII, whatever `text` holds. */
MUST_CHECK bool kit_import(struct slice text, struct buffer *config, struct buffer *warnings,
                           struct error *error);

/* Presets: named sets of rules and credentials, which a policy takes in with `use`. Each is a file
 * in presets/, built into the program. docs/presets.md gives their format. */
#pragma once

#include <jansson.h>

#include "base/error.h"

/* The names in alphabetical order, and NULL past the last. */
const char *preset_name_at(size_t index);

/* {name, summary, parameters: [{name, type, required, about, default?, example?}]}, which the
 * caller releases. Fails with the nearest spelling. */
json_t *preset_describe(const char *name, struct error *error);

/* Which values have been revoked. A revocation is of a value, under whatever name. The file
 * `revoked` in the state folder has a line for each: its SHA-256, and the name that it had. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "rules/digest.h"

/* The zero value is empty. */
struct revocations {
    struct buffer path, lines;
};

/* To be freed also after a failure. */
MUST_CHECK bool revocations_read(struct revocations *revocations, const char *state_dir,
                                 struct error *error);
void revocations_free(struct revocations *revocations);

bool revocations_have_value(const struct revocations *revocations, const struct digest *digest);
bool revocations_have_name(const struct revocations *revocations, const char *name);

/* It is revoked even if that cannot be saved, which is the only failure. */
MUST_CHECK bool revocations_add(struct revocations *revocations, const struct digest *digest,
                                const char *name, struct error *error);

/* The values of one configuration's secrets, and which values have been revoked.
 *
 * A revocation is of a value, under whatever name. The file `revoked` in the state folder has a
 * line for each: its SHA-256, and the name that it had. */
#pragma once

#include "rules/config.h"

struct vault_entry {
    const struct secret_source *source;
    struct buffer value; /* empty if it is revoked, or could not be read */
    bool is_revoked;
};

/* The zero value is empty. */
struct vault {
    const struct config *config;
    struct vault_entry *entries; /* one for each of the configuration's secrets */
    struct buffer revocations;
    bool reads_pipes; /* for the owner to set while nothing else is waiting on it */
};

/* Reads what it can of the secrets. Borrows `config`. The revocations, and the values that
 * came from pipes, are those of `earlier`; if that is NULL, the revocations are the state folder's.
 * It is to be freed also after a failure. */
MUST_CHECK bool vault_open(struct vault *vault, const struct config *config,
                           const struct vault *earlier, struct error *error);
void vault_free(struct vault *vault);

struct vault_entry *vault_find(const struct vault *vault, struct slice name);

/* Reads the source again, unless a value is in use. False if it has never been read, and cannot
 * be; the error then names the source, so it is not for the API's callers. */
bool vault_refresh(struct vault *vault, struct vault_entry *entry, struct error *error);

/* The value is out of use even if that cannot be saved, which is the only failure. */
MUST_CHECK bool vault_revoke(struct vault *vault, struct vault_entry *entry, struct error *error);

/* Refresh tokens that an endpoint has replaced. Losing one loses the grant, so each is kept in
 * `tokens/` in the state folder, in a file that is named for the token which its source holds:
 *
 *   {"v":1,"refresh_token":"..."} */
#pragma once

#include "base/guarded.h"
#include "rules/secret.h"

/* The zero value is empty. */
struct rotations {
    struct map by_path;
};

/* One line of tokens, each of which replaced the one before. It lasts as long as `rotations`. */
struct rotation;

struct rotation *rotations_find(struct rotations *rotations, const char *state_dir,
                                const struct secret_spec *spec, struct slice first_token);

/* From a rotation_begin() that succeeds until rotation_end(). Endpoints take a token that comes
 * twice for stolen, so there can be no other begin meanwhile. */
bool rotation_is_in_use(const struct rotation *rotation);

/* Gives the newest token, or nothing if it is still the first. It fails if the next could not be
 * saved just now. */
MUST_CHECK bool rotation_begin(struct rotation *rotation, struct guarded *newest,
                               struct error *error);

/* `next` is empty if the token stays. If it cannot be saved, it is kept until it can. */
MUST_CHECK bool rotation_end(struct rotation *rotation, struct slice next, struct error *error);

/* Destroys the newest token, and any that is on its way. */
void rotation_forget(struct rotation *rotation);

/* Tries again to save those that could not be. */
void rotations_flush(struct rotations *rotations);
void rotations_free(struct rotations *rotations);

/* What the state folder holds of a sandbox, besides its CA:
 *
 *     sandbox.json   what the API defined, when that expires, and what it has narrowed to
 *     notes.json     its context, and the bytes that it has sent; a power cut may set these back
 *     addresses      its address book
 */
#pragma once

#include "ca/authority.h"
#include "dns/book.h"
#include "rules/standing.h"

/* All zero for a sandbox that has no sandbox.json. It borrows from `json`. */
struct saved {
    json_t *json;
    json_t *definition;
    const char *narrowed_to;
    uint64_t expires_ms;
};

/* The caller releases `saved->json`. On failure errno is the cause. */
MUST_CHECK bool saved_read(const char *state_dir, const char *id, struct saved *saved,
                           struct error *error);
MUST_CHECK bool saved_write(const char *state_dir, const struct standing *standing,
                            uint64_t expires_ms, struct error *error);

/* Appends the id of each sandbox that has a folder, and a NUL after each. */
MUST_CHECK bool saved_list(const char *state_dir, struct buffer *ids, struct error *error);

/* How a sandbox of the file or of the API stands, for commands that ask no gateway. */
struct standing *saved_standing(const struct config *config, const char *id, struct error *error);

/* All that a guest is told of its sandbox: `id`, `ca_pem` and `env`. */
json_t *saved_describe_trust(const struct standing *standing, const struct ca *ca);

struct notes {
    struct buffer context; /* as definition_read_context() gives it */
    uint64_t bytes_up;
};

/* Leaves `notes` empty if there are none. Damaged ones are reported, and taken for none. */
void saved_read_notes(const char *state_dir, const char *id, struct notes *notes);
MUST_CHECK bool saved_write_notes(const char *state_dir, const char *id, const struct notes *notes,
                                  struct error *error);

/* `book` is zeroed, but for its pool. */
MUST_CHECK bool saved_read_book(const char *state_dir, const char *id, struct book *book,
                                struct error *error);
MUST_CHECK bool saved_write_book(const char *state_dir, const char *id, const struct book *book,
                                 struct error *error);

/* What the files behind keyring.h share. Times are the loop's. */
#pragma once

#include "secrets/keyring.h"
#include "secrets/material.h"
#include "secrets/source.h"

/* How long to wait after that many failures in a row. */
static inline uint64_t backoff_ms(unsigned failures)
{
    return size_min(1000U << (size_min(failures, 7) - 1), 60000);
}

struct feed {
    struct keyring_entry *entry;
    const struct source *source; /* NULL for a part that the secret lacks */

    bool has_value;
    struct digest digest; /* of the last value */
    struct guarded fresh; /* that value, until the entry takes it */
    bool has_news;        /* for the entry to clear */
    time_t expires;       /* for the entry to set, if the value says so */

    uint64_t due, read_at, failing_since;
    unsigned failures;
    struct error problem;

    struct stamp stamp;
    bool is_changing;
    bool was_piped; /* its value, which therefore cannot be read again */
    bool is_wanted; /* since the last read began, so that one under way may bring an old value */
    struct command_run *command;
    struct fetch *fetch;
    uint64_t login; /* the serial of the Vault token that it is using */
};

struct keyring_entry {
    struct keyring *keyring;
    const struct secret_spec *spec;
    struct feed feeds[PART_COUNT];

    struct guarded material[PART_COUNT];
    struct digest digest; /* of the value that a revocation would be of; empty if there was none */
    struct rotation *rotation; /* NULL unless that value is a refresh token */
    time_t expires;
    bool is_valid, is_revoked;
    bool is_stale; /* a feed has a value that has not been tried */
    struct error problem;

    enum secret_state state;
    uint64_t serial;
    struct map tokens; /* by scope */
    bool has_mint_failed;
};

/* keyring.c. Has every feed and entry looked at, once the stack has unwound. */
void keyring_wake(struct keyring *keyring);

/* Adds the file's namespace, if it has one. */
void keyring_add_vault_fields(const struct keyring *keyring, struct fields *fields,
                              struct arena *arena);

/* feed.c. The first reads a source that is at hand, and has a slow one read soon. */
void feed_read(struct feed *feed, bool reads_pipes);
void feed_poll(struct feed *feed, bool is_tick);
bool feed_is_busy(const struct feed *feed);
void feed_close(struct feed *feed);

/* entry.c */
struct keyring_entry *entry_new(struct keyring *keyring, const struct secret_spec *spec);
void entry_follow(struct keyring_entry *entry, const struct secret_spec *spec);
void entry_read(struct keyring_entry *entry, bool reads_pipes);
void entry_settle(struct keyring_entry *entry);
void entry_apply_revocations(struct keyring_entry *entry);
struct material entry_material(const struct keyring_entry *entry);
void entry_free(struct keyring_entry *entry);

/* tokens.c */
void tokens_poll(struct keyring_entry *entry);
void tokens_drop_all(struct keyring_entry *entry);

/* mint.c. `problem` is NULL if it succeeded. */
struct minted {
    struct slice value;
    uint64_t lifetime_ms;
    const char *problem;
};

struct minting;
typedef void mint_callback(void *context, const struct minted *result);

/* Unless it fails at once, it calls back once, later. It borrows nothing but the keyring. */
struct minting *mint_start(struct keyring_entry *entry, struct slice scope,
                           const struct grant *grant, mint_callback *callback, void *context,
                           struct error *error);

/* No callback follows. Accepts NULL. */
void mint_abandon(struct minting *minting);

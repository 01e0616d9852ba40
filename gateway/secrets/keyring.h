/* The secrets of a running gateway: their material, kept fresh from its sources, and the tokens
 * that are made from it. Nothing here waits, but for a pipe at the start.
 *
 *   feed.c    follows one source
 *   entry.c   makes a secret of its feeds' values
 *   tokens.c  caches a secret's tokens, and mint.c gets them */
#pragma once

#include "secrets/fetch.h"
#include "secrets/revocations.h"
#include "secrets/rotations.h"

struct keyring_entry;

/* What a worker may be told of a token. It borrows the scope and the value. */
struct token_view {
    struct slice scope;
    enum secret_state state;
    uint64_t serial;
    struct slice value;
    uint64_t usable_ms, fresh_ms; /* for how much longer */
};

struct keyring_events {
    /* Its state or its value has changed, and its tokens are void. */
    void (*on_change)(void *owner);
    void (*on_token)(void *owner, const char *name, const struct token_view *token);
    /* For the audit log. */
    void (*on_action)(void *owner, const char *action, const char *name, bool has_failed);
};

/* The zero value is empty. */
struct keyring {
    struct loop *loop;
    const struct config *config;
    const struct keyring_events *events;
    void *owner;

    struct map entries; /* by name */
    struct fetcher fetcher;
    struct revocations revocations;
    struct rotations rotations;
    uint64_t last_serial;
    bool is_running;
    struct task step;
    struct deadline tick;
};

/* Set the first four members. It reads the files and variables that it can, but no pipe, and is to
 * be freed also after a failure. */
MUST_CHECK bool keyring_open(struct keyring *keyring, const struct fetcher_settings *settings,
                             struct error *error);

/* Commands, Vault and events begin with this. */
void keyring_start(struct keyring *keyring);

/* Keeps what it has of each secret whose definition is the same, and reads every source again. */
void keyring_reconfigure(struct keyring *keyring, const struct config *config);

/* Ends all that keeps the loop running, but for a request that may bring a new refresh token. */
void keyring_stop(struct keyring *keyring);

/* Once the loop has ended. */
void keyring_free(struct keyring *keyring);

struct keyring_entry *keyring_find(const struct keyring *keyring, struct slice name);

/* Whether the secret's files and variables serve, or it is revoked. `spec` is of the keyring's
 * configuration, or of one that may follow it. Until the start, this reads pipes too. The error
 * names the source, so it is not for the API's callers. */
MUST_CHECK bool keyring_can_read(struct keyring *keyring, const struct secret_spec *spec,
                                 struct error *error);

/* The same with no gateway. `*is_short` says that it is a value which masking would find in
 * ordinary text. */
MUST_CHECK bool secret_try(const struct secret_spec *spec, bool *is_short, struct error *error);

/* Whether there is a value to revoke, or has been. */
bool entry_is_known(const struct keyring_entry *entry);

/* The value is out of use even if that cannot be saved, which is the only failure. */
MUST_CHECK bool keyring_revoke(struct keyring *keyring, struct keyring_entry *entry,
                               struct error *error);

enum secret_state entry_state(const struct keyring_entry *entry);

/* It changes with the state and the value. */
uint64_t entry_serial(const struct keyring_entry *entry);

/* Whether requests that need it are failing, and not because it is revoked. */
bool entry_is_unavailable(const struct keyring_entry *entry);

/* Appends what the relay is sent of a secret that is ready: a plain value, or a certificate and its
 * key behind lengths of 2 bytes. Of a kind that has tokens, nothing. */
void entry_write_value(const struct keyring_entry *entry, struct buffer *out);

/* The value of Proxy-Authorization for upstream.proxy, or nothing. */
struct slice keyring_proxy_login(const struct keyring *keyring);

bool entry_has_token(const struct keyring_entry *entry, struct slice scope);

/* The scope's token as it stands, having begun to get a new one if that is due; `on_token` then
 * follows. `rejected` is the serial of one that a host has refused, or 0. For a GitHub App the
 * scope is the `text` of `grant`, and otherwise that is NULL. */
struct token_view entry_want_token(struct keyring_entry *entry, struct slice scope,
                                   const struct grant *grant, uint64_t rejected);

/* What one worker has of the secrets: the values that it was sent, and the tokens that it has asked
 * for. */
#pragma once

#include "base/cursor.h"
#include "base/guarded.h"
#include "base/list.h"
#include "mask/needles.h"
#include "rules/secret.h"

struct worker;

/* What to mask: a value, and the one before it. Either may be NULL. They outlast the values. */
struct recent {
    struct needles *latest, *earlier;
};

/* A secret's value for one scope. One that has no tokens has its own, under the empty scope. */
struct token {
    struct secret *secret;
    struct buffer scope;
    struct guarded value;
    uint64_t serial;
    struct recent recent;

    uint64_t usable_until, renew_at, used_at;
    bool is_asked_for, has_failed;
    struct list waiters;
};

struct secret {
    struct buffer name;
    enum secret_kind kind;
    enum secret_state state;
    uint64_t serial;
    struct map tokens;    /* by scope */
    struct recent recent; /* in any scope, since a guest can have tokens pushed out */
};

/* Embedded, zeroed, by whoever waits. To stop waiting, remove the node. */
struct token_waiter {
    struct node node;
    void (*on_wake)(struct token_waiter *waiter); /* it is time to look again */
};

/* The secret, unless the fault says why it cannot be used. It lasts until the next change. */
struct fault secrets_find(const struct worker *worker, struct slice name, struct secret **out);

/* The scope's token, having asked for a new one if that is due. If it has no value, it has failed
 * or it can be waited for. NULL if there is no room. `mark` is the sandbox's that needs it. */
struct token *secret_want(struct worker *worker, struct secret *secret, struct slice scope,
                          uint32_t mark);

/* A host has refused the token with that serial. */
void secrets_reject(struct worker *worker, struct slice name, struct slice scope, uint64_t serial,
                    uint32_t mark);

/* MESSAGE_SECRET. Those who waited for it move to `woken`. Returns whether it is revoked. */
bool secrets_take_change(struct worker *worker, struct cursor *body, struct list *woken);
void secrets_wake(struct list *waiters);

/* MESSAGE_TOKEN. */
bool secrets_take_token(void *owner, struct cursor *body);

/* Only once nothing waits. */
void secrets_free(struct worker *worker);

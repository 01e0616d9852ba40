/* A secret's tokens, one for each scope: when one is minted, and when it ceases to serve. */
#include <stdlib.h>

#include "base/alloc.h"
#include "base/bucket.h"
#include "secrets/parts.h"

enum {
    MARGIN_MS = 30000, /* a request must still find it valid on arrival */
    REJECTIONS_BURST = 3,
    REJECTION_MS = 10000,
    DERIVED_LIFETIME_MS = 25 * 60 * 60 * 1000
};

struct token {
    struct keyring_entry *entry;
    struct buffer scope;
    struct guarded value;
    uint64_t serial, usable_until, renew_at, wanted_at;

    struct minting *minting;
    bool awaits_turn; /* at a refresh token that another request is using */
    uint64_t started_at;
    unsigned failures;
    struct bucket rejections;
};

static uint64_t now_for(const struct keyring_entry *entry)
{
    return loop_now(entry->keyring->loop);
}

static void release(void *value)
{
    struct token *token = value;
    mint_abandon(token->minting);
    guarded_wipe(&token->value);
    buffer_free(&token->scope);
    free(token);
}

void tokens_drop_all(struct keyring_entry *entry)
{
    map_free(&entry->tokens, release);
    entry->has_mint_failed = false;
}

static void drop_if_expired(struct token *token)
{
    if (now_for(token->entry) >= token->usable_until)
        guarded_wipe(&token->value);
}

static bool is_coming(const struct token *token)
{
    return token->minting || token->awaits_turn;
}

static struct token_view view_of(struct token *token)
{
    uint64_t now = now_for(token->entry);
    struct token_view view = {buffer_view(&token->scope)};
    drop_if_expired(token);
    if (!token->value.len) {
        token->entry->has_mint_failed |= token->failures > 0; /* it may have gone in a back-off */
        view.state = is_coming(token) ? SECRET_PENDING : SECRET_UNAVAILABLE;
        return view;
    }
    view.state = SECRET_READY;
    view.serial = token->serial;
    view.value = guarded_view(&token->value);
    view.usable_ms = token->usable_until - now;
    view.fresh_ms =
        is_coming(token) || token->renew_at <= now ? view.usable_ms : token->renew_at - now;
    return view;
}

/* Its life is counted from when it was asked for. */
static void succeed(struct token *token, struct slice value, uint64_t lifetime_ms)
{
    uint64_t now = now_for(token->entry);
    uint64_t usable_ms = lifetime_ms - size_min(MARGIN_MS, lifetime_ms / 10);
    guarded_set(&token->value, value);
    token->serial = ++token->entry->keyring->last_serial;
    token->usable_until = token->started_at + usable_ms;
    token->renew_at = token->started_at + lifetime_ms / 4 * 3;
    token->failures = 0;
    token->entry->has_mint_failed = false;

    /* However brief it is said to be, those who waited get to use it, and do not mint again. */
    if (token->usable_until < now + 500)
        token->renew_at = token->usable_until = now + 500;
}

static void fail(struct token *token, const char *problem)
{
    report("secret %s: no token: %s", token->entry->spec->name, problem);
    token->renew_at = now_for(token->entry) + backoff_ms(++token->failures);
    drop_if_expired(token);
    token->entry->has_mint_failed = token->value.len == 0;
}

static void audit(const struct token *token)
{
    const struct keyring *keyring = token->entry->keyring;
    keyring->events->on_action(keyring->owner, "token_mint", token->entry->spec->name,
                               token->failures > 0);
}

static void tell(struct token *token)
{
    struct keyring *keyring = token->entry->keyring;
    struct token_view view = view_of(token);
    keyring->events->on_token(keyring->owner, token->entry->spec->name, &view);
    keyring_wake(keyring);
}

static void on_minted(void *context, const struct minted *result)
{
    struct token *token = context;
    token->minting = NULL;
    if (result->problem)
        fail(token, result->problem);
    else
        succeed(token, result->value, result->lifetime_ms);
    audit(token);
    tell(token);
}

static void renew(struct token *token, const struct grant *grant)
{
    struct keyring_entry *entry = token->entry;
    struct slice scope = buffer_view(&token->scope);
    token->started_at = now_for(entry);
    if (entry->spec->kind == SECRET_AWS) {
        struct buffer key = SECRET_BUFFER;
        struct material material = entry_material(entry);
        material_derive_aws_key(&material, scope, &key);
        succeed(token, buffer_view(&key), DERIVED_LIFETIME_MS);
        buffer_free(&key);
        return;
    }

    token->awaits_turn = entry->rotation && rotation_is_in_use(entry->rotation);
    if (token->awaits_turn)
        return;

    struct error error;
    token->minting = mint_start(entry, scope, grant, on_minted, token, &error);
    if (!token->minting) {
        fail(token, error.text);
        audit(token);
    }
}

void tokens_poll(struct keyring_entry *entry)
{
    map_each(item, &entry->tokens) {
        struct token *token = item->value;
        drop_if_expired(token);
        if (!token->awaits_turn)
            continue;
        renew(token, NULL);
        if (!is_coming(token))
            tell(token);
    }
}

/* NULL if there is no room. */
static struct token *add(struct keyring_entry *entry, struct slice scope)
{
    struct token *oldest = NULL;
    if (entry->tokens.count == TOKENS_MAX) {
        map_each(item, &entry->tokens) {
            struct token *token = item->value;
            if (!token->minting && (!oldest || token->wanted_at < oldest->wanted_at))
                oldest = token;
        }
        if (!oldest)
            return NULL;
        release(map_remove(&entry->tokens, buffer_view(&oldest->scope)));
    }
    struct token *token = NEW(struct token);
    token->entry = entry;
    buffer_add(&token->scope, scope);
    map_put(&entry->tokens, scope, token);
    return token;
}

bool entry_has_token(const struct keyring_entry *entry, struct slice scope)
{
    return map_get(&entry->tokens, scope) != NULL;
}

struct token_view entry_want_token(struct keyring_entry *entry, struct slice scope,
                                   const struct grant *grant, uint64_t rejected)
{
    uint64_t now = now_for(entry);
    struct token *token = map_get(&entry->tokens, scope);
    if (!token && entry->state == SECRET_READY)
        token = add(entry, scope);
    if (!token)
        return (struct token_view){scope, SECRET_UNAVAILABLE};

    token->wanted_at = now;
    if (rejected && rejected == token->serial && token->value.len &&
        bucket_add(&token->rejections, now / REJECTION_MS, REJECTIONS_BURST)) {
        guarded_wipe(&token->value);
        token->renew_at = token->failures ? token->renew_at : now;
    }
    if (!token->minting && now >= token->renew_at)
        renew(token, grant);
    return view_of(token);
}

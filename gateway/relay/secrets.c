#include "relay/secrets.h"

#include <stdlib.h>

#include "aws/key.h"
#include "base/alloc.h"
#include "relay/worker.h"

static void recent_add(struct recent *recent, struct needles *needles)
{
    if (!needles || needles == recent->latest)
        return;
    needles_hold(needles);
    needles_free(recent->earlier);
    *recent = (struct recent){needles, recent->latest};
}

static void recent_free(struct recent *recent)
{
    needles_free(recent->latest);
    needles_free(recent->earlier);
}

static void release_token(void *value)
{
    struct token *token = value;
    assert(list_is_empty(&token->waiters));
    guarded_wipe(&token->value);
    recent_free(&token->recent);
    buffer_free(&token->scope);
    free(token);
}

static void remove_token(struct token *token)
{
    release_token(map_remove(&token->secret->tokens, buffer_view(&token->scope)));
}

static bool make_room(struct secret *secret)
{
    if (secret->tokens.count < TOKENS_MAX)
        return true;
    struct token *oldest = NULL;
    map_each(entry, &secret->tokens) {
        struct token *token = entry->value;
        if (list_is_empty(&token->waiters) && !token->has_failed &&
            (!oldest || token->used_at < oldest->used_at))
            oldest = token;
    }
    if (oldest)
        remove_token(oldest);
    return oldest != NULL;
}

static struct token *token_for(struct secret *secret, struct slice scope)
{
    struct token *token = map_get(&secret->tokens, scope);
    if (token || !make_room(secret))
        return token;
    token = NEW(struct token);
    token->secret = secret;
    buffer_add(&token->scope, scope);
    list_init(&token->waiters);
    map_put(&secret->tokens, scope, token);
    return token;
}

/* The part of a value that goes to the origin as it is, and so can come back. Spaces at the ends
 * of a field are not part of it there. */
static struct slice sent_part(enum secret_kind kind, struct slice value)
{
    return slice_trim(kind == SECRET_CERTIFICATE ? S("")
                      : kind == SECRET_AWS       ? aws_key_read(value).session_token
                                                 : value);
}

static bool can_be_value(enum secret_kind kind, struct slice value)
{
    return kind < SECRET_KIND_COUNT &&
           (kind != SECRET_AWS || !value.len || aws_key_is_whole(value));
}

static void set_value(struct worker *worker, struct token *token, struct slice value,
                      uint64_t serial)
{
    guarded_set(&token->value, value);
    if (!value.len || serial == token->serial)
        return;

    /* Every scope of an AWS secret has the same session token. */
    struct secret *secret = token->secret;
    struct slice sent = sent_part(secret->kind, value);
    struct needles *needles = needles_are_for(secret->recent.latest, sent)
                                  ? needles_hold(secret->recent.latest)
                                  : needles_new(sent);
    recent_add(&token->recent, needles);
    recent_add(&secret->recent, needles);
    needles_free(needles);
    token->serial = serial;
    worker->values_taken++;
}

static void release_secret(void *value)
{
    struct secret *secret = value;
    map_free(&secret->tokens, release_token);
    recent_free(&secret->recent);
    buffer_free(&secret->name);
    free(secret);
}

void secrets_free(struct worker *worker)
{
    map_free(&worker->secrets, release_secret);
}

static void void_tokens(struct secret *secret, struct list *woken)
{
    map_each(entry, &secret->tokens) {
        struct token *token = entry->value;
        guarded_wipe(&token->value);
        token->is_asked_for = false;
        list_move(woken, &token->waiters);
    }
}

bool secrets_take_change(struct worker *worker, struct cursor *body, struct list *woken)
{
    struct slice name = cursor_blob(body, 1);
    enum secret_kind kind = (enum secret_kind)cursor_number(body, 1);
    enum secret_state state = (enum secret_state)cursor_number(body, 1);
    uint64_t serial = cursor_number(body, 8);
    struct slice value = cursor_blob(body, 4);
    body->failed |= !can_be_value(kind, value);

    struct secret *secret = map_get(&worker->secrets, name);
    if (body->failed || (secret && secret->serial == serial))
        return false;
    if (secret)
        void_tokens(secret, woken);
    if (secret && !serial)
        release_secret(map_remove(&worker->secrets, name));
    if (!serial)
        return false;

    if (!secret) {
        map_put(&worker->secrets, name, secret = NEW(struct secret));
        buffer_add(&secret->name, name);
    }
    secret->kind = kind;
    secret->state = state;
    secret->serial = serial;
    if (value.len)
        set_value(worker, token_for(secret, S("")), value, serial);
    return state == SECRET_REVOKED;
}

void secrets_wake(struct list *waiters)
{
    struct list woken;
    list_init(&woken);
    list_move(&woken, waiters);
    for (struct node *node; (node = list_shift(&woken));) {
        struct token_waiter *waiter = CONTAINER_OF(node, struct token_waiter, node);
        waiter->on_wake(waiter);
    }
}

bool secrets_take_token(void *owner, struct cursor *body)
{
    struct worker *worker = owner;
    struct secret *secret = map_get(&worker->secrets, cursor_blob(body, 1));
    uint64_t secret_serial = cursor_number(body, 8);
    struct slice scope = cursor_blob(body, 2);
    enum secret_state state = (enum secret_state)cursor_number(body, 1);
    uint64_t serial = cursor_number(body, 8);
    uint64_t usable_ms = cursor_number(body, 4);
    uint64_t fresh_ms = cursor_number(body, 4);
    struct slice value = cursor_blob(body, 4);

    /* If the secret has changed, that news is on its way, and will wake all who wait. */
    struct token *token =
        secret && secret->serial == secret_serial ? token_for(secret, scope) : NULL;
    if (!token)
        return true;
    if (!can_be_value(secret->kind, value))
        return false;
    set_value(worker, token, value, serial);
    token->used_at = loop_now(&worker->loop);
    token->usable_until = token->used_at + usable_ms;
    token->renew_at = token->used_at + fresh_ms;
    token->is_asked_for = state == SECRET_PENDING;
    if (token->is_asked_for)
        return true;

    /* Those who wake may make room for other tokens, but not by removing one that has failed. */
    bool has_failed = token->has_failed = state != SECRET_READY;
    secrets_wake(&token->waiters);
    if (has_failed)
        token->has_failed = false;
    return true;
}

struct fault secrets_find(const struct worker *worker, struct slice name, struct secret **out)
{
    *out = map_get(&worker->secrets, name);
    if (!*out || (*out)->state == SECRET_UNAVAILABLE)
        return fault_of(REASON_SECRET_UNAVAILABLE,
                        "The gateway lacks this host's credential. Try again later.");
    if ((*out)->state == SECRET_REVOKED)
        return fault_of(REASON_REVOKED, "This host's credential has been revoked. Requests fail "
                                        "until the operator supplies a new one.");
    return (struct fault){0};
}

static void ask(struct worker *worker, struct token *token, uint64_t rejected, uint32_t mark)
{
    struct buffer body = {0};
    buffer_add_number(&body, mark, 4);
    buffer_add_blob(&body, buffer_view(&token->secret->name), 1);
    buffer_add_blob(&body, buffer_view(&token->scope), 2);
    buffer_add_number(&body, rejected, 8);
    channel_send(&worker->channel, MESSAGE_WANT_TOKEN, &body);
    token->is_asked_for = true;
}

struct token *secret_want(struct worker *worker, struct secret *secret, struct slice scope,
                          uint32_t mark)
{
    struct token *token = token_for(secret, scope);
    if (!token || !secret_kind_has_tokens(secret->kind))
        return token;

    token->used_at = loop_now(&worker->loop);
    if (token->value.len && token->used_at > token->usable_until)
        guarded_wipe(&token->value);
    bool is_due = !token->value.len || token->used_at > token->renew_at;
    if (is_due && secret->state == SECRET_READY && !token->is_asked_for && !token->has_failed)
        ask(worker, token, 0, mark);
    return token;
}

void secrets_reject(struct worker *worker, struct slice name, struct slice scope, uint64_t serial,
                    uint32_t mark)
{
    struct secret *secret = map_get(&worker->secrets, name);
    struct token *token = secret ? map_get(&secret->tokens, scope) : NULL;
    if (token && secret_kind_is_minted(secret->kind) && token->serial == serial &&
        token->value.len) {
        guarded_wipe(&token->value);
        ask(worker, token, serial, mark);
    }
}

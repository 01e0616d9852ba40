/* Getting what a request's binding sends, and waiting for it if need be. */
#include "aws/key.h"
#include "relay/exchange_parts.h"

enum {
    PATIENCE_MS = 60000 /* enough for a command and then an endpoint, each at its own limit */
};

struct fault exchange_check_secrets(const struct exchange *ex, struct slice secret,
                                    struct slice certificate)
{
    const struct worker *worker = ex->sandbox->worker;
    struct secret *found = NULL;
    struct fault first = secret.len ? secrets_find(worker, secret, &found) : (struct fault){0};
    struct fault second = certificate.len ? secrets_find(worker, certificate, &found) : first;
    return first.reason && second.reason != REASON_REVOKED ? first : second;
}

static struct fault fault_no_token(void)
{
    return fault_of(REASON_SECRET_UNAVAILABLE,
                    "The gateway could not get this host's credential. Try again later.");
}

static void on_patience_gone(struct deadline *deadline)
{
    exchange_finish(CONTAINER_OF(deadline, struct exchange, awaiting), fault_no_token());
}

static void on_wake(struct token_waiter *waiter)
{
    exchange_forward(CONTAINER_OF(waiter, struct exchange, waiter));
}

static struct fault take(struct exchange *ex, struct secret *secret, struct slice scope,
                         const struct token **out)
{
    struct worker *worker = ex->sandbox->worker;
    struct token *token = secret_want(worker, secret, scope, ex->sandbox->mark);
    if (!token || token->has_failed)
        return fault_no_token();
    if (token->value.len) {
        *out = token;
        return (struct fault){0};
    }
    ex->waiter.on_wake = on_wake;
    list_append(&token->waiters, &ex->waiter.node);
    if (!deadline_is_set(&ex->awaiting))
        deadline_set(&worker->loop, &ex->awaiting, PATIENCE_MS, on_patience_gone);
    return (struct fault){0};
}

static struct secret *secret_named(const struct exchange *ex, struct slice name)
{
    return map_get(&ex->sandbox->worker->secrets, name);
}

static struct slice scope_of(struct exchange *ex, const struct secret *secret,
                             const struct credentials *credentials)
{
    if (secret->kind == SECRET_AWS)
        return aws_scope(credentials->now, credentials->plan.region, credentials->plan.service,
                         &ex->arena);
    if (secret->kind == SECRET_REGISTRY)
        return registry_scope(&ex->route.request, &ex->arena);
    return ex->verdict.binding->grant.text;
}

bool exchange_is_waiting(const struct exchange *ex)
{
    return node_is_listed(&ex->waiter.node) || ex->is_gathering;
}

struct fault exchange_get_credentials(struct exchange *ex, struct credentials *out)
{
    const struct binding *binding = ex->verdict.binding;
    struct fault fault = {0};
    if (binding && binding->kind == SLOT_SIGV4)
        fault = exchange_plan_signing(ex, out);
    if (binding && binding->certificate.len && !fault.reason && !exchange_is_waiting(ex))
        fault = take(ex, secret_named(ex, binding->certificate), S(""), &out->certificate);
    if (binding && binding->secret.len && !fault.reason && !exchange_is_waiting(ex)) {
        struct secret *secret = secret_named(ex, binding->secret);
        fault = take(ex, secret, scope_of(ex, secret, out), &out->token);
    }
    if (!exchange_is_waiting(ex))
        deadline_clear(&ex->awaiting);
    return fault;
}

static void seek_recent(struct exchange *ex, const struct recent *recent)
{
    masker_seek(&ex->screen->masker, recent->latest);
    masker_seek(&ex->screen->masker, recent->earlier);
}

void exchange_note_credentials(struct exchange *ex, const struct credentials *credentials)
{
    const struct binding *binding = ex->verdict.binding;
    const struct token *token = credentials->token;
    ex->record.secret = token ? arena_copy(&ex->arena, binding->secret) : S("");
    ex->record.certificate =
        credentials->certificate ? arena_copy(&ex->arena, binding->certificate) : S("");
    ex->token_serial = token ? token->serial : 0;
    ex->token_scope = token ? arena_copy(&ex->arena, buffer_view(&token->scope)) : S("");

    exchange_seek_values(ex);
    if (token && binding->masks)
        seek_recent(ex, &token->recent);
    if (ex->screen)
        masker_keep_sought(&ex->screen->masker);
}

static void seek_values_of(struct exchange *ex, const struct binding *binding)
{
    const struct secret *secret = secret_named(ex, binding->secret);
    const struct token *token = secret ? map_get(&secret->tokens, binding->grant.text) : NULL;
    if (secret && (secret->kind == SECRET_AWS || secret->kind == SECRET_REGISTRY))
        seek_recent(ex, &secret->recent);
    else if (token)
        seek_recent(ex, &token->recent);
}

/* A page that no binding covers may show what another request carried. */
void exchange_seek_values(struct exchange *ex)
{
    const struct request *request = &ex->route.request;
    ex->values_taken = ex->sandbox->worker->values_taken;
    if (request_is_raw(request))
        return;
    if (ex->screen)
        masker_shed(&ex->screen->masker);
    for (const struct binding *binding =
             policy_bindings_for(ex->route.policy, request->destination.host);
         binding; binding = binding->next) {
        if (binding->masks && !ex->screen && !ex->record.status)
            exchange_add_screen(ex);
        if (binding->masks && ex->screen)
            seek_values_of(ex, binding);
    }
}

void exchange_reject_token(struct exchange *ex)
{
    secrets_reject(ex->sandbox->worker, ex->record.secret, ex->token_scope, ex->token_serial,
                   ex->sandbox->mark);
}

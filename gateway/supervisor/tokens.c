/* Between the keyring and the relay. A worker can ask only for a token that a policy in force could
 * send: it never chooses a GitHub App's permissions, and nothing of its choice is signed. */
#include "aws/key.h"
#include "supervisor/state.h"

enum {
    NEW_SCOPES_BURST = 64,
    NEW_SCOPE_MS = 125
};

static struct buffer token_message(const struct keyring *keyring, struct slice name,
                                   const struct token_view *token)
{
    const struct keyring_entry *entry = keyring_find(keyring, name);
    struct buffer body = SECRET_BUFFER;
    buffer_add_blob(&body, name, 1);
    buffer_add_number(&body, entry ? entry_serial(entry) : 0, 8);
    buffer_add_blob(&body, token->scope, 2);
    buffer_add_number(&body, token->state, 1);
    buffer_add_number(&body, token->serial, 8);
    buffer_add_number(&body, token->usable_ms, 4);
    buffer_add_number(&body, token->fresh_ms, 4);
    buffer_add_blob(&body, token->value, 4);
    return body;
}

/* Every worker is told, since each must mask it, and none may go on with one that was refused. */
static void on_token(void *owner, const char *name, const struct token_view *token)
{
    struct supervisor *supervisor = owner;
    if (!map_get(&supervisor->briefing.secrets, slice_of(name)))
        return;
    struct buffer body = token_message(&supervisor->keyring, slice_of(name), token);
    child_broadcast(supervisor, MESSAGE_TOKEN, &body);
}

static void on_change(void *owner)
{
    struct supervisor *supervisor = owner;
    supervisor->briefing.must_resend = true;
    if (supervisor->keyring.is_running)
        jobs_add(supervisor, &supervisor->upkeep);
}

static void on_action(void *owner, const char *action, const char *name, bool has_failed)
{
    struct record record = {.action = slice_of(action), .secret = slice_of(name)};
    if (has_failed) {
        record.reason = REASON_SECRET_UNAVAILABLE;
        record.detail = S("the gateway's own output says why");
    }
    supervisor_audit(owner, NULL, &record);
}

bool tokens_open_keyring(struct supervisor *supervisor, struct error *error)
{
    static const struct keyring_events events = {on_change, on_token, on_action};
    const struct settings *settings = &supervisor->inputs.settings;
    supervisor->keyring =
        (struct keyring){&supervisor->loop, supervisor->config, &events, supervisor};
    return keyring_open(&supervisor->keyring,
                        &(struct fetcher_settings){settings->resolvers, settings->resolver_count,
                                                   &settings->proxy, settings->pool,
                                                   settings->roots},
                        error);
}

static const struct grant *find_grant(const struct sandbox *sandbox, struct slice name,
                                      struct slice scope)
{
    const struct policy *policy = sandbox->briefed;
    for (size_t i = 0; policy && i < policy->binding_count; i++)
        if (slice_equal(policy->bindings[i].secret, name) &&
            slice_equal(policy->bindings[i].grant.text, scope))
            return &policy->bindings[i].grant;
    return NULL;
}

/* For these two kinds the guest's request chooses the scope, so it can make up any number. */
static bool may_have_scope(struct supervisor *supervisor, struct sandbox *sandbox,
                           const struct secret_spec *spec, struct slice scope)
{
    bool is_valid = spec->kind == SECRET_AWS ? aws_scope_is_valid(scope, time(NULL))
                                             : registry_scope_is_valid(scope);
    return is_valid &&
           (entry_has_token(keyring_find(&supervisor->keyring, slice_of(spec->name)), scope) ||
            bucket_add(&sandbox->new_scopes, loop_now(&supervisor->loop) / NEW_SCOPE_MS,
                       NEW_SCOPES_BURST));
}

bool tokens_on_want(void *owner, struct cursor *body)
{
    struct child_link *link = owner;
    struct supervisor *supervisor = link->supervisor;
    struct sandbox *sandbox = registry_find_mark(&supervisor->registry, cursor_number(body, 4));
    struct slice name = cursor_blob(body, 1);
    struct slice scope = cursor_blob(body, 2);
    uint64_t rejected = cursor_number(body, 8);
    if (!sandbox)
        return false;

    const struct secret_spec *spec = config_find_secret(supervisor->config, name);
    bool guest_chooses = spec && (spec->kind == SECRET_AWS || spec->kind == SECRET_REGISTRY);
    const struct grant *grant = find_grant(sandbox, name, guest_chooses ? S("") : scope);

    /* It was asked under an earlier policy. The worker has the new one by now, and looks again. */
    struct token_view token = {scope, grant ? SECRET_UNAVAILABLE : SECRET_READY};
    if (grant && spec && secret_kind_has_tokens(spec->kind) &&
        (!guest_chooses || may_have_scope(supervisor, sandbox, spec, scope)))
        token = entry_want_token(keyring_find(&supervisor->keyring, name), scope, grant, rejected);

    if (token.value.len || token.state == SECRET_PENDING) {
        on_token(supervisor, spec->name, &token);
    } else {
        struct buffer reply = token_message(&supervisor->keyring, name, &token);
        channel_send(&link->channel, MESSAGE_TOKEN, &reply);
    }
    return conn_backlog(link->channel.conn) < 512 * MIB;
}

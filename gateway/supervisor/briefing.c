/* What the supervisor tells a worker. No CA key is among it, nothing that tokens are minted from,
 * and no secret that no guest can use. */
#include <stdlib.h>

#include "base/alloc.h"
#include "supervisor/state.h"

struct tally {
    size_t users;
    const struct policy *policy; /* held; NULL for a secret */
};

static struct tally *tally_of(struct map *tallies, struct slice key)
{
    struct tally *tally = map_get(tallies, key);
    if (!tally)
        map_put(tallies, key, tally = NEW(struct tally));
    return tally;
}

static void release(void *value)
{
    struct tally *tally = value;
    policy_free(tally->policy);
    free(tally);
}

void briefing_free(struct briefing *briefing)
{
    map_free(&briefing->policies, release);
    map_free(&briefing->secrets, release);
}

static void pack_secret(const struct supervisor *supervisor, struct slice name,
                        struct buffer *parts)
{
    const struct secret_spec *spec = config_find_secret(supervisor->config, name);
    const struct keyring_entry *entry = keyring_find(&supervisor->keyring, name);
    bool is_used = entry && map_get(&supervisor->briefing.secrets, name);
    bool is_told = is_used || (entry && entry_state(entry) == SECRET_REVOKED);
    struct buffer value = SECRET_BUFFER;
    if (is_used)
        entry_write_value(entry, &value);

    struct buffer body = SECRET_BUFFER;
    buffer_add_blob(&body, name, 1);
    buffer_add_number(&body, is_told ? spec->kind : 0, 1);
    buffer_add_number(&body, is_told ? entry_state(entry) : 0, 1);
    buffer_add_number(&body, is_told ? entry_serial(entry) : 0, 8);
    buffer_add_blob(&body, buffer_view(&value), 4);
    buffer_free(&value);
    channel_pack(parts, MESSAGE_SECRET, &body);
}

static void pack_shared_terms(const struct supervisor *supervisor, struct buffer *parts)
{
    const struct config *config = supervisor->config;
    struct buffer body = SECRET_BUFFER;
    networks_write(config->upstream.networks, &body);
    buffer_add_blob(&body, keyring_proxy_login(&supervisor->keyring), 4);
    channel_pack(parts, MESSAGE_UPSTREAM, &body);

    struct caps caps = inputs_caps(&supervisor->inputs, config);
    buffer_add(&body, slice_make(&caps, sizeof caps));
    channel_pack(parts, MESSAGE_CAPS, &body);

    for (size_t i = 0; i < config->secret_count; i++)
        pack_secret(supervisor, slice_of(config->secrets[i].name), parts);
}

static void pack_policy(const struct policy *policy, struct buffer *parts)
{
    struct buffer body = {0};
    buffer_add_blob(&body, policy->name, 1);
    buffer_add_blob(&body, policy->text, 4);
    channel_pack(parts, MESSAGE_POLICY, &body);
}

static void pack_sandbox(const struct sandbox *sandbox, struct buffer *parts)
{
    const struct standing *standing = sandbox->standing;
    struct buffer pem = {0};
    struct buffer body = {0};
    ca_write_certificate(sandbox->ca, &pem);
    buffer_add_number(&body, sandbox->mark, 4);
    buffer_add(&body, MAP_KEY(standing->spec.address));
    buffer_add_blob(&body, sandbox->briefed->key, 1);
    buffer_add_number(&body, sandbox->is_narrowing, 1);
    buffer_add_blob(&body, standing->narrowed_to ? standing->spec.policy->key : S(""), 1);
    buffer_add_blob(&body, buffer_view(&sandbox->notes.context), 2);
    buffer_add_blob(&body, buffer_view(&pem), 2);
    buffer_add_blob(&body, buffer_view(&sandbox->book.text), 4);
    struct openings inbound = standing->spec.inbound;
    buffer_add_blob(&body, slice_make(inbound.items, inbound.count * sizeof *inbound.items), 2);
    buffer_free(&pem);
    channel_pack(parts, MESSAGE_SANDBOX, &body);
}

/* Returns the one of its kind that workers have. */
static const struct policy *use_policy(struct supervisor *supervisor, const struct policy *policy,
                                       struct buffer *parts)
{
    struct briefing *briefing = &supervisor->briefing;
    struct tally *tally = tally_of(&briefing->policies, policy->key);
    if (tally->users++ > 0)
        return tally->policy;

    tally->policy = policy_hold(policy);
    pack_policy(policy, parts);
    struct slice name;
    for (size_t at = 0; policy_next_secret(policy, &at, &name);)
        if (tally_of(&briefing->secrets, name)->users++ == 0)
            pack_secret(supervisor, name, parts);
    return policy;
}

static void stop_using_policy(struct supervisor *supervisor, const struct policy *policy,
                              struct buffer *parts)
{
    struct briefing *briefing = &supervisor->briefing;
    if (!policy || --tally_of(&briefing->policies, policy->key)->users > 0)
        return;

    struct slice name;
    for (size_t at = 0; policy_next_secret(policy, &at, &name);) {
        if (--tally_of(&briefing->secrets, name)->users == 0) {
            release(map_remove(&briefing->secrets, name));
            pack_secret(supervisor, name, parts);
        }
    }
    struct buffer body = {0};
    buffer_add_blob(&body, policy->key, 1);
    channel_pack(parts, MESSAGE_POLICY_GONE, &body);
    release(map_remove(&briefing->policies, policy->key));
}

/* All that leave go first, since another may come to the same address. */
static void pack_changed_sandboxes(struct supervisor *supervisor, struct buffer *parts)
{
    list_each(node, &supervisor->registry.changed) {
        const struct sandbox *sandbox = CONTAINER_OF(node, struct sandbox, in_changed);
        if (sandbox->briefed && (sandbox->is_gone || sandbox->has_moved)) {
            struct buffer body = {0};
            buffer_add_number(&body, sandbox->mark, 4);
            channel_pack(parts, MESSAGE_SANDBOX_GONE, &body);
        }
    }
    list_each(node, &supervisor->registry.changed) {
        struct sandbox *sandbox = CONTAINER_OF(node, struct sandbox, in_changed);
        const struct policy *before = sandbox->briefed;
        sandbox->briefed = NULL;
        if (!sandbox->is_gone && sandbox->standing->spec.port) {
            sandbox->briefed = use_policy(supervisor, sandbox->standing->policy, parts);
            pack_sandbox(sandbox, parts);
        }
        stop_using_policy(supervisor, before, parts);
    }
}

/* Wipes `parts`. */
static struct buffer change_of(uint64_t serial, struct buffer *parts)
{
    struct buffer body = {0};
    buffer_add_number(&body, serial, 8);
    buffer_add_blob(&body, buffer_view(parts), 4);
    buffer_wipe(parts);
    return body;
}

bool briefing_send_change(struct supervisor *supervisor, uint64_t serial)
{
    struct buffer parts = {0};
    pack_changed_sandboxes(supervisor, &parts);
    if (supervisor->briefing.must_resend)
        pack_shared_terms(supervisor, &parts);
    supervisor->briefing.must_resend = false;
    if (buffer_len(&parts) == 0)
        return false;

    struct buffer body = change_of(serial, &parts);
    child_broadcast(supervisor, MESSAGE_CHANGE, &body);
    return true;
}

static struct buffer own_networks(const struct supervisor *supervisor)
{
    struct buffer body = {0};
    networks_write(bridge_own_networks(supervisor->bridge), &body);
    return body;
}

static struct buffer audit_state(const struct supervisor *supervisor)
{
    struct buffer body = {0};
    buffer_add_number(&body, supervisor->audit.is_available, 1);
    return body;
}

static struct buffer last_moment(const struct supervisor *supervisor)
{
    struct buffer body = {0};
    buffer_add_number(&body, supervisor->briefing.last_moment, 8);
    return body;
}

void briefing_send_last_moment(struct supervisor *supervisor, uint64_t uptime)
{
    if (uptime == supervisor->briefing.last_moment)
        return;
    supervisor->briefing.last_moment = uptime;
    struct buffer body = last_moment(supervisor);
    child_broadcast(supervisor, MESSAGE_LAST_MOMENT, &body);
}

void briefing_send_own_networks(struct supervisor *supervisor)
{
    struct buffer body = own_networks(supervisor);
    child_broadcast(supervisor, MESSAGE_OWN_NETWORKS, &body);
}

void briefing_send_audit_state(struct supervisor *supervisor)
{
    struct buffer body = audit_state(supervisor);
    child_broadcast(supervisor, MESSAGE_AUDIT_STATE, &body);
}

void briefing_send(struct supervisor *supervisor, struct channel *channel)
{
    struct buffer body = {0};
    supervisor->inputs.settings.bridge_index = bridge_index(supervisor->bridge);
    settings_write(&supervisor->inputs.settings, &body);
    channel_send(channel, MESSAGE_SETTINGS, &body);
    body = own_networks(supervisor);
    channel_send(channel, MESSAGE_OWN_NETWORKS, &body);
    body = audit_state(supervisor);
    channel_send(channel, MESSAGE_AUDIT_STATE, &body);
    body = last_moment(supervisor);
    channel_send(channel, MESSAGE_LAST_MOMENT, &body);

    /* Together they could be larger than one message may be. */
    struct buffer parts = {0};
    map_each(entry, &supervisor->briefing.policies) {
        pack_policy(((const struct tally *)entry->value)->policy, &parts);
        body = change_of(0, &parts);
        channel_send(channel, MESSAGE_CHANGE, &body);
    }
    pack_shared_terms(supervisor, &parts);
    map_each(entry, &supervisor->registry.by_id) {
        const struct sandbox *sandbox = entry->value;
        if (sandbox->briefed)
            pack_sandbox(sandbox, &parts);
    }
    body = change_of(supervisor->jobs.serial, &parts);
    channel_send(channel, MESSAGE_CHANGE, &body);
    channel_send(channel, MESSAGE_START, NULL);
}

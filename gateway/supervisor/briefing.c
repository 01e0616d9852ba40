/* What the supervisor tells a worker. No CA key is among it, and no secret that no guest can use.
 */
#include "supervisor/state.h"

static void send_own_networks(struct supervisor *supervisor, struct channel *channel)
{
    struct buffer body = {0};
    networks_write(bridge_own_networks(supervisor->bridge), &body);
    channel_send(channel, MESSAGE_OWN_NETWORKS, &body);
}

static void send_audit_state(struct supervisor *supervisor, struct channel *channel)
{
    struct buffer body = {0};
    buffer_add_number(&body, supervisor->audit.is_available, 1);
    channel_send(channel, MESSAGE_AUDIT_STATE, &body);
}

void briefing_send_own_networks(struct supervisor *supervisor)
{
    for (unsigned i = 0; i < supervisor->inputs.workers; i++)
        send_own_networks(supervisor, &supervisor->child.links[i].channel);
}

void briefing_send_audit_state(struct supervisor *supervisor)
{
    for (unsigned i = 0; i < supervisor->inputs.workers; i++)
        send_audit_state(supervisor, &supervisor->child.links[i].channel);
}

static void send_secrets(const struct supervisor *supervisor, struct channel *channel)
{
    for (size_t i = 0; i < supervisor->inputs.secret_count; i++) {
        struct slice value = buffer_view(&supervisor->inputs.secrets[i]);
        if (value.len == 0)
            continue;
        struct buffer body = {0};
        buffer_add_blob(&body, slice_of(supervisor->config->secrets[i].name), 1);
        buffer_add_blob(&body, value, 2);
        channel_send(channel, MESSAGE_SECRET, &body);
    }
}

static void send_sandboxes(const struct supervisor *supervisor, struct channel *channel)
{
    struct map policies_sent = {0};
    struct buffer body = {0};
    for (size_t i = 0; i < supervisor->config->sandbox_count; i++) {
        struct sandbox_spec *sandbox = &supervisor->config->sandboxes[i];
        struct slice hash = sandbox->policy->name;
        if (!sandbox->port)
            continue;

        if (!map_get(&policies_sent, hash)) {
            map_put(&policies_sent, hash, sandbox);
            buffer_add_blob(&body, hash, 1);
            buffer_add_blob(&body, sandbox->policy->text, 4);
            channel_send(channel, MESSAGE_POLICY, &body);
        }
        buffer_add_number(&body, bridge_mark_of(i), 4);
        buffer_add(&body, slice_make(&sandbox->address, sizeof sandbox->address));
        buffer_add_blob(&body, hash, 1);
        struct buffer pem = {0};
        ca_write_certificate(supervisor->holdings[i].ca, &pem);
        buffer_add_blob(&body, buffer_view(&pem), 2);
        buffer_free(&pem);
        buffer_add_blob(&body, buffer_view(&supervisor->holdings[i].book.text), 4);
        channel_send(channel, MESSAGE_SANDBOX, &body);
    }
    map_free(&policies_sent, NULL);
}

void briefing_send(struct supervisor *supervisor, struct channel *channel)
{
    struct buffer body = {0};
    supervisor->inputs.settings.bridge_index = bridge_index(supervisor->bridge);
    settings_write(&supervisor->inputs.settings, &body);
    channel_send(channel, MESSAGE_SETTINGS, &body);

    send_own_networks(supervisor, channel);
    send_audit_state(supervisor, channel);
    send_secrets(supervisor, channel);
    send_sandboxes(supervisor, channel);
    channel_send(channel, MESSAGE_START, NULL);
}

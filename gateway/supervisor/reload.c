#include "supervisor/reload.h"

#include "supervisor/roster.h"
#include "supervisor/state.h"

static bool same_text(const char *a, const char *b)
{
    return slice_equal(slice_of(a), slice_of(b));
}

static bool same_words(struct words a, struct words b)
{
    for (size_t i = 0; i < a.count && i < b.count; i++)
        if (!slice_equal(a.items[i], b.items[i]))
            return false;
    return a.count == b.count;
}

#define SAME_BYTES(a, b) (memcmp(&(a), &(b), sizeof(a)) == 0)

static bool same_dhcp(const struct dhcp_settings *a, const struct dhcp_settings *b)
{
    return a->is_on == b->is_on && a->prefix_bits == b->prefix_bits && a->lease_s == b->lease_s &&
           SAME_BYTES(a->router, b->router) && SAME_BYTES(a->dns, b->dns);
}

static void write_proxy(const struct proxy *proxy, struct buffer *out)
{
    buffer_printf(out, "%.*s %u %d", SLICE_ARG(proxy->host), proxy->port, proxy->by_address);
    for (size_t i = 0; i < proxy->exception_count; i++) {
        buffer_add_char(out, ' ');
        host_pattern_write(&proxy->exceptions[i], out);
    }
}

/* Its login can change. */
static bool same_proxy(const struct proxy *a, const struct proxy *b)
{
    struct buffer texts[2] = {0};
    write_proxy(a, &texts[0]);
    write_proxy(b, &texts[1]);
    bool is_same = slice_equal(buffer_view(&texts[0]), buffer_view(&texts[1]));
    buffer_free(&texts[0]);
    buffer_free(&texts[1]);
    return is_same;
}

static bool check_fixed_settings(const struct config *a, const struct config *b,
                                 struct error *error)
{
    const struct {
        const char *key;
        bool is_same;
    } settings[] = {
        {"bridge.name", same_text(a->bridge.name, b->bridge.name)},
        {"bridge.uplink", same_text(a->bridge.uplink, b->bridge.uplink)},
        {"state_dir", same_text(a->state_dir, b->state_dir)},
        {"control.socket", same_text(a->control_socket, b->control_socket)},
        {"control.listen", SAME_BYTES(a->control.listen, b->control.listen)},
        {"audit.file", same_text(a->audit_file, b->audit_file)},
        {"dns.pool", SAME_BYTES(a->pool, b->pool)},
        {"dhcp", same_dhcp(&a->dhcp, &b->dhcp)},
        {"workers", a->workers == b->workers},
        {"relay_user", same_text(a->relay_user, b->relay_user)},
        {"upstream.resolvers", SAME_BYTES(a->upstream.resolvers, b->upstream.resolvers)},
        {"upstream.trust", same_words(a->upstream.trust, b->upstream.trust)},
        {"upstream.timeout", a->upstream.timeout_ms == b->upstream.timeout_ms},
        {"upstream.proxy", same_proxy(&a->upstream.proxy, &b->upstream.proxy)},
        {"fleet.etcd, fleet.name or fleet.prefix", fleet_has_same_source(&a->fleet, &b->fleet)},
        {"fleet.grace", a->fleet.grace_ms == b->fleet.grace_ms},
    };
    for (size_t i = 0; i < COUNT_OF(settings); i++)
        if (!settings[i].is_same)
            return FAIL(error, "%s: a change to %s needs a restart", b->path, settings[i].key);
    return true;
}

/* All that a new file brings, before any of it is in force. */
struct draft {
    struct config *config;
    struct roster roster;
    struct control_keys keys;
    struct fleet_keys fleet_keys;
};

static bool check_secrets(struct draft *draft, struct error *error)
{
    const struct secret_spec *secret = roster_missing_secret(&draft->roster, error);
    if (!secret)
        return true;
    report("%s", error->text);
    return FAIL(error, "%s:%u: the secret %s cannot be read; the gateway's own output says why",
                draft->config->path, secret->line, secret->name);
}

static bool draw_up(struct supervisor *supervisor, struct draft *draft, struct error *error)
{
    if (supervisor->hook.has_failed)
        return FAIL(error, "%s", supervisor->hook.failure.text);

    const struct config *config = draft->config = config_load(supervisor->config->path, error);
    draft->roster = (struct roster){supervisor, config};
    return config && check_fixed_settings(supervisor->config, config, error) &&
           bridge_check(supervisor->bridge, config, error) &&
           roster_add_file(&draft->roster, error) && roster_add_live(&draft->roster, error) &&
           check_secrets(draft, error) && control_keys_load(&draft->keys, config, error) &&
           fleet_keys_load(&draft->fleet_keys, &config->fleet, error);
}

static void install(struct supervisor *supervisor, struct draft *draft)
{
    keyring_reconfigure(&supervisor->keyring, draft->config);
    supervisor->briefing.must_resend = true;
    supervisor->replaced = supervisor->reloaded;
    supervisor->config = supervisor->reloaded = draft->config;
    supervisor->audit.max_size = draft->config->audit_max_size;
    draft->config = NULL;

    roster_install(&draft->roster);
    bridge_reconfigure(supervisor->bridge, supervisor->config);
    control_take_keys(supervisor, &draft->keys);
    fleet_reconfigure(supervisor, &draft->fleet_keys);
}

static enum reload_outcome apply(struct supervisor *supervisor, struct draft *draft, bool may_widen,
                                 struct diff *diff, struct error *error)
{
    if (!draw_up(supervisor, draft, error))
        return RELOAD_INVALID;

    diff_configs(diff, supervisor->config, draft->config);
    roster_diff(&draft->roster, diff);
    if (same_text(supervisor->config->control.client_ca, draft->config->control.client_ca) &&
        !same_text(supervisor->control.keys.client_ca.text, draft->keys.client_ca.text))
        diff_add_widening(diff, "control.client_ca", "trust", "has new contents");
    if (same_text(supervisor->config->fleet.ca, draft->config->fleet.ca) &&
        !same_text(supervisor->fleet.mirror.keys.ca.text, draft->fleet_keys.ca.text))
        diff_add_widening(diff, "fleet.ca", "trust", "has new contents");
    if (diff->is_wider && !may_widen) {
        error_set(error, "the file widens what is allowed, and that needs approval");
        return RELOAD_WIDENS;
    }
    if (diff->is_wider && !supervisor->audit.is_available)
        return RELOAD_NO_AUDIT;
    if (!roster_prepare(&draft->roster, error))
        return RELOAD_INVALID;
    install(supervisor, draft);
    return RELOAD_DONE;
}

enum reload_outcome reload_run(struct supervisor *supervisor, bool may_widen, struct diff *diff,
                               struct error *error)
{
    struct draft draft = {0};
    enum reload_outcome outcome = apply(supervisor, &draft, may_widen, diff, error);
    control_keys_free(&draft.keys);
    fleet_keys_free(&draft.fleet_keys);
    roster_free(&draft.roster);
    config_free(draft.config);
    return outcome;
}

void reload_on_hangup(struct supervisor *supervisor, struct job *job)
{
    (void)job;
    struct diff diff = {0};
    struct error error;
    struct record record = {.action = S("reload"), .caller = S("signal")};
    enum reload_outcome outcome = reload_run(supervisor, false, &diff, &error);
    if (outcome == RELOAD_DONE) {
        report("reloaded %s", supervisor->config->path);
    } else {
        record.reason = diff.is_wider ? REASON_WIDENING_REFUSED : REASON_MALFORMED_REQUEST;
        record.detail = slice_of(error.text);
        report("not reloaded: %s%s", error.text,
               diff.is_wider ? "; \"postern reload\" shows it" : "");
    }
    supervisor_audit(supervisor, NULL, &record);
    diff_free(&diff);
}

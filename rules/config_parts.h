/* What the files that read the configuration share. */
#pragma once

#include "rules/config.h"
#include "rules/setting.h"

/* Checks the version, and that the other keys are among `keys`. */
void config_check_root(struct reader *reader, setting root, const char *keys);

const char *config_read_link_name(struct reader *reader, setting s, const char *fallback);

const char *config_read_path(struct reader *reader, struct config *config, setting s,
                             const char *fallback);

/* Checks that the secrets and policies which `policy` names are in the configuration. */
void config_check_names(struct reader *reader, const struct config *config,
                        const struct policy *policy);

const struct policy *config_require_policy(struct reader *reader, const struct config *config,
                                           struct slice name, unsigned line);
const struct secret_spec *config_require_secret(struct reader *reader, const struct config *config,
                                                struct slice name, unsigned line);

#define SOURCE_KEYS "file env systemd command vault field mount refresh grace"

/* The source that those keys of `group` describe. */
struct source config_read_source(struct reader *reader, setting group, struct config *config);

enum part_form {
    FORM_LINE,
    FORM_DOCUMENT,
    FORM_ID, /* a line that is no secret, so it may also be a string */
};

/* A group that is a source and nothing else. Absent gives SOURCE_NONE. */
struct source config_read_part(struct reader *reader, setting s, struct config *config,
                               enum part_form form);

/* Appends '/' and each segment, escaped. */
void config_add_vault_path(struct reader *reader, setting s, struct slice path, struct buffer *out);

void config_read_vault(struct reader *reader, setting group, struct config *config);

/* Needs `vault` to have been read. */
void config_read_secrets(struct reader *reader, setting group, struct config *config);

/* Checks that the secrets which the binding names are of the kinds that it can send. */
void config_check_kinds(struct reader *reader, const struct config *config,
                        const struct binding *binding);

/* Needs the secrets to have been read. */
void config_read_proxy(struct reader *reader, setting s, struct config *config);

/* Needs the policies to have been read. */
void config_read_control(struct reader *reader, setting group, struct config *config);

/* One IPv4 address that a host on a wire could have. */
struct address config_read_unicast(struct reader *reader, setting s);

void config_read_fleet(struct reader *reader, setting group, struct config *config);
void config_read_caps(struct reader *reader, setting group, struct caps *caps);
void config_read_dhcp(struct reader *reader, setting s, struct dhcp_settings *dhcp);
struct openings config_read_inbound(struct reader *reader, setting list,
                                    const struct config *config);

/* What a sandbox has both in the file and in the API: those keys, but for its id and its policy. */
#define SANDBOX_KEYS "id policy port vlan shared_port mac address inbound labels"
void config_read_sandbox(struct reader *reader, setting s, const struct config *config,
                         struct sandbox_spec *spec);

/* Needs everything else to have been read. */
void config_read_sandboxes(struct reader *reader, setting list, struct config *config);

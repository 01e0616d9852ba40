/* The configuration, validated and with its defaults filled in. It owns all that it points to. */
#pragma once

#include "rules/inbound.h"
#include "rules/secret.h"

#define CONFIG_SIZE_MAX (16 * MIB)

enum {
    SANDBOXES_MAX = 65535,
    SANDBOX_ID_MAX = 64,
    WORKERS_MAX = 64,
    RESOLVERS_MAX = 8,
    ETCD_MEMBERS_MAX = 16,
    LINK_NAME_MAX = 15
};

struct mac {
    uint8_t bytes[6];
};

struct mac_text {
    char text[18];
};

struct mac_text mac_text(const struct mac *mac);

/* The bridge's own address. It never changes, so guests' ARP caches outlive a restart. */
extern const struct mac bridge_mac;

/* An HTTP proxy that upstream connections go through, by CONNECT. */
struct proxy {
    struct slice host; /* a name or an address, followed by a NUL; empty if there is no proxy */
    uint16_t port;
    bool by_address; /* ask it for an address that the guard passed, not for the name */
    struct host_pattern *exceptions;
    size_t exception_count;

    struct slice user;
    const struct secret_spec *secret; /* the password's; NULL with no login */
};

struct label {
    struct slice name, value;
};

struct sandbox_spec {
    const char *id;
    const char *gateway; /* only in a proposal */
    const char *port;    /* NULL when parked */
    uint16_t vlan;       /* 0 for none */
    bool shares_port;
    struct mac mac;
    bool has_address; /* only a parked sandbox may lack one */
    struct address address;
    const struct policy *policy;
    struct openings inbound;
    struct label *labels;
    size_t label_count;
    unsigned line, index; /* in the file, and in its list */
};

#define SANDBOX_ID_RULE "an id is 1 to 64 letters, digits and ._- and starts with a letter or digit"
bool sandbox_id_is_valid(struct slice id);

struct dhcp_settings {
    bool is_on;
    bool is_required; /* the file asks for it, so the gateway does not start without */
    bool has_router;
    unsigned prefix_bits;
    struct address router, dns[4];
    size_t dns_count; /* 0 for the router */
    uint32_t lease_s;
};

/* For each sandbox, but for the last. A rate allows a burst of so many seconds' worth. */
enum {
    CAPS_BURST_S = 4
};

struct caps {
    unsigned connections, handshakes_per_second, certificates_per_second, dns_per_second;
    uint64_t audit_per_second, memory;
    uint64_t total_memory; /* 0 for half of what the machine allows */
};

struct fleet_settings {
    struct service_url *members; /* of etcd */
    size_t member_count;         /* 0 for a gateway that stands alone */
    const char *ca, *certificate, *key;
    struct words sealing_keys;
    const char *name;   /* NULL for the host's */
    const char *prefix; /* ends in a slash */
    uint64_t grace_ms;
    struct networks networks;
};

/* Whether both follow the same keys, at the same members. */
bool fleet_has_same_source(const struct fleet_settings *a, const struct fleet_settings *b);

#define GATEWAY_NAME_RULE                                                                          \
    "a gateway's name is 1 to 64 letters, digits and ._- and starts with a letter or digit"

enum config_role {
    CONFIG_OF_FILE,
    CONFIG_OF_FLEET,   /* a gateway's, with the fleet's policies in place of its own */
    CONFIG_OF_PROPOSAL /* the fleet's policies alone; secrets and ports are for gateways to check */
};

struct config {
    enum config_role role;
    const char *path;
    const char *state_dir, *control_socket, *audit_file;
    const char *relay_user;
    unsigned workers;        /* 0 for one per core */
    uint64_t audit_max_size; /* 0 for no bound */

    struct {
        struct endpoint listen; /* its port is 0 if there is no TCP listener */
        const char *certificate, *key, *client_ca;
        struct words admins, readers;
        const struct policy *ceiling; /* or NULL */
    } control;

    struct {
        const char *name;
        struct words ports; /* shell patterns */
        const char *uplink; /* or NULL */
    } bridge;

    struct network pool;
    struct dhcp_settings dhcp;
    struct caps caps;
    struct fleet_settings fleet;

    struct {
        struct endpoint resolvers[RESOLVERS_MAX];
        size_t resolver_count; /* 0 for the system's */
        struct words trust;    /* none for the system's */
        struct networks networks;
        uint64_t timeout_ms;
        struct proxy proxy;
    } upstream;

    struct {
        struct service_url url;
        const struct secret_spec *login; /* NULL if there is no Vault; `user` is the namespace */
    } vault;

    struct secret_spec *secrets;
    size_t secret_count;
    struct policy **policies;
    size_t policy_count;
    struct sandbox_spec *sandboxes;
    size_t sandbox_count;
    struct arena arena;
};

/* Reads `text` as the contents of the file `path`: errors start with "PATH:LINE:", and relative
 * paths start at its folder. Opens nothing. */
struct config *config_parse(const char *path, struct slice text, struct error *error);

/* The same for the file itself. If it cannot be read, errno is the cause. */
struct config *config_load(const char *path, struct error *error);

void config_free(struct config *config);

/* Fails with the nearest spelling. */
const struct sandbox_spec *config_find_sandbox(const struct config *config, const char *id,
                                               struct error *error);

const struct policy *config_find_policy(const struct config *config, struct slice name);
const struct secret_spec *config_find_secret(const struct config *config, struct slice name);

/* Whether the name matches one of `bridge.ports`. */
bool config_offers_port(const struct config *config, const char *name);

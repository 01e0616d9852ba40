/* What the configuration says of a secret: where its material is kept, and what is made of it. */
#pragma once

#include "rules/judge.h"

enum source_kind {
    SOURCE_NONE,
    SOURCE_TEXT, /* written in the file, so it is an id and no secret */
    SOURCE_FILE,
    SOURCE_SYSTEMD,
    SOURCE_ENV,
    SOURCE_COMMAND,
    SOURCE_VAULT
};

struct source {
    enum source_kind kind;
    const char *name; /* the text, path, credential or variable; in Vault, the API's path */
    const char *field;
    struct words command;
    bool is_document; /* it may have many lines */
    uint64_t refresh_ms, grace_ms;
};

/* Whether a read takes a while, so that nothing but the requests which need it may wait for it. */
static inline bool source_is_slow(const struct source *source)
{
    return source->kind == SOURCE_COMMAND || source->kind == SOURCE_VAULT;
}

/* A URL that the supervisor calls. */
struct service_url {
    struct destination to; /* the host may be an address, and is followed by a NUL */
    struct slice authority, target;
};

/* Takes https://, or http:// with a loopback address. The result lives in `arena`. */
MUST_CHECK bool service_url_parse(struct service_url *out, struct slice text, struct arena *arena);

enum secret_kind {
    SECRET_PLAIN,
    SECRET_CERTIFICATE,
    SECRET_AWS,
    SECRET_OAUTH2,
    SECRET_GOOGLE,
    SECRET_GITHUB_APP,
    SECRET_REGISTRY,
    SECRET_APPROLE, /* Vault's login, which no policy can name */
    SECRET_KIND_COUNT
};

/* Whether the relay asks for its values, one scope at a time. The others are sent to it. */
static inline bool secret_kind_has_tokens(enum secret_kind kind)
{
    return kind >= SECRET_AWS;
}

/* Whether those values come from an endpoint. */
static inline bool secret_kind_is_minted(enum secret_kind kind)
{
    return kind >= SECRET_OAUTH2;
}

/* The places of each kind's sources. The first that it has is the one that a revocation is of. */
enum secret_part {
    PART_MAIN = 0, /* a plain value, a private key, a password or an AppRole's secret id */

    PART_CERTIFICATE = 1,
    PART_ROLE_ID = 1,

    PART_REFRESH_TOKEN = 0,
    PART_CLIENT_SECRET = 1,

    PART_AWS_DOCUMENT = 0,
    PART_AWS_SECRET_KEY = 1,
    PART_AWS_KEY_ID = 2,
    PART_AWS_SESSION_TOKEN = 3,

    PART_COUNT = 4
};

struct secret_spec {
    const char *name;
    enum secret_kind kind;
    struct source parts[PART_COUNT];

    struct service_url endpoint; /* has no host if a Google key is to name it */
    struct slice user;           /* the client's or the app's id, or whom to log in or act as */
    struct slice parameters;     /* to send there: "&KEY=VALUE" for each; for Google, the scopes */
    bool logs_in_by_form;
    struct grant grant;

    /* Equal for two that are the same credential. It leaves out the grant, and what follows. */
    struct slice identity;
    struct host_pattern *hosts; /* those that an inline policy may bind it to */
    size_t host_count;
    unsigned line;
};

/* What a worker is told of a secret, or of one of its tokens. */
enum secret_state {
    SECRET_UNAVAILABLE,
    SECRET_PENDING,
    SECRET_READY,
    SECRET_REVOKED
};

/* For each secret, in the supervisor and in each worker. */
enum {
    TOKENS_MAX = 256
};

/* "repository:NAME:ACTIONS" for a request to a container registry, or nothing if its path names no
 * repository. */
struct slice registry_scope(const struct request *request, struct arena *arena);

/* Whether that function could have given it. */
bool registry_scope_is_valid(struct slice scope);

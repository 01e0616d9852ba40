/* A compiled policy. It is immutable once read, owns everything that it points to, and belongs to
 * one thread. */
#pragma once

#include "base/buffer.h"
#include "base/map.h"
#include "rules/address.h"
#include "rules/path.h"
#include "rules/url.h"

struct words {
    struct slice *items; /* each is followed by a NUL */
    size_t count;
};

bool words_contain(struct words words, struct slice word);

/* The requests that a rule or a binding is about. An empty list means any. */
struct scope {
    struct words methods;
    struct path_pattern *paths;
    size_t path_count;
};

/* Whether some request is in both. */
bool scopes_overlap(const struct scope *a, const struct scope *b);
/* Whether `outer` covers all that `inner` does. It errs towards no. */
bool scope_includes(const struct scope *outer, const struct scope *inner);

enum wildcard {
    WILDCARD_NONE,
    WILDCARD_ONE,  /* "*.": exactly one more label */
    WILDCARD_MANY, /* "**.": one or more */
};

/* In a deny, a scheme or port that was not written stays zero and covers them all. */
struct host_pattern {
    enum scheme scheme;
    enum wildcard wildcard;
    struct slice name; /* without the wildcard */
    uint16_t port;
};

/* Each ignores schemes and ports. */
bool host_names_include(const struct host_pattern *outer, const struct host_pattern *inner);
bool host_names_overlap(const struct host_pattern *a, const struct host_pattern *b);

/* The gateway itself, to each guest, over plain HTTP. */
#define INTERNAL_HOST "postern.internal"

struct rule {
    bool is_deny;
    bool keeps_guest_credentials;
    bool allows_websocket; /* by default, if it lists no methods */
    unsigned line;
    const char *preset; /* the one that it came from, or NULL */
    struct host_pattern host;
    struct scope scope;
    struct networks networks;
    struct slice narrow_to; /* a policy's name, or empty */
    struct rule *next;      /* with the same name, in the order written */

    /* See shortlist.h. A name's first rule is standing, and says whether any are filed. */
    struct rule *next_standing;
    bool has_filed;
};

enum slot_kind {
    SLOT_HEADER,
    SLOT_BASIC,
    SLOT_QUERY,
    SLOT_SIGV4,
    SLOT_NONE, /* it has only a certificate */
};

enum level {
    LEVEL_READ,
    LEVEL_WRITE,
    LEVEL_ADMIN
};

const char *level_name(enum level level);

/* What a GitHub App's token is limited to. An empty list sets no limit. */
struct grant {
    struct words repositories;
    struct permission {
        struct slice name;
        enum level level;
    } * permissions;
    size_t permission_count;
    struct slice text; /* as grant_write() gives it */
};

bool grant_includes(const struct grant *outer, const struct grant *inner);

/* Fills the empty lists of `grant` from `fallback`. The result has no `text`. */
struct grant grant_or_else(const struct grant *grant, const struct grant *fallback);

struct binding {
    unsigned line;
    const char *preset;       /* the one that it came from, or NULL */
    struct host_pattern host; /* always HTTPS, and exact but for SLOT_SIGV4 */
    struct scope scope;
    struct slice secret, certificate; /* secrets' names; one may be empty */
    bool masks;
    enum slot_kind kind;
    struct slice slot;            /* the header's or the parameter's name */
    struct slice prefix;          /* what precedes the value; for SLOT_BASIC, the user name */
    struct slice service, region; /* for SLOT_SIGV4; empty if it is not fixed */
    struct grant grant;
    struct binding *next; /* with the same name and wildcard; no others share a host with these */
};

/* Whether `inner` sends what `outer` does, in the same way, and with no more power. */
bool binding_sends_within(const struct binding *outer, const struct binding *inner);

/* A variable for the guest's environment: a plain one, or a binding's placeholder. */
struct variable {
    struct slice name, value;
    struct variable *next;
};

enum {
    POLICY_HASH_LEN = 16
};

/* From the tightest to the loosest. */
enum mode {
    MODE_ENFORCE,
    MODE_LEARN,   /* names that no allow rule matches are let through */
    MODE_OBSERVE, /* TLS is relayed unopened, and only denies hold */
    MODE_COUNT
};

const char *mode_name(enum mode mode);

/* Budgets for each sandbox. Zero is no limit. */
struct limits {
    uint64_t connections, requests_per_second, bytes_up;
};

struct policy {
    struct slice name;
    struct rule *rules;
    size_t rule_count;
    struct binding *bindings;
    size_t binding_count;
    struct words strip;
    struct variable *variables;
    bool explains_denials;
    enum mode mode;
    unsigned mode_line;
    struct limits limits;

    struct map rules_by_name, bindings_by_name, bindings_by_suffix; /* the first of each chain */
    struct map rules_by_path;
    struct slice text;              /* canonical: no comments, layout or name */
    char hash[POLICY_HASH_LEN + 1]; /* of `text` */
    struct slice key;               /* equal for two with the same name and hash */
    struct arena arena;
    size_t holders;
};

/* Compiles the body of a group of `policies`. Errors start with the line. A policy's own `text`
 * gives the same policy again. */
struct policy *policy_parse(struct slice name, struct slice text, struct error *error);

/* A policy starts with one holder, and is freed with its last. Both accept NULL. */
const struct policy *policy_hold(const struct policy *policy);
void policy_free(const struct policy *policy);

/* The first of the bindings that are about the host, at whatever port; or NULL. */
const struct binding *policy_bindings_for(const struct policy *policy, struct slice host);

/* The same for those that have the pattern's name, and a wildcard if it has one. */
const struct binding *policy_bindings_like(const struct policy *policy,
                                           const struct host_pattern *host);

/* Whether one of its bindings sends that secret. */
bool policy_uses_secret(const struct policy *policy, const char *name);

/* Gives the name of each secret that a binding sends, as often as one does. `*at` starts as 0. */
bool policy_next_secret(const struct policy *policy, size_t *at, struct slice *name);

/* Each writes its argument as the configuration spells it. */
void policy_write(const struct policy *policy, struct buffer *out);
void rule_write(const struct rule *rule, struct buffer *out);
void grant_write(const struct grant *grant, struct buffer *out);
void host_pattern_write(const struct host_pattern *host, struct buffer *out);
void policy_write_string(struct buffer *out, struct slice text);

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
};

enum slot_kind {
    SLOT_HEADER,
    SLOT_BASIC,
    SLOT_QUERY
};

struct binding {
    unsigned line;
    const char *preset;       /* the one that it came from, or NULL */
    struct host_pattern host; /* always HTTPS and exact */
    struct scope scope;
    struct slice secret;
    enum slot_kind kind;
    struct slice slot;    /* the header's or the parameter's name */
    struct slice prefix;  /* what precedes the value; for SLOT_BASIC, the user name */
    struct binding *next; /* with the same name */
};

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

    struct map rules_by_name, bindings_by_name; /* the first of each chain */
    struct slice text;                          /* canonical: no comments, layout or name */
    char hash[POLICY_HASH_LEN + 1];             /* of `text` */
    struct slice key;                           /* equal for two with the same name and hash */
    struct arena arena;
    size_t holders;
};

/* Compiles the body of a group of `policies`. Errors start with the line. A policy's own `text`
 * gives the same policy again. */
struct policy *policy_parse(struct slice name, struct slice text, struct error *error);

/* A policy starts with one holder, and is freed with its last. Both accept NULL. */
const struct policy *policy_hold(const struct policy *policy);
void policy_free(const struct policy *policy);

/* Each writes its argument as the configuration spells it. */
void policy_write(const struct policy *policy, struct buffer *out);
void rule_write(const struct rule *rule, struct buffer *out);
void host_pattern_write(const struct host_pattern *host, struct buffer *out);
void policy_write_string(struct buffer *out, struct slice text);

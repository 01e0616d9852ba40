#include "rules/judge.h"

#include "rules/shortlist.h"

/* A request, with what it could mean to an origin. That is worked out only if a rule asks. */
struct question {
    const struct policy *policy;
    const struct request *request;
    bool hides_method; /* a `_method` query key could make it any method */
    bool has_readings;
    struct path_readings readings;
    struct arena arena;
};

static void question_init(struct question *q, const struct policy *policy,
                          const struct request *request)
{
    q->policy = policy;
    q->request = request;
    q->hides_method = q->has_readings = false;
    q->arena = (struct arena){0};
    for (struct slice query = request->query; query.len && !q->hides_method;)
        q->hides_method = query_key_is(query_next(&query), S("_method"));
}

static const struct path_readings *readings_of(struct question *q)
{
    if (!q->has_readings)
        path_read(&q->readings, q->request->path, &q->arena);
    q->has_readings = true;
    return &q->readings;
}

/* A walk over the rules whose host pattern matches a name, most specific name first. It passes over
 * those that cannot change the outcome; see shortlist.h. */
struct walk {
    const struct policy *policy;
    struct question *question; /* NULL if no path is in question */
    struct slice suffix;
    unsigned labels_dropped;
    const struct rule *standing;
    struct shortlist filed;
};

static void walk_enter_name(struct walk *walk)
{
    struct question *q = walk->question;
    walk->standing = map_get(&walk->policy->rules_by_name, walk->suffix);
    if (q && walk->standing && walk->standing->has_filed)
        walk->filed = shortlist_for(walk->policy, walk->standing, readings_of(q), &q->arena);
}

static struct walk walk_rules(const struct policy *policy, struct slice host, struct question *q)
{
    struct walk walk = {policy, q, host};
    walk_enter_name(&walk);
    return walk;
}

/* The present name's next rule, in the order written. */
static const struct rule *walk_take(struct walk *walk)
{
    const struct rule *standing = walk->standing;
    if (walk->filed.count && (!standing || *walk->filed.rules < standing)) {
        walk->filed.count--;
        return *walk->filed.rules++;
    }
    walk->standing = standing ? standing->next_standing : NULL;
    return standing;
}

static bool wildcard_spans(enum wildcard wildcard, unsigned labels)
{
    return wildcard == WILDCARD_MANY ? labels >= 1 : labels == (wildcard == WILDCARD_ONE ? 1 : 0);
}

static const struct rule *walk_next(struct walk *walk)
{
    while (walk->suffix.len) {
        const struct rule *rule = walk_take(walk);
        if (!rule) {
            slice_split(&walk->suffix, '.');
            walk->labels_dropped++;
            walk_enter_name(walk);
        } else if (wildcard_spans(rule->host.wildcard, walk->labels_dropped)) {
            return rule;
        }
    }
    return NULL;
}

static bool covers_service(const struct host_pattern *pattern, const struct destination *to)
{
    return (!pattern->scheme || pattern->scheme == to->scheme) &&
           (!pattern->port || pattern->port == to->port);
}

/* The next rule that also covers the destination's scheme and port. */
static const struct rule *walk_next_for(struct walk *walk, const struct destination *to)
{
    for (const struct rule *rule; (rule = walk_next(walk));)
        if (covers_service(&rule->host, to))
            return rule;
    return NULL;
}

bool host_pattern_covers(const struct host_pattern *pattern, const struct destination *destination)
{
    unsigned labels = 0;
    for (struct slice suffix = destination->host; suffix.len; slice_split(&suffix, '.'), labels++)
        if (slice_equal(suffix, pattern->name))
            return wildcard_spans(pattern->wildcard, labels) &&
                   covers_service(pattern, destination);
    return false;
}

static bool is_unscoped(const struct rule *rule)
{
    return !rule->scope.methods.count && !rule->scope.path_count;
}

const struct rule *judge_bypassed_rule(const struct policy *policy,
                                       const struct destination *destination)
{
    bool is_web_port = destination->port == 80 || destination->port == 443;
    struct walk walk = walk_rules(policy, destination->host, NULL);
    for (const struct rule *rule; (rule = walk_next(&walk));) {
        bool is_about_http =
            rule->host.scheme ? rule->host.scheme != SCHEME_TCP : !is_unscoped(rule);
        if (is_about_http && (rule->host.port ? rule->host.port == destination->port : is_web_port))
            return rule;
    }
    return NULL;
}

const struct rule *judge_rival_narrowing(const struct policy *policy, const struct rule *rule)
{
    const struct host_pattern *host = &rule->host;
    unsigned labels = host->wildcard != WILDCARD_NONE; /* of its shortest name, past `suffix` */
    for (struct slice suffix = host->name; suffix.len; slice_split(&suffix, '.'), labels++)
        for (const struct rule *other = map_get(&policy->rules_by_name, suffix); other;
             other = other->next)
            if (other->narrow_to.len && !slice_equal(other->narrow_to, rule->narrow_to) &&
                other->host.scheme == host->scheme && other->host.port == host->port &&
                wildcard_spans(other->host.wildcard, labels))
                return other;
    return NULL;
}

static struct verdict refuse(enum reason reason, const struct rule *rule, const char *detail)
{
    return (struct verdict){.fault = fault_of(reason, detail), .rule = rule};
}

static struct verdict refuse_host(void)
{
    return refuse(REASON_HOST_NOT_ALLOWED, NULL,
                  "This sandbox's policy does not allow this host, or not with this scheme and "
                  "port. Use an allowed host, or ask the operator to add this one.");
}

static struct verdict refuse_by(const struct rule *rule)
{
    return refuse(REASON_DENIED_BY_RULE, rule,
                  "A deny rule in this sandbox's policy covers this request. Retrying will not "
                  "help; only the operator can lift it.");
}

static bool is_listed(const struct policy *policy, struct slice host)
{
    struct walk walk = walk_rules(policy, host, NULL);
    for (const struct rule *rule; (rule = walk_next(&walk));)
        if (!rule->is_deny)
            return true;
    return false;
}

/* Lifts a refusal that is for want of an allow rule, if the policy's mode does so. An address in
 * the place of a name is never let through, since the guest would be choosing what is dialled. */
static struct verdict waive(const struct policy *policy, const struct destination *to,
                            struct verdict refusal)
{
    struct hostname name;
    if (policy->mode == MODE_ENFORCE || to->scheme == SCHEME_TCP ||
        !hostname_parse(&name, to->host) || hostname_is_numeric(&name) ||
        (policy->mode == MODE_LEARN &&
         (!slice_has_any(to->host, ".") || is_listed(policy, to->host))))
        return refusal;
    return (struct verdict){.waived = refusal.fault.reason};
}

/* A policy that names itself has nothing to drop to. */
static void note_narrowing(const struct policy *policy, const struct rule *rule,
                           struct slice *narrow_to)
{
    if (rule->narrow_to.len && !slice_equal(rule->narrow_to, policy->name))
        *narrow_to = rule->narrow_to;
}

struct verdict judge_destination(const struct policy *policy, const struct destination *destination)
{
    struct verdict verdict = refuse_host();
    struct walk walk = walk_rules(policy, destination->host, NULL);
    for (const struct rule *rule; (rule = walk_next_for(&walk, destination));) {
        if (rule->is_deny && is_unscoped(rule))
            return refuse_by(rule);
        if (!rule->is_deny && !verdict.rule)
            verdict = (struct verdict){.rule = rule};
        note_narrowing(policy, rule, &verdict.narrow_to);
    }

    /* No allow rule is needed to ask the gateway itself, and none can send that name elsewhere. */
    if (destination_is_internal(destination))
        return destination->scheme == SCHEME_HTTP && destination->port == 80 ? (struct verdict){0}
                                                                             : refuse_host();
    return verdict.rule ? verdict : waive(policy, destination, verdict);
}

struct verdict judge_name(const struct policy *policy, struct slice host)
{
    struct destination internal = {SCHEME_HTTP, host, 80};
    if (destination_is_internal(&internal))
        return judge_destination(policy, &internal);

    struct verdict verdict = refuse_host();
    struct walk walk = walk_rules(policy, host, NULL);
    for (const struct rule *rule; verdict.fault.reason && (rule = walk_next(&walk));) {
        struct destination to = {rule->host.scheme, host, rule->host.port};
        if (!rule->is_deny)
            verdict = judge_destination(policy, &to);
    }

    /* Port 0 is one that no rule names, so only a deny of every port covers it. */
    for (enum scheme scheme = SCHEME_HTTPS;
         policy->mode != MODE_ENFORCE && verdict.fault.reason && scheme <= SCHEME_HTTP; scheme++)
        verdict = judge_destination(policy, &(struct destination){scheme, host, 0});
    return verdict;
}

/* A set of readings: bit n stands for the nth. */
typedef uint64_t reading_set;
#define EVERY_READING UINT64_MAX
static_assert(PATH_READINGS_MAX < 64, "the readings must fit a reading_set");

static bool covers_method(const struct scope *scope, const struct question *q)
{
    for (size_t i = 0; i < scope->methods.count && !q->hides_method; i++)
        if (slice_equal(scope->methods.items[i], q->request->method))
            return true;
    return scope->methods.count == 0;
}

static reading_set complete(reading_set set, struct question *q)
{
    bool is_partial = set && set != EVERY_READING;
    return is_partial && set == (UINT64_C(1) << readings_of(q)->count) - 1 ? EVERY_READING : set;
}

static reading_set covered_readings(const struct scope *scope, struct question *q, bool loosely)
{
    if (scope->path_count == 0)
        return EVERY_READING;

    const struct path_readings *readings = readings_of(q);
    reading_set covered = 0;
    for (size_t r = 0; r < readings->count && !readings->is_unbounded; r++)
        for (size_t p = 0; p < scope->path_count; p++)
            if (path_pattern_matches(&scope->paths[p], readings->items[r], loosely))
                covered |= UINT64_C(1) << r;
    return complete(covered, q);
}

/* A WebSocket sends data both ways, so allowing GET does not allow it. */
static bool allows_method(const struct rule *rule, const struct question *q)
{
    return q->request->is_websocket
               ? rule->allows_websocket && !(rule->scope.methods.count && q->hides_method)
               : covers_method(&rule->scope, q);
}

static bool covers_path(const struct scope *scope, struct question *q)
{
    return covered_readings(scope, q, false) == EVERY_READING;
}

static struct verdict refuse_method(const struct question *q)
{
    if (q->request->is_websocket && !q->hides_method)
        return refuse(REASON_PROTOCOL_NOT_ALLOWED, NULL,
                      "This sandbox's policy allows this host, but not a WebSocket to it. The "
                      "operator can add websocket = true to its rule.");
    return refuse(REASON_METHOD_NOT_ALLOWED, NULL,
                  q->hides_method
                      ? "Methods are restricted on this host, so the _method query key is refused. "
                        "Send the method itself."
                      : "This sandbox's policy allows this host, but not with this method.");
}

static struct verdict refuse_path(struct question *q)
{
    const struct path_readings *readings = readings_of(q);
    if (readings->is_unbounded)
        return refuse(REASON_PATH_NOT_ALLOWED, NULL,
                      "Paths are restricted on this host, and this one has a dot segment or too "
                      "many possible meanings. Send the plain, resolved path.");
    return refuse(REASON_PATH_NOT_ALLOWED, NULL,
                  readings->count > 1
                      ? "This sandbox's policy allows this host, but not every path that an origin "
                        "could take this one for. Avoid needless escapes, '//', ';' and '\\'."
                      : "This sandbox's policy allows this host, but not this path.");
}

/* A deny or a binding that cannot tell whether it applies refuses the request. */
static struct verdict refuse_if_undecidable(const struct scope *scope, struct question *q)
{
    if (scope->methods.count && q->hides_method)
        return refuse_method(q);
    if (scope->path_count && covers_method(scope, q) && readings_of(q)->is_unbounded)
        return refuse_path(q);
    return (struct verdict){0};
}

static struct verdict apply_deny(const struct rule *rule, struct question *q)
{
    if (covers_method(&rule->scope, q) && covered_readings(&rule->scope, q, true))
        return refuse_by(rule);
    return refuse_if_undecidable(&rule->scope, q);
}

/* As with a deny, it is enough that some origin could take the request for one of the rule's. */
static bool may_cover(const struct rule *rule, struct question *q)
{
    return (q->hides_method || allows_method(rule, q) || covers_method(&rule->scope, q)) &&
           (covered_readings(&rule->scope, q, true) || readings_of(q)->is_unbounded);
}

static struct verdict apply_rules(struct question *q, bool *keeps_guest_credentials)
{
    const struct destination *to = &q->request->destination;
    const struct rule *granting = NULL;
    bool has_host = false;
    bool has_method = false;
    reading_set allowed = 0;
    struct slice narrow_to = {0};

    struct walk walk = walk_rules(q->policy, to->host, q);
    for (const struct rule *rule; (rule = walk_next_for(&walk, to));) {
        if (rule->is_deny) {
            struct verdict verdict = apply_deny(rule, q);
            if (verdict.fault.reason)
                return verdict;
            continue;
        }
        has_host = true;
        if (rule->narrow_to.len && may_cover(rule, q))
            note_narrowing(q->policy, rule, &narrow_to);
        if (!allows_method(rule, q))
            continue;
        has_method = true;

        reading_set covered = covered_readings(&rule->scope, q, false);
        if (covered && !granting)
            granting = rule;
        if (covered == EVERY_READING && rule->keeps_guest_credentials)
            *keeps_guest_credentials = true;
        allowed |= covered;
    }

    struct verdict verdict = {.rule = granting};
    if (complete(allowed, q) != EVERY_READING)
        verdict = waive(q->policy, to,
                        !has_host     ? refuse_host()
                        : !has_method ? refuse_method(q)
                                      : refuse_path(q));
    if (!verdict.fault.reason)
        verdict.narrow_to = narrow_to;
    return verdict;
}

static struct verdict answer(struct question *q)
{
    const struct destination *to = &q->request->destination;
    bool keeps_guest_credentials = false;
    struct verdict verdict = apply_rules(q, &keeps_guest_credentials);
    if (verdict.fault.reason)
        return verdict;

    const struct binding *bindings = policy_bindings_for(q->policy, to->host);
    for (const struct binding *binding = bindings; binding; binding = binding->next) {
        if (to->scheme != SCHEME_HTTPS || to->port != binding->host.port)
            continue;
        struct verdict undecidable = refuse_if_undecidable(&binding->scope, q);
        if (undecidable.fault.reason)
            return undecidable;
        if (covers_method(&binding->scope, q) && covers_path(&binding->scope, q))
            verdict.binding = binding;
    }
    if (verdict.binding || !keeps_guest_credentials)
        verdict.bindings = bindings;
    return verdict;
}

struct fault judge_method(struct slice method)
{
    /* HTTP/2 carries any token, and some origins would read "delete" as DELETE. */
    for (size_t i = 0; i < method.len; i++)
        if (ascii_upper(method.data[i]) != method.data[i])
            return fault_of(REASON_METHOD_NOT_ALLOWED, "A method must be written in capitals.");
    if (slice_equal(method, S("PRI")))
        return fault_of(REASON_METHOD_NOT_ALLOWED,
                        "PRI is part of HTTP/2's preface, and no method.");
    if (slice_equal(method, S("CONNECT")) || slice_equal(method, S("TRACE")))
        return fault_of(
            REASON_METHOD_NOT_ALLOWED,
            "CONNECT and TRACE are always refused. Connect to the host directly, with no "
            "proxy setting.");
    return (struct fault){0};
}

struct verdict judge_request(const struct policy *policy, const struct request *request)
{
    struct fault fault = judge_method(request->method);
    if (fault.reason)
        return (struct verdict){.fault = fault};
    const struct destination *to = &request->destination;
    bool is_unopened = to->scheme == SCHEME_HTTPS && policy->mode == MODE_OBSERVE;
    if (request->is_opaque && !is_unopened)
        return refuse(REASON_PROTOCOL_NOT_ALLOWED, NULL, "This sandbox's TLS must be inspected.");
    if (to->scheme == SCHEME_TCP || is_unopened || destination_is_internal(to))
        return judge_destination(policy, to);

    struct question q;
    question_init(&q, policy, request);
    struct verdict verdict = answer(&q);
    arena_free(&q.arena);
    return verdict;
}

bool judge_grants_address(const struct policy *policy, const struct request *request,
                          const struct address *address)
{
    struct question q;
    question_init(&q, policy, request);

    bool is_granted = false;
    struct walk walk = walk_rules(policy, request->destination.host, &q);
    for (const struct rule *rule;
         !is_granted && (rule = walk_next_for(&walk, &request->destination));)
        is_granted =
            networks_contain(rule->networks, address) &&
            (request->is_any || (allows_method(rule, &q) && covers_path(&rule->scope, &q)));
    arena_free(&q.arena);
    return is_granted;
}

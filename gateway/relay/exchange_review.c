/* What becomes of an open exchange when the terms change under it. It goes on only if the same
 * request, made now, would be sent to the same place with nothing more taken out of it. */
#include "relay/exchange_parts.h"
#include "relay/rewrite.h"

struct fault exchange_find_secret(const struct exchange *ex, struct slice name, struct slice *value)
{
    const struct secret *secret = map_get(&ex->sandbox->worker->secrets, name);
    if (!secret)
        return fault_of(REASON_SECRET_UNAVAILABLE, "The gateway lacks this host's credential.");
    if (secret->is_revoked)
        return fault_of(REASON_REVOKED, "This host's credential has been revoked. Requests fail "
                                        "until the operator supplies a new one.");
    *value = buffer_view(&secret->value);
    return (struct fault){0};
}

static bool may_reach(const struct exchange *ex, const struct policy *policy)
{
    return !ex->upload.is_sending || reach_is_permitted(&ex->reach, ex->sandbox->pool.dialler,
                                                        &(struct route){policy, ex->route.request});
}

/* Whether what has been sent could have been under the sandbox's present policy. */
static bool was_sent_rightly(const struct exchange *ex, const struct verdict *verdict)
{
    const struct policy *policy = ex->sandbox->policy;
    struct slice secret = ex->record.secret;
    return (!secret.len || (verdict->binding && slice_equal(verdict->binding->secret, secret))) &&
           may_reach(ex, policy) &&
           !rewrite_removes_more(&ex->head, &ex->route.request,
                                 (struct ruling){ex->route.policy, &ex->verdict},
                                 (struct ruling){policy, verdict});
}

static bool survives_new_policy(struct exchange *ex)
{
    const struct sandbox *sandbox = ex->sandbox;
    struct verdict verdict = judge_request(sandbox->policy, &ex->route.request);
    bool is_sent = ex->upload.is_sending;
    bool fits = !verdict.fault.reason && (!is_sent || was_sent_rightly(ex, &verdict));

    ex->has_narrowed =
        sandbox->is_narrowing && slice_equal(ex->verdict.narrow_to, sandbox->policy->name);
    if (!fits && is_sent && ex->has_narrowed) {
        ex->policy_serial = sandbox->policy_serial;
        ex->is_spared = true;
        return true;
    }
    exchange_adopt(ex, &verdict);
    return fits;
}

void exchange_review(struct exchange *ex)
{
    if (ex->policy_serial == 0)
        return; /* it has no head yet */

    struct fault secret_fault = {0};
    if (ex->record.secret.len)
        secret_fault = exchange_find_secret(ex, ex->record.secret, &(struct slice){0});

    if (secret_fault.reason == REASON_REVOKED)
        exchange_finish(ex, secret_fault);
    else if ((ex->policy_serial != ex->sandbox->policy_serial && !survives_new_policy(ex)) ||
             !may_reach(ex, ex->route.policy))
        exchange_finish(ex, fault_of(REASON_REVOKED, "This sandbox's policy has changed, and no "
                                                     "longer allows this request."));
}

void exchange_revoke(struct exchange *ex)
{
    exchange_finish(ex, fault_of(REASON_REVOKED, "The sandbox was removed, parked or moved."));
}

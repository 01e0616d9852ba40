/* What becomes of an open exchange when the terms change under it. It goes on only if the same
 * request, made now, would be sent to the same place with nothing more taken out of it. */
#include "relay/exchange_parts.h"
#include "relay/rewrite.h"

static bool may_reach(const struct exchange *ex, const struct policy *policy)
{
    return !ex->upload.is_sending || reach_is_permitted(&ex->reach, ex->sandbox->pool.dialler,
                                                        &(struct route){policy, ex->route.request});
}

static bool carried_no_more(const struct exchange *ex, const struct binding *now)
{
    const struct binding *then = ex->verdict.binding;
    struct slice secret = ex->record.secret;
    struct slice certificate = ex->record.certificate;
    if (certificate.len && !(now && slice_equal(now->certificate, certificate)))
        return false;
    return !secret.len ||
           (now && then && slice_equal(now->secret, secret) &&
            grant_includes(&now->grant, &then->grant) && (then->masks || !now->masks));
}

/* Whether what has been sent could have been under the sandbox's present policy. */
static bool was_sent_rightly(const struct exchange *ex, const struct verdict *verdict)
{
    const struct policy *policy = ex->sandbox->policy;
    return carried_no_more(ex, verdict->binding) && may_reach(ex, policy) &&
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

    struct fault secret_fault =
        exchange_check_secrets(ex, ex->record.secret, ex->record.certificate);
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

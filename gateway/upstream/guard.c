#include "upstream/guard.h"

static bool permits_as_is(const struct guard *guard, const struct policy *policy,
                          const struct request *request, const struct address *address)
{
    enum address_class class = address_classify(address);
    if (class == ADDRESS_INVALID || network_contains(&guard->pool, address) ||
        map_get(guard->guests, MAP_KEY(*address)))
        return false;

    if (networks_contain(guard->own, address)) {
        if (request->destination.port == guard->control_port)
            return false;
        class = ADDRESS_SENSITIVE;
    }
    return class == ADDRESS_PUBLIC || !policy ||
           (class == ADDRESS_PRIVATE && networks_contain(guard->allowed, address)) ||
           judge_grants_address(policy, request, address);
}

bool guard_permits(const struct guard *guard, const struct policy *policy,
                   const struct request *request, const struct address *address)
{
    struct address inner;
    return permits_as_is(guard, policy, request, address) &&
           (!address_unwrap(address, &inner) || permits_as_is(guard, policy, request, &inner));
}

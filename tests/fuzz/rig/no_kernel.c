/* All of bridge/bridge.h and supervisor/privileges.h, doing nothing. With these defined here, the
 * code that configures the kernel is not even linked. */
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/alloc.h"
#include "bridge/bridge.h"
#include "supervisor/privileges.h"

struct bridge {
    struct intake intake;
};

struct bridge *bridge_plan(struct loop *loop, const struct config *config,
                           const struct bridge_events *events, void *owner, struct error *error)
{
    static struct bridge bridge;
    bridge.intake.inbound = eventfd(0, 0); /* never readable */
    return &bridge;
}

void bridge_close(struct bridge *bridge)
{
    if (bridge)
        close(bridge->intake.inbound);
}

const struct intake *bridge_intake(const struct bridge *bridge)
{
    return &bridge->intake;
}

uint32_t bridge_mark_after(uint32_t mark)
{
    return mark + 1;
}

bool bridge_build(struct bridge *bridge, unsigned workers, struct error *error)
{
    return true;
}

bool bridge_check(struct bridge *bridge, const struct config *config, struct error *error)
{
    return true;
}

bool bridge_check_seat(struct bridge *bridge, const struct sandbox_spec *sandbox,
                       struct objection *objection)
{
    return true;
}

bool bridge_seat(struct bridge *bridge, uint32_t mark, const struct sandbox_spec *sandbox,
                 struct error *error)
{
    return true;
}

bool bridge_is_attached(const struct bridge *bridge, uint32_t mark)
{
    return true;
}

void bridge_allow_attaching(struct bridge *bridge)
{
}

void bridge_reconfigure(struct bridge *bridge, const struct config *config)
{
}

void bridge_unseat(struct bridge *bridge, uint32_t mark)
{
}

uint32_t bridge_index(const struct bridge *bridge)
{
    return 1;
}

struct networks bridge_own_networks(const struct bridge *bridge)
{
    return (struct networks){0};
}

int intake_drop_log_fd(const struct intake *intake)
{
    return -1;
}

int intake_open_visitor(uint32_t mark, const struct address *client)
{
    return -1;
}

bool privileges_check(struct error *error)
{
    return true;
}

bool privileges_choose_relay_user(const char *name, uid_t *uid, gid_t *gid, struct error *error)
{
    return true;
}

bool privileges_reduce(struct error *error)
{
    return true;
}

bool privileges_guard_memory(struct error *error)
{
    return true;
}

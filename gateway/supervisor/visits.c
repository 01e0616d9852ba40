/* Taking inbound connections, and handing each to the relay. No byte of one is read here. */
#include <fcntl.h>
#include <unistd.h>

#include "channel/visit.h"
#include "supervisor/state.h"

static void on_visitor(void *context, int fd, const union socket_address *peer)
{
    struct supervisor *supervisor = context;
    const struct registry *registry = &supervisor->registry;
    union socket_address dialled = {0};
    getsockname(fd, &dialled.any, &(socklen_t){sizeof dialled});
    struct endpoint to = socket_address_endpoint(&dialled);
    struct address from = socket_address_endpoint(peer).address;

    const struct sandbox_spec *spec = seating_at_address(&registry->seating, &to.address);
    const struct sandbox *sandbox = spec ? registry_find(registry, slice_of(spec->id)) : NULL;
    int guest = sandbox ? intake_open_visitor(sandbox->mark, &from) : -1;
    if (guest < 0) {
        close(fd);
        return;
    }
    /* The kernel takes no packet from the uplink that bears one of the host's own addresses. */
    bool is_from_host = networks_contain(bridge_own_networks(supervisor->bridge), &from);
    struct visit_notice notice = {sandbox->mark, {is_from_host, {from, 128}, to.port}};
    visit_send(supervisor->visits.pair[0], &notice, (struct visit_sockets){fd, guest});
}

bool visits_open(struct supervisor *supervisor, struct error *error)
{
    struct visits *visits = &supervisor->visits;
    if (socketpair(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0, visits->pair) != 0)
        return FAIL_ERRNO(error, "cannot make a socket pair");
    visits->has_pair = true;

    /* The relay's end is for reading alone. */
    int fd = shutdown(visits->pair[1], SHUT_WR) == 0
                 ? fcntl(bridge_intake(supervisor->bridge)->inbound, F_DUPFD_CLOEXEC, 0)
                 : -1;
    return (fd >= 0 &&
            listener_open(&visits->listener, &supervisor->loop, fd, on_visitor, supervisor)) ||
           FAIL_ERRNO(error, "cannot watch for inbound connections");
}

void visits_close(struct supervisor *supervisor)
{
    struct visits *visits = &supervisor->visits;
    listener_close(&visits->listener);
    for (size_t i = 0; visits->has_pair && i < COUNT_OF(visits->pair); i++)
        close(visits->pair[i]);
    visits->has_pair = false;
}

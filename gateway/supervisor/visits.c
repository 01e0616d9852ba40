/* Taking inbound connections, and handing each to the relay. No byte of one is read here. */
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/alloc.h"
#include "channel/visit.h"
#include "supervisor/state.h"

struct entrance {
    struct listener listener;
    struct supervisor *supervisor;
    uint16_t guest_port;
};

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

/* A server that is told "localhost" may bind either address alone. Over loopback a refusal has come
 * by the time that connect() returns. */
static int dial_loopback(struct outpost *guest, uint16_t port)
{
    const struct endpoint v4 = {address_from_v4_number(INADDR_LOOPBACK), port};
    const struct endpoint v6 = {{{[15] = 1}}, port};
    struct pollfd first = {socket_dial_from(guest, SOCK_STREAM, &v4)};
    int second =
        first.fd < 0 || poll(&first, 1, 0) > 0 ? socket_dial_from(guest, SOCK_STREAM, &v6) : -1;
    if (second < 0)
        return first.fd;
    socket_keep_if(false, first.fd);
    return second;
}

static void on_published(void *context, int fd, const union socket_address *peer)
{
    const struct entrance *entrance = context;
    struct supervisor *supervisor = entrance->supervisor;
    const struct sandbox *sandbox =
        registry_find(&supervisor->registry, slice_of(supervisor->config->sandboxes[0].id));
    int guest = sandbox ? dial_loopback(supervisor->embedding->guest, entrance->guest_port) : -1;
    if (guest < 0) {
        close(fd);
        return;
    }
    struct opening wanted = {
        true, {socket_address_endpoint(peer).address, 128}, entrance->guest_port};
    visit_send(supervisor->visits.pair[0], &(struct visit_notice){sandbox->mark, wanted, true},
               (struct visit_sockets){fd, guest});
}

static bool open_entrances(struct supervisor *supervisor)
{
    const struct embedding *embedding = supervisor->embedding;
    if (!embedding || !embedding->published_count)
        return true;
    supervisor->visits.entrances =
        alloc_zeroed(embedding->published_count * sizeof(struct entrance));
    for (size_t i = 0; i < embedding->published_count; i++) {
        struct entrance *entrance = &supervisor->visits.entrances[i];
        *entrance = (struct entrance){.supervisor = supervisor, embedding->published[i].guest_port};
        if (!listener_open(&entrance->listener, &supervisor->loop, embedding->published[i].listener,
                           on_published, entrance))
            return false;
    }
    return true;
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
            listener_open(&visits->listener, &supervisor->loop, fd, on_visitor, supervisor) &&
            open_entrances(supervisor)) ||
           FAIL_ERRNO(error, "cannot watch for inbound connections");
}

void visits_close(struct supervisor *supervisor)
{
    struct visits *visits = &supervisor->visits;
    listener_close(&visits->listener);
    for (size_t i = 0; visits->entrances && i < supervisor->embedding->published_count; i++)
        listener_close(&visits->entrances[i].listener);
    free(visits->entrances);
    visits->entrances = NULL;
    for (size_t i = 0; visits->has_pair && i < COUNT_OF(visits->pair); i++)
        close(visits->pair[i]);
    visits->has_pair = false;
}

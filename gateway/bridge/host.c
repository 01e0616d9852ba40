/* Following the host's own addresses from a bridge that has a network namespace to itself. Upstream
 * connections start on the host, so it is those addresses that the guard must know. */
#include <errno.h>
#include <fcntl.h>
#include <linux/rtnetlink.h>

#include "bridge/state.h"
#include "io/outpost.h"

enum {
    READS_PER_TURN = 64
};

static bool survey_host(struct host *host, struct error *error)
{
    return survey_take(&host->netlink, &host->survey) ||
           FAIL_ERRNO(error, "cannot read the host's routes");
}

static void on_routes_changed(void *context, int events)
{
    (void)events;
    struct bridge *bridge = context;
    int fd = mnl_socket_get_fd(bridge->host.monitor.socket);
    for (int i = 0; i < READS_PER_TURN; i++)
        if (recv(fd, NULL, 0, MSG_TRUNC) < 0 && errno != ENOBUFS)
            break;

    if (survey_host(&bridge->host, &bridge->failure))
        bridge->events->on_own_networks(bridge->owner);
    else
        bridge_give_up(bridge);
}

bool host_follow(struct bridge *bridge, struct error *error)
{
    struct host *host = &bridge->host;
    bool ok = netlink_open_at(&host->monitor, host_outpost, NETLINK_ROUTE,
                              RTMGRP_IPV4_ROUTE | RTMGRP_IPV6_ROUTE) &&
              netlink_open_at(&host->netlink, host_outpost, NETLINK_ROUTE, 0);
    int fd = ok ? fcntl(mnl_socket_get_fd(host->monitor.socket), F_DUPFD_CLOEXEC, 0) : -1;
    host->watch =
        fd < 0 ? NULL : watch_open(bridge->loop, fd, UV_READABLE, on_routes_changed, bridge);
    return host->watch ? survey_host(host, error)
                       : FAIL_ERRNO(error, "cannot watch the host's routes");
}

void host_close(struct host *host)
{
    watch_close(host->watch);
    survey_free(&host->survey);
    netlink_close(&host->monitor);
    netlink_close(&host->netlink);
}

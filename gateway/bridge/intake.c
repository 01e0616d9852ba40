#include "bridge/intake.h"

#include <errno.h>
#include <linux/netfilter/nfnetlink.h>
#include <linux/netfilter/nfnetlink_log.h>
#include <netinet/tcp.h>
#include <netinet/udp.h>
#include <unistd.h>

#include "bridge/numbers.h"
#include "io/socket.h"

static struct address intake_address(void)
{
    struct address address;
    bool is_address = address_parse(&address, S(INTAKE_ADDRESS));
    assert(is_address);
    return address;
}

/* Binds to `*port`, or if that is 0 to a free one, which it reports. */
static bool bind_transparent(int fd, struct address address, uint16_t *port)
{
    union socket_address bound;
    socklen_t len = socket_address_from(&bound, &(struct endpoint){address, *port});
    bool ok = socket_set(fd, IPPROTO_IP, IP_TRANSPARENT, 1) && bind(fd, &bound.any, len) == 0 &&
              getsockname(fd, &bound.any, &len) == 0;
    *port = socket_address_endpoint(&bound).port;
    return ok;
}

/* One sandbox's burst of queries must leave room for the others'. A user namespace gets only what
 * net.core.rmem_max allows. A packet that its sender has asked to have cut into many counts as one
 * against its rate, so it must stay one. */
static bool tune_dns(int fd)
{
    enum {
        QUEUE_SIZE = 4 << 20
    };
    return socket_set(fd, IPPROTO_IP, IP_PKTINFO, 1) && socket_set(fd, IPPROTO_UDP, UDP_GRO, 1) &&
           (socket_set(fd, SOL_SOCKET, SO_RCVBUFFORCE, QUEUE_SIZE) ||
            socket_set(fd, SOL_SOCKET, SO_RCVBUF, QUEUE_SIZE));
}

static int open_transparent(int type, uint16_t *port)
{
    int fd = socket(AF_INET, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    bool ok =
        fd >= 0 && socket_set(fd, SOL_SOCKET, SO_REUSEPORT, 1) &&
        bind_transparent(fd, intake_address(), port) &&
        (type == SOCK_STREAM ? socket_tune_tcp(fd) && listen(fd, SOMAXCONN) == 0 : tune_dns(fd));
    return socket_keep_if(ok, fd);
}

int intake_open_visitor(uint32_t mark, const struct address *client)
{
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    return socket_keep_if(fd >= 0 && socket_tune_tcp(fd) &&
                              socket_set(fd, SOL_SOCKET, SO_MARK, (int)mark) &&
                              socket_set(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1) &&
                              bind_transparent(fd, *client, &(uint16_t){0}),
                          fd);
}

static bool bind_drop_log(struct netlink *netlink)
{
    enum {
        COPY_SIZE = 1500, /* for DHCP; the rules ask for less of what they drop */
        FLUSH_CENTISECONDS = 5
    };
    struct nfgenmsg header = {.version = NFNETLINK_V0, .res_id = htons(DROP_LOG_GROUP)};
    struct nfulnl_msg_config_cmd bind = {NFULNL_CFG_CMD_BIND};
    struct nfulnl_msg_config_mode mode = {htonl(COPY_SIZE), NFULNL_COPY_PACKET};
    struct nlmsghdr *message = netlink_begin(netlink, NFNL_SUBSYS_ULOG << 8 | NFULNL_MSG_CONFIG, 0,
                                             &header, sizeof header);
    mnl_attr_put(message, NFULA_CFG_CMD, sizeof bind, &bind);
    mnl_attr_put(message, NFULA_CFG_MODE, sizeof mode, &mode);
    mnl_attr_put_u32(message, NFULA_CFG_TIMEOUT, htonl(FLUSH_CENTISECONDS));
    if (host_outpost) /* the one command may end sooner than a batch would */
        mnl_attr_put_u32(message, NFULA_CFG_QTHRESH, htonl(1));
    return netlink_call(netlink, NULL, NULL);
}

/* The relay of a supervisor that was just killed holds the group until it has died too. */
static bool open_drop_log(struct netlink *netlink)
{
    enum {
        TRIES_MAX = 100,
        PAUSE_MS = 20
    };
    if (!netlink_open(netlink, NETLINK_NETFILTER, 0))
        return false;
    for (int tries = 1; !bind_drop_log(netlink); tries++) {
        if (errno != EPERM || tries == TRIES_MAX)
            return false;
        uv_sleep(PAUSE_MS);
    }
    return true;
}

/* It never reads, and may stand beside a server that has the port on another interface. With no
 * checksum, no client can trip over one that was left to a virtual NIC. */
static bool open_dhcp(struct intake *intake, const struct dhcp_settings *dhcp, struct error *error)
{
    intake->dhcp = socket(AF_INET, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (intake->dhcp < 0)
        return FAIL_ERRNO(error, "cannot make a socket");
    intake->serves_dhcp =
        dhcp->is_on && socket_set(intake->dhcp, SOL_SOCKET, SO_REUSEADDR, 1) &&
        socket_set(intake->dhcp, SOL_SOCKET, SO_NO_CHECK, 1) &&
        bind_transparent(intake->dhcp, intake_address(), &(uint16_t){DHCP_SERVER_PORT});
    if (intake->serves_dhcp || !dhcp->is_on)
        return true;

    error_set_errno(error,
                    "DHCP cannot be answered from UDP " INTAKE_ADDRESS ":67; bind the host's "
                    "DHCP server to its own interfaces, or set dhcp = false");
    if (!dhcp->is_required)
        report("%s", error->text);
    return !dhcp->is_required;
}

bool intake_open(struct intake *intake, unsigned workers, const struct dhcp_settings *dhcp,
                 struct error *error)
{
    intake->inbound = intake->dhcp = -1;
    while (intake->count < workers) {
        unsigned i = intake->count++;
        intake->dns[i] = -1;
        intake->tcp[i] = open_transparent(SOCK_STREAM, &intake->tcp_port);
        if (intake->tcp[i] < 0)
            return FAIL_ERRNO(error, "cannot listen for guests on " INTAKE_ADDRESS);
        /* A reply's source port is its socket's, so this listener must itself be on port 53. */
        intake->dns[i] = open_transparent(SOCK_DGRAM, &(uint16_t){DNS_PORT});
        if (intake->dns[i] < 0)
            return FAIL_ERRNO(error, "cannot listen on UDP " INTAKE_ADDRESS ":53, which needs "
                                     "CAP_NET_BIND_SERVICE and no DNS server bound to 0.0.0.0");
    }

    /* With a mark of its own, its replies do not inherit the one that turns packets round. */
    intake->inbound = open_transparent(SOCK_STREAM, &intake->inbound_port);
    if (intake->inbound < 0 || !socket_set(intake->inbound, SOL_SOCKET, SO_MARK, MARK_TO_CLIENT))
        return FAIL_ERRNO(error, "cannot listen for inbound connections on " INTAKE_ADDRESS);
    if (!open_dhcp(intake, dhcp, error))
        return false;
    return open_drop_log(&intake->drop_log) ||
           FAIL_ERRNO(error, "cannot read netfilter log group %d", DROP_LOG_GROUP);
}

void intake_close(struct intake *intake)
{
    for (unsigned i = 0; i < intake->count; i++) {
        if (intake->tcp[i] >= 0)
            close(intake->tcp[i]);
        if (intake->dns[i] >= 0)
            close(intake->dns[i]);
    }
    if (intake->count && intake->inbound >= 0)
        close(intake->inbound);
    if (intake->count && intake->dhcp >= 0)
        close(intake->dhcp);
    intake->count = 0;
    netlink_close(&intake->drop_log);
}

int intake_drop_log_fd(const struct intake *intake)
{
    return mnl_socket_get_fd(intake->drop_log.socket);
}

#include "bridge/intake.h"

#include <errno.h>
#include <linux/netfilter/nfnetlink.h>
#include <linux/netfilter/nfnetlink_log.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include "bridge/numbers.h"
#include "io/socket.h"

/* Binds to `*port`, or if that is 0 to a free one, which it reports. */
static int open_transparent(int type, uint16_t *port)
{
    struct endpoint endpoint = {.port = *port};
    union socket_address address;
    bool is_address = address_parse(&endpoint.address, S(INTAKE_ADDRESS));
    socklen_t len = socket_address_from(&address, &endpoint);

    int fd = socket(AF_INET, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    bool ok = is_address && fd >= 0 && socket_set(fd, IPPROTO_IP, IP_TRANSPARENT, 1) &&
              socket_set(fd, SOL_SOCKET, SO_REUSEPORT, 1) && bind(fd, &address.any, len) == 0 &&
              getsockname(fd, &address.any, &len) == 0 &&
              (type == SOCK_STREAM ? socket_tune_tcp(fd) && listen(fd, SOMAXCONN) == 0
                                   : socket_set(fd, IPPROTO_IP, IP_PKTINFO, 1));
    *port = socket_address_endpoint(&address).port;
    return socket_keep_if(ok, fd);
}

static bool bind_drop_log(struct netlink *netlink)
{
    enum {
        HEADERS_SIZE = 64,
        FLUSH_CENTISECONDS = 5
    };
    struct nfgenmsg header = {.version = NFNETLINK_V0, .res_id = htons(DROP_LOG_GROUP)};
    struct nfulnl_msg_config_cmd bind = {NFULNL_CFG_CMD_BIND};
    struct nfulnl_msg_config_mode mode = {htonl(HEADERS_SIZE), NFULNL_COPY_PACKET};
    struct nlmsghdr *message = netlink_begin(netlink, NFNL_SUBSYS_ULOG << 8 | NFULNL_MSG_CONFIG, 0,
                                             &header, sizeof header);
    mnl_attr_put(message, NFULA_CFG_CMD, sizeof bind, &bind);
    mnl_attr_put(message, NFULA_CFG_MODE, sizeof mode, &mode);
    mnl_attr_put_u32(message, NFULA_CFG_TIMEOUT, htonl(FLUSH_CENTISECONDS));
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

bool intake_open(struct intake *intake, unsigned workers, struct error *error)
{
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
    intake->count = 0;
    netlink_close(&intake->drop_log);
}

int intake_drop_log_fd(const struct intake *intake)
{
    return mnl_socket_get_fd(intake->drop_log.socket);
}

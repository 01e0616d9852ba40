#include "channel/visit.h"

#include <stdalign.h>
#include <sys/socket.h>
#include <unistd.h>

struct envelope {
    struct iovec bytes;
    struct msghdr message;
    alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(struct visit_sockets))];
};

static void envelope_init(struct envelope *envelope, struct visit_notice *notice)
{
    *envelope = (struct envelope){.bytes = {notice, sizeof *notice}};
    envelope->message = (struct msghdr){.msg_iov = &envelope->bytes,
                                        .msg_iovlen = 1,
                                        .msg_control = envelope->control,
                                        .msg_controllen = sizeof envelope->control};
}

void visit_send(int fd, const struct visit_notice *notice, struct visit_sockets sockets)
{
    struct envelope envelope;
    struct visit_notice copy = *notice;
    envelope_init(&envelope, &copy);
    struct cmsghdr *header = CMSG_FIRSTHDR(&envelope.message);
    *header = (struct cmsghdr){CMSG_LEN(sizeof sockets), SOL_SOCKET, SCM_RIGHTS};
    memcpy(CMSG_DATA(header), &sockets, sizeof sockets);
    sendmsg(fd, &envelope.message, MSG_DONTWAIT | MSG_NOSIGNAL);
    close(sockets.client);
    close(sockets.guest);
}

bool visit_receive(int fd, struct visit_notice *notice, struct visit_sockets *sockets)
{
    struct envelope envelope;
    envelope_init(&envelope, notice);
    if (recvmsg(fd, &envelope.message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC) != sizeof *notice)
        return false;
    *sockets = (struct visit_sockets){-1, -1};
    const struct cmsghdr *header = CMSG_FIRSTHDR(&envelope.message);
    if (header)
        memcpy(sockets, CMSG_DATA(header),
               size_min(header->cmsg_len - CMSG_LEN(0), sizeof *sockets));
    return true;
}

#include "run/gateway.h"

#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "bridge/veth.h"
#include "io/namespace.h"
#include "supervisor/supervisor.h"

static void on_ready(void *link)
{
    link_send(*(int *)link, NOTE_READY, 0);
}

/* Leaves an outpost on the host and one with the guest, and this thread where the bridge will be.
 */
static bool wire(struct embedding *embedding, int guest_network, struct error *error)
{
    int own = namespace_new_network(error);
    return own >= 0 && (host_outpost = outpost_open(error)) &&
           namespace_enter_network(own, error) &&
           veth_add(RUN_PORT, guest_network, RUN_MAC, error) &&
           namespace_enter_network(guest_network, error) &&
           veth_configure("eth0", RUN_ADDRESS, RUN_ROUTER, error) &&
           (!embedding->published_count || (embedding->guest = outpost_open(error))) &&
           namespace_enter_network(own, error);
}

/* The terminal, its signals and whatever manages the caller are all the command's. */
static bool step_aside(int log, struct error *error)
{
    sigset_t none;
    sigemptyset(&none);
    prctl(PR_SET_NAME, "postern-gateway");
    return (setsid() >= 0 && dup2(log, STDOUT_FILENO) >= 0 && dup2(log, STDERR_FILENO) >= 0 &&
            sigprocmask(SIG_SETMASK, &none, NULL) == 0 && unsetenv("NOTIFY_SOCKET") == 0) ||
           FAIL_ERRNO(error, "cannot detach the gateway");
}

bool gateway_start(struct offspring *gateway, const struct plan *plan, int guest_network, int log,
                   struct error *error)
{
    if (!link_fork(gateway, 0, error))
        return false;
    if (gateway->pid) {
        for (size_t i = 0; i < plan->published_count; i++)
            close(plan->published[i].listener);
        return true;
    }

    struct embedding embedding = {on_ready, &gateway->link, plan->published, plan->published_count};
    bool ok = step_aside(log, error) && wire(&embedding, guest_network, error) &&
              supervisor_run(plan->config, NULL, &embedding, error);
    if (!ok)
        link_send_failure(gateway->link, error);
    outpost_close(embedding.guest);
    outpost_close(host_outpost);
    exit(!ok);
}

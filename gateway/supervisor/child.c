/* Starting the relay, answering it, and seeing it out. The relay is not trusted: it reads guests.
 */
#include <errno.h>
#include <stdio.h>
#include <unistd.h>

#include "rules/judge.h"
#include "supervisor/state.h"

bool child_is_ready(const struct supervisor *supervisor)
{
    for (unsigned i = 0; i < supervisor->inputs.workers; i++)
        if (!supervisor->child.links[i].is_ready)
            return false;
    return supervisor->child.is_running;
}

bool child_has_applied(const struct supervisor *supervisor, uint64_t serial)
{
    /* In a drain, a worker closes its channel when it has cut all. Otherwise it is being killed. */
    const struct child *child = &supervisor->child;
    for (unsigned i = 0; i < supervisor->inputs.workers && child->is_present; i++)
        if (child->links[i].applied < serial &&
            (child->links[i].channel.conn || !supervisor->is_stopping))
            return false;
    return true;
}

void child_broadcast(struct supervisor *supervisor, enum message type, struct buffer *body)
{
    for (unsigned i = 0; i < supervisor->inputs.workers; i++) {
        struct buffer copy = {0};
        buffer_add(&copy, buffer_view(body));
        channel_send(&supervisor->child.links[i].channel, type, &copy);
    }
    buffer_wipe(body);
}

static bool on_applied(void *owner, struct cursor *body)
{
    struct child_link *link = owner;
    uint64_t serial = cursor_number(body, 8);
    if (serial < link->applied || serial > link->supervisor->jobs.serial)
        return false;
    link->applied = serial;
    jobs_on_progress(link->supervisor);
    return true;
}

static bool on_ready(void *owner, struct cursor *body)
{
    (void)body;
    struct child_link *link = owner;
    struct supervisor *supervisor = link->supervisor;
    if (link->is_ready)
        return false;
    link->is_ready = true;
    if (child_is_ready(supervisor) && !supervisor->is_stopping) {
        deadline_clear(&supervisor->child.patience);
        supervisor_on_child_ready(supervisor);
    }
    return true;
}

/* The relay gets certificates for the names that the sandbox's policy lists. Where refusals are
 * explained or waived it gets them for others too, more slowly still. */
static bool keeps_pace(struct supervisor *supervisor, struct sandbox *sandbox, struct slice host,
                       bool is_listed)
{
    enum {
        UNLISTED_NAMES_BURST = 64,
        UNLISTED_NAME_MS = 125
    };
    uint64_t rate = supervisor->config->caps.certificates_per_second;
    return (is_listed ||
            bucket_add(&sandbox->unlisted_names, loop_now(&supervisor->loop) / UNLISTED_NAME_MS,
                       UNLISTED_NAMES_BURST)) &&
           (ca_has_leaf(sandbox->ca, host, time(NULL)) ||
            pace_take(&sandbox->minting, uv_hrtime(), SECOND_NS / rate, CAPS_BURST_S * SECOND_NS));
}

static const struct leaf *mint(struct supervisor *supervisor, struct sandbox *sandbox,
                               struct slice name, bool *is_too_fast)
{
    struct hostname host;
    if (sandbox->is_gone || !hostname_parse(&host, name))
        return NULL;
    const struct policy *policy = sandbox->standing->policy;
    struct verdict verdict = judge_name(policy, hostname_slice(&host));
    if (verdict.fault.reason && !policy->explains_denials)
        return NULL;
    *is_too_fast = !keeps_pace(supervisor, sandbox, hostname_slice(&host),
                               !verdict.fault.reason && !verdict.waived);
    if (*is_too_fast)
        return NULL;

    struct error error;
    const struct leaf *leaf = ca_leaf(sandbox->ca, hostname_slice(&host), time(NULL), &error);
    if (!leaf)
        report("sandbox %s: %s", sandbox->standing->spec.id, error.text);
    return leaf;
}

static bool on_want_leaf(void *owner, struct cursor *body)
{
    struct child_link *link = owner;
    uint64_t ticket = cursor_number(body, 8);
    struct sandbox *sandbox =
        registry_find_mark(&link->supervisor->registry, cursor_number(body, 4));
    struct slice name = cursor_blob(body, 1);
    if (!sandbox)
        return false;

    const struct leaf none = {0};
    bool is_too_fast = false;
    const struct leaf *leaf = mint(link->supervisor, sandbox, name, &is_too_fast);
    leaf = leaf ? leaf : &none;

    struct buffer reply = {0};
    buffer_add_number(&reply, ticket, 8);
    buffer_add_number(&reply, (uint64_t)leaf->renew_at, 8);
    buffer_add_blob(&reply, leaf->certificate, 2);
    buffer_add_blob(&reply, leaf->key, 2);
    buffer_add_number(&reply, is_too_fast, 1);
    channel_send(&link->channel, MESSAGE_LEAF, &reply);
    return conn_backlog(link->channel.conn) < 512 * MIB;
}

static bool on_want_narrowing(void *owner, struct cursor *body)
{
    struct supervisor *supervisor = ((struct child_link *)owner)->supervisor;
    struct sandbox *sandbox = registry_find_mark(&supervisor->registry, cursor_number(body, 4));
    struct slice policy_key = cursor_blob(body, 1);
    struct slice target = cursor_blob(body, 1);
    if (sandbox)
        narrowing_request(supervisor, sandbox, policy_key, target);
    return sandbox != NULL;
}

static bool on_records(void *owner, struct cursor *body)
{
    struct supervisor *supervisor = ((struct child_link *)owner)->supervisor;
    while (body->rest.len) {
        struct record record;
        if (!record_decode(&record, body) || record.event == EVENT_ADMIN ||
            !registry_find_mark(&supervisor->registry, record.mark))
            return false;
        audit_log_add(&supervisor->audit, &record);
    }
    return true;
}

static void check_gone(struct supervisor *supervisor)
{
    struct child *child = &supervisor->child;
    jobs_on_progress(supervisor);
    for (unsigned i = 0; i < supervisor->inputs.workers; i++)
        if (child->links[i].channel.conn)
            return;
    if (!child->is_present || child->process.data)
        return;
    child->is_present = false;
    deadline_clear(&child->patience);
    registry_forget_holdings(&supervisor->registry);
    supervisor_on_child_gone(supervisor);
}

void child_kill(struct supervisor *supervisor)
{
    if (supervisor->child.is_running)
        uv_process_kill(&supervisor->child.process, SIGKILL);
}

static void on_channel_closed(void *owner)
{
    struct child_link *link = owner;
    link->is_ready = false;
    /* Workers leave one by one in a drain. Otherwise, a relay that lacks one is of no use. */
    if (!link->supervisor->is_stopping)
        child_kill(link->supervisor);
    check_gone(link->supervisor);
}

static void on_process_closed(uv_handle_t *handle)
{
    struct supervisor *supervisor = handle->data;
    handle->data = NULL;
    check_gone(supervisor);
}

static void on_process_exit(uv_process_t *process, int64_t status, int signal)
{
    struct child *child = CONTAINER_OF(process, struct child, process);
    child->is_running = false;
    child->exit_status = status;
    child->exit_signal = signal;
    uv_close((uv_handle_t *)process, on_process_closed);
}

static void on_patience_gone(struct deadline *deadline)
{
    report("the relay does not answer; killing it");
    child_kill(CONTAINER_OF(deadline, struct supervisor, child.patience));
}

static uv_stdio_container_t inherit(int fd)
{
    return (uv_stdio_container_t){.flags = UV_INHERIT_FD, .data.fd = fd};
}

/* Executing afresh leaves the relay none of this process's memory or environment. */
static int spawn(struct supervisor *supervisor, const int *channel_fds)
{
    const struct inputs *inputs = &supervisor->inputs;
    const struct intake *intake = bridge_intake(supervisor->bridge);

    uv_stdio_container_t fds[RELAY_FD_FIRST_WORKER + WORKER_FD_COUNT * WORKERS_MAX] = {
        [STDERR_FILENO] = inherit(STDERR_FILENO),
        [RELAY_FD_DROPS] = inherit(intake_drop_log_fd(intake)),
        [RELAY_FD_USAGE] = inherit(supervisor->registry.usage_fd),
        [RELAY_FD_DHCP] = inherit(intake->dhcp),
        [RELAY_FD_VISITS] = inherit(supervisor->visits.pair[1]),
    };
    for (unsigned i = 0; i < inputs->workers; i++) {
        fds[relay_fd(i, WORKER_FD_CHANNEL)] = inherit(channel_fds[i]);
        fds[relay_fd(i, WORKER_FD_TCP)] = inherit(intake->tcp[i]);
        fds[relay_fd(i, WORKER_FD_DNS)] = inherit(intake->dns[i]);
    }

    char numbers[3][16];
    snprintf(numbers[0], sizeof numbers[0], "%u", inputs->workers);
    snprintf(numbers[1], sizeof numbers[1], "%u", inputs->relay_uid);
    snprintf(numbers[2], sizeof numbers[2], "%u", inputs->relay_gid);
    char *args[] = {(char[]){"postern"}, (char[]){"relay"}, numbers[0],
                    numbers[1],          numbers[2],        NULL};

    /* A batch of requests frees hundreds of blocks of a size, and the allocator would cache 7. Only
     * the environment can change that. */
    char tunables[] = "GLIBC_TUNABLES=glibc.malloc.tcache_count=256";
    uv_process_options_t options = {
        .exit_cb = on_process_exit,
        .file = "/proc/self/exe",
        .args = args,
        .env = (char *[]){tunables, NULL},
        .stdio = fds,
        .stdio_count = relay_fd(inputs->workers, 0),
    };
    return outpost_spawn(host_outpost, &supervisor->loop, &supervisor->child.process, &options);
}

/* Returns the relay's end, or -1. */
static int open_link(struct supervisor *supervisor, struct child_link *link)
{
    static const struct channel_role role = {
        .handlers =
            {
                [MESSAGE_READY] = on_ready,
                [MESSAGE_APPLIED] = on_applied,
                [MESSAGE_WANT_LEAF] = on_want_leaf,
                [MESSAGE_WANT_TOKEN] = tokens_on_want,
                [MESSAGE_WANT_NARROWING] = on_want_narrowing,
                [MESSAGE_RECORDS] = on_records,
            },
        .body_max = 64 * KIB,
        .on_closed = on_channel_closed,
    };

    int pair[2];
    *link = (struct child_link){.supervisor = supervisor};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) != 0)
        return -1;
    if (channel_open(&link->channel, &supervisor->loop, pair[0], &role, link))
        briefing_send(supervisor, &link->channel);
    return pair[1];
}

void child_start(struct supervisor *supervisor)
{
    struct child *child = &supervisor->child;
    unsigned workers = supervisor->inputs.workers;
    int channel_fds[WORKERS_MAX] = {0};
    for (unsigned i = 0; i < workers; i++)
        channel_fds[i] = open_link(supervisor, &child->links[i]);

    int status = spawn(supervisor, channel_fds);
    for (unsigned i = 0; i < workers; i++)
        if (channel_fds[i] >= 0)
            close(channel_fds[i]);

    child->process.data = supervisor;
    child->is_present = child->is_running = true;
    loop_update_now(&supervisor->loop);
    deadline_set(&supervisor->loop, &child->patience, PATIENCE_MS, on_patience_gone);
    if (status != 0) {
        report("cannot start the relay: %s", uv_strerror(status));
        on_process_exit(&child->process, 127, 0);
    }
}

void child_drain(struct supervisor *supervisor, bool lets_requests_finish)
{
    struct buffer body = {0};
    buffer_add_number(&body, lets_requests_finish, 1);
    child_broadcast(supervisor, MESSAGE_DRAIN, &body);
    deadline_set(&supervisor->loop, &supervisor->child.patience, PATIENCE_MS, on_patience_gone);
}

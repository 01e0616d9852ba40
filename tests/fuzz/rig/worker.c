#include "rig/worker.h"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "aws/key.h"
#include "fuzz.h"
#include "relay/guest.h"

enum {
    FIXED_FDS_END = RELAY_FD_FIRST_WORKER + WORKER_FD_COUNT,
    TOKEN_LIFE_MS = 30000
};

static struct {
    struct worker worker;
    struct peer *supervisor;
    struct slice briefing;
    void (*drive)(void);
    int drops_fd;
    struct endpoint dialled;
    uint64_t last_token;
    struct buffer records;
} run;

/* A relay finds its descriptors by number, so from before main() nothing else may get those. */
__attribute__((constructor)) static void reserve_descriptors(void)
{
    int idle = eventfd(0, 0);
    for (int fd = RELAY_FD_DROPS; fd < FIXED_FDS_END; fd++)
        dup2(idle, fd);
    if (idle >= FIXED_FDS_END)
        close(idle);
}

WRAP(getsockname);
WRAP(getsockopt);

int fake_getsockopt(int fd, int level, int name, void *value, socklen_t *len)
{
    if (level != SOL_SOCKET || name != SO_MARK)
        return real_getsockopt(fd, level, name, value, len);
    *(uint32_t *)value = GUEST_MARK;
    return 0;
}

int fake_getsockname(int fd, __SOCKADDR_ARG address, socklen_t *len)
{
    union socket_address *out = NULL;
    memcpy(&out, &address, sizeof address); /* glibc makes it a union of pointers */
    *len = socket_address_from(out, &run.dialled);
    return 0;
}

static void give_leaf(struct cursor *want)
{
    struct buffer body = {0};
    buffer_add(&body, cursor_bytes(want, 8));
    buffer_add_number(&body, INT32_MAX, 8);
    buffer_add_blob(&body, S("certificate"), 2);
    buffer_add_blob(&body, S("key"), 2);
    buffer_add_number(&body, false, 1);
    rig_write_message(run.supervisor, MESSAGE_LEAF, &body);
}

static void give_token(struct cursor *want)
{
    cursor_bytes(want, 4);
    struct slice name = cursor_blob(want, 1);
    struct slice scope = cursor_blob(want, 2);
    const struct secret *secret = map_get(&run.worker.secrets, name);
    if (!secret)
        return;

    struct buffer value = {0};
    struct buffer body = {0};
    if (secret->kind == SECRET_AWS)
        aws_key_derive(&(struct aws_credentials){S("AKID"), S(MATERIAL), S(KEY)}, scope, &value);
    else
        buffer_add(&value, S(KEY));
    buffer_add_blob(&body, name, 1);
    buffer_add_number(&body, secret->serial, 8);
    buffer_add_blob(&body, scope, 2);
    buffer_add_number(&body, SECRET_READY, 1);
    buffer_add_number(&body, ++run.last_token, 8);
    buffer_add_number(&body, TOKEN_LIFE_MS, 4);
    buffer_add_number(&body, TOKEN_LIFE_MS / 2, 4);
    buffer_add_blob(&body, buffer_view(&value), 4);
    buffer_free(&value);
    rig_write_message(run.supervisor, MESSAGE_TOKEN, &body);
}

static void fail_to_narrow(struct cursor *want)
{
    struct buffer body = {0};
    buffer_add(&body, cursor_bytes(want, 4));
    buffer_add_number(&body, false, 1);
    rig_write_message(run.supervisor, MESSAGE_NARROWED, &body);
}

/* The real one would end a relay whose message is longer. */
static void on_wants(struct peer *supervisor)
{
    struct slice rest = slice_skip(buffer_view(&supervisor->received), supervisor->taken);
    enum message type;
    for (struct cursor body; rig_next_message(&rest, &type, &body);) {
        REQUIRE(type >= MESSAGE_READY && type < MESSAGE_COUNT && body.rest.len <= 64 * KIB);
        if (type == MESSAGE_WANT_LEAF)
            give_leaf(&body);
        else if (type == MESSAGE_WANT_TOKEN)
            give_token(&body);
        else if (type == MESSAGE_WANT_NARROWING)
            fail_to_narrow(&body);
    }
    supervisor->taken = buffer_len(&supervisor->received) - rest.len;
}

struct peer *rig_supervisor(void)
{
    return run.supervisor;
}

struct peer *rig_connect(struct slice host, uint16_t port)
{
    const uint32_t mark = GUEST_MARK;
    const struct sandbox *sandbox = map_get(&run.worker.sandboxes_by_mark, MAP_KEY(mark));
    int fd = -1;
    struct peer *guest = sandbox ? peer_open(&fd) : NULL;
    if (!guest)
        return NULL;

    union socket_address source;
    socket_address_from(&source, &(struct endpoint){sandbox->address, 40000});
    run.dialled = (struct endpoint){book_address_of(&sandbox->book, host), port};
    guest->port = port;
    guest_accept(&run.worker, fd, &source);
    world_settle();
    return guest;
}

static void add_extension(struct buffer *out, uint64_t type, struct slice before, struct slice item,
                          size_t width)
{
    size_t len = before.len + width + item.len;
    buffer_add_number(out, type, 2);
    buffer_add_number(out, 2 + len, 2);
    buffer_add_number(out, len, 2);
    buffer_add(out, before);
    buffer_add_blob(out, item, width);
}

struct peer *rig_connect_tls(struct slice host, struct slice protocol)
{
    static const char empty_start[2 + 32 + 1 + 2 + 1];
    struct buffer extensions = {0};
    struct buffer hello = {0};
    add_extension(&extensions, 0, S("\0"), slice_first(host, 300), 2);
    add_extension(&extensions, 16, S(""), protocol, 1);
    size_t len = sizeof empty_start + 2 + buffer_len(&extensions);
    buffer_add(&hello, S("\x16\x03\x01"));
    buffer_add_number(&hello, 4 + len, 2);
    buffer_add_number(&hello, 1 << 24 | len, 4);
    buffer_add(&hello, slice_make(empty_start, sizeof empty_start));
    buffer_add_blob(&hello, buffer_view(&extensions), 2);

    struct peer *guest = rig_connect(host, 443);
    if (guest)
        guest->speaks_tls = true;
    peer_write(guest, buffer_view(&hello));
    world_settle();
    buffer_free(&extensions);
    buffer_free(&hello);
    return guest;
}

void rig_log_drops(struct slice netlink_messages)
{
    send(run.drops_fd, netlink_messages.data, netlink_messages.len, 0);
    world_settle();
}

const struct record *rig_records(size_t *count)
{
    struct slice rest = buffer_view(&run.supervisor->received);
    enum message type;
    buffer_clear(&run.records);
    for (struct cursor body; rig_next_message(&rest, &type, &body);) {
        while (type == MESSAGE_RECORDS && body.rest.len) {
            struct record record;
            REQUIRE(record_decode(&record, &body) && record.event != EVENT_ADMIN);
            buffer_add(&run.records, slice_make(&record, sizeof record));
        }
    }
    *count = buffer_len(&run.records) / sizeof(struct record);
    return (const void *)run.records.data;
}

static void drive_and_stop(void)
{
    peer_send(run.supervisor, run.briefing);
    CHECK(run.worker.channel.conn, "the worker refused what the supervisor told it");
    run.drive();

    struct buffer at_once = {0};
    buffer_add_number(&at_once, false, 1);
    rig_write_message(run.supervisor, MESSAGE_DRAIN, &at_once);
    world_settle();
    peer_finish(run.supervisor); /* in case that was taken for the rest of another message */

    /* Peers hear what is still owed to them. */
    for (size_t i = 0; i < world.peer_count; i++)
        world.peers[i].is_stalled = false;
    world_settle();
    for (size_t i = 0; i < world.peer_count; i++)
        peer_hang_up(&world.peers[i]);
}

static void move_descriptor(int from, int to)
{
    REQUIRE(dup2(from, to) == to && close(from) == 0);
}

void rig_work(struct slice briefing, void (*drive)(void))
{
    struct error error;
    int channel_fd = -1;
    int drops[2];
    world_reset();
    world.drive = drive_and_stop;
    run.briefing = briefing;
    run.drive = drive;
    run.last_token = 0;
    run.supervisor = peer_open(&channel_fd);
    run.supervisor->on_data = on_wants;
    move_descriptor(channel_fd, relay_fd(0, WORKER_FD_CHANNEL));
    REQUIRE(socketpair(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK, 0, drops) == 0);
    move_descriptor(drops[0], RELAY_FD_DROPS);
    run.drops_fd = drops[1];

    int usage_fd = usage_create(&error);
    run.worker = (struct worker){.worker_count = 1, .usage = usage_map(usage_fd, &error)};
    CHECK(run.worker.usage && worker_run(&run.worker, &error), "%s", error.text);
    for (size_t i = 0; i < RESOURCE_COUNT; i++)
        REQUIRE(run.worker.usage[USAGE_TOTAL].holdings.of[i] == 0);

    usage_unmap(run.worker.usage);
    close(usage_fd);
    close(run.drops_fd);
    reserve_descriptors();
}

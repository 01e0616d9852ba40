#include "rig/world.h"

#include <errno.h>
#include <poll.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/random.h"
#include "fuzz.h"
#include "io/socket.h"
#include "upstream/resolver.h"

enum {
    TURNS_MAX = 100000,
    READ_SIZE = 16384,
    SOCKET_ROOM = 16384,     /* small, so that a peer which stalls is soon felt */
    FIRST_HOST = 0xcb007101, /* 203.0.113.1 */
    FORBIDDEN_HOST = 0x0a000001,
    START_TIME = 1767225600, /* 2026 */
    START_MS = 1000000,
    READING_NS = 10000 /* what each look at the fine clock takes, so that turns do end */
};

struct world world;

static struct {
    uint64_t now_ms, readings, random;
    uv_timer_t *timer;
    uv_timer_cb on_timer;
    uint64_t timer_due;
    struct hostname hosts[PEERS_MAX]; /* in the order of their addresses */
    uint32_t host_count;
} hidden;

WRAP(alloc_keep_reserve);
WRAP(loop_run);
WRAP(random_fill);
WRAP(resolver_lookup);
WRAP(socket_dial);
WRAP(time);
WRAP(uv_hrtime);
WRAP(uv_now);
WRAP(uv_timer_start);

/* Under ASan, it would be most of the cost of an input. */
bool fake_alloc_keep_reserve(void)
{
    return true;
}

void fake_loop_run(struct loop *loop)
{
    world.loop = loop;
    world.drive();
    world_settle();
    CHECK(!uv_loop_alive(&loop->uv), "the loop still waits for something");
    real_loop_run(loop);
    world.loop = NULL;
}

void fake_random_fill(void *out, size_t size)
{
    for (size_t i = 0; i < size; i++, hidden.random++)
        ((uint8_t *)out)[i] = (uint8_t)(map_hash(MAP_KEY(hidden.random)) >> 24);
}

time_t fake_time(time_t *out)
{
    time_t now = START_TIME + (time_t)(hidden.now_ms / 1000);
    if (out)
        *out = now;
    return now;
}

uint64_t fake_uv_now(const uv_loop_t *loop)
{
    (void)loop;
    return START_MS + hidden.now_ms;
}

uint64_t fake_uv_hrtime(void)
{
    return fake_uv_now(NULL) * 1000000 + ++hidden.readings * READING_NS;
}

int fake_uv_timer_start(uv_timer_t *handle, uv_timer_cb cb, uint64_t timeout, uint64_t repeat)
{
    REQUIRE(repeat == 0);
    hidden.timer = handle;
    hidden.on_timer = cb;
    hidden.timer_due = hidden.now_ms + timeout;
    return 0;
}

/* Each name gets an address of its own, by which a dial is known. Any "private." is out of bounds.
 */
void fake_resolver_lookup(struct resolver *resolver, struct lookup *lookup, struct slice host,
                          void (*on_resolved)(struct lookup *lookup,
                                              const struct resolved *resolved))
{
    (void)resolver;
    uint32_t index = 0;
    while (index < hidden.host_count && !slice_equal(hostname_slice(&hidden.hosts[index]), host))
        index++;
    struct resolved resolved = {.count = index < PEERS_MAX};
    if (resolved.count) {
        REQUIRE(hostname_parse(&hidden.hosts[index], host));
        hidden.host_count += index == hidden.host_count;
        resolved.addresses[0] = address_from_v4_number(
            slice_starts_with(host, S("private.")) ? FORBIDDEN_HOST : FIRST_HOST + index);
    }
    on_resolved(lookup, &resolved);
}

int fake_socket_dial(int type, const struct endpoint *to)
{
    uint32_t index = address_v4_number(&to->address) - FIRST_HOST;
    CHECK(type == SOCK_STREAM && index < hidden.host_count, "%s was dialled",
          address_text(&to->address).text);
    int fd = -1;
    struct peer *peer = peer_open(&fd);
    if (peer) {
        peer->is_origin = true;
        peer->host = hidden.hosts[index];
        peer->port = to->port;
        peer->speaks_tls = to->port == 443;
    }
    errno = ECONNREFUSED;
    return fd;
}

void world_reset(void)
{
    for (struct peer *peer = world.peers; peer < world.peers + world.peer_count; peer++) {
        if (peer->fd >= 0)
            close(peer->fd);
        buffer_free(&peer->sent);
        buffer_free(&peer->received);
    }
    memset(&world, 0, sizeof world);
    memset(&hidden, 0, sizeof hidden);
}

static void receive(struct peer *peer)
{
    ssize_t len = recv(peer->fd, buffer_reserve(&peer->received, READ_SIZE), READ_SIZE, 0);
    peer->has_heard_end = len <= 0;
    if (len <= 0)
        return;
    buffer_commit(&peer->received, (size_t)len);
    if (peer->on_data)
        peer->on_data(peer);
}

/* Returns whether anything is left to happen. */
static bool take_turn(void)
{
    struct loop *loop = world.loop;
    uv_ref((uv_handle_t *)&loop->before_wait); /* so that tasks run even if nothing is watched */
    uv_run(&loop->uv, UV_RUN_NOWAIT);
    uv_unref((uv_handle_t *)&loop->before_wait);

    size_t count = world.peer_count;
    struct pollfd fds[PEERS_MAX + 1];
    for (size_t i = 0; i < count; i++) {
        const struct peer *peer = &world.peers[i];
        fds[i] = (struct pollfd){peer->is_stalled || peer->has_heard_end ? -1 : peer->fd, POLLIN};
    }
    fds[count] = (struct pollfd){uv_backend_fd(&loop->uv), POLLIN};
    int ready = poll(fds, count + 1, 0);
    for (size_t i = 0; i < count; i++)
        if (fds[i].revents)
            receive(&world.peers[i]);
    return ready != 0 || !list_is_empty(&loop->tasks) || !list_is_empty(&loop->postponed);
}

void world_settle(void)
{
    for (int turns = 0; take_turn(); turns++)
        CHECK(turns < TURNS_MAX, "the loop spins");
}

void world_wait(uint64_t ms)
{
    uint64_t end = hidden.now_ms + ms;
    while (hidden.timer && hidden.timer_due <= end && uv_loop_alive(&world.loop->uv)) {
        uv_timer_t *timer = hidden.timer;
        hidden.timer = NULL;
        hidden.now_ms = hidden.timer_due;
        hidden.on_timer(timer);
        world_settle();
    }
    hidden.now_ms = end;
}

struct peer *peer_adopt(int fd)
{
    REQUIRE(fd >= 0);
    if (world.peer_count == PEERS_MAX) {
        close(fd);
        return NULL;
    }
    struct peer *peer = &world.peers[world.peer_count++];
    *peer = (struct peer){.fd = fd};
    return peer;
}

struct peer *peer_open(int *gateway_fd)
{
    int pair[2];
    if (world.peer_count == PEERS_MAX)
        return NULL;
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair) == 0);
    REQUIRE(socket_set(pair[0], SOL_SOCKET, SO_SNDBUF, SOCKET_ROOM));
    *gateway_fd = pair[0];
    return peer_adopt(pair[1]);
}

struct peer *peer_find_origin(size_t back)
{
    for (size_t i = world.peer_count; i-- > 0;)
        if (world.peers[i].is_origin && back-- == 0)
            return &world.peers[i];
    return NULL;
}

size_t peer_write(struct peer *peer, struct slice bytes)
{
    if (!peer || peer->fd < 0 || !bytes.len)
        return 0;
    ssize_t len = send(peer->fd, bytes.data, bytes.len, MSG_NOSIGNAL | MSG_DONTWAIT);
    struct slice written = slice_first(bytes, len > 0 ? (size_t)len : 0);
    buffer_add(&peer->sent, written);
    return written.len;
}

void peer_send(struct peer *peer, struct slice bytes)
{
    enum {
        CUTS_MAX = 48
    };
    struct splitter splitter = splitter_over(bytes);
    for (int cuts = 0; splitter.rest.len; cuts++) {
        struct slice piece = splitter.rest;
        if (world.cuts_input && cuts < CUTS_MAX)
            piece = splitter_next(&splitter);
        else
            splitter.rest = S("");
        for (size_t len; (len = peer_write(peer, piece)); piece = slice_skip(piece, len))
            world_settle();
    }
}

void peer_finish(struct peer *peer)
{
    if (!peer || peer->fd < 0)
        return;
    if (peer->speaks_tls)
        peer_write(peer, CLOSE_NOTIFY);
    shutdown(peer->fd, SHUT_WR);
    world_settle();
}

void peer_hang_up(struct peer *peer)
{
    if (!peer || peer->fd < 0)
        return;
    close(peer->fd);
    peer->fd = -1;
    world_settle();
}

struct slice peer_heard(const struct peer *peer)
{
    struct slice heard = buffer_view(&peer->received);
    for (size_t len = CLOSE_NOTIFY.len; peer->speaks_tls && len > 0; len--)
        if (slice_ends_with(heard, slice_first(CLOSE_NOTIFY, len)))
            return slice_first(heard, heard.len - len);
    return heard;
}

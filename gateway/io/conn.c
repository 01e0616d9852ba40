#include "io/conn.h"

#include <errno.h>
#include <linux/sockios.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "base/alloc.h"

#define READ_SIZE (256 * KIB)
/* TLS answers some input by itself, such as key updates; a peer that never reads is not read. */
#define TLS_BACKLOG_MAX (4 * MIB)

enum {
    CLOSING_MS = 10000,
    DELIVERY_CHECK_MS = 20
};

struct conn {
    struct loop *loop;
    struct watch *watch;
    int fd;
    const struct conn_events *events; /* NULL once closing */
    void *owner;
    struct conn_group *group;
    struct node in_group;
    _Atomic uint64_t *count;
    struct charge charge;
    size_t owner_holds;
    struct task settle, turn;
    struct deadline closing_deadline, delivery_check;

    struct tls *tls;
    struct buffer early;  /* handshake bytes that were read before TLS started */
    struct buffer unread; /* what the owner has not taken */
    struct buffer record; /* plain text, gathered into one TLS record */
    struct buffer unsent; /* what the kernel has not taken */
    uint32_t last_sent, last_heard;

    enum conn_end end;
    enum conn_closing closing;
    bool is_dialling, is_paused, must_start_tls, must_offer_unread, must_report_drain;
    bool carries_secrets;
    bool awaits_answer; /* to what came with the end of the handshake */
    bool is_unwatched;  /* until its turn comes */
    bool has_ended, must_report_end, cannot_write, has_finished_writing, is_shut_down;
};

static void settle(struct task *task);

static void mark_dirty(struct conn *conn)
{
    task_defer(conn->loop, &conn->settle, settle);
}

static void recharge(struct conn *conn)
{
    enum {
        OWN_SIZE = 2048 /* with its watch, and its owner's structures */
    };
    charge_set(&conn->charge, RESOURCE_MEMORY,
               OWN_SIZE + conn->owner_holds + (conn->tls ? tls_size(conn->tls) : 0) +
                   conn->early.capacity + conn->unread.capacity + conn->record.capacity +
                   conn->unsent.capacity);
}

static void end_with(struct conn *conn, enum conn_end end)
{
    if (!conn->has_ended || (conn->end == CONN_FINISHED && end != CONN_FINISHED)) {
        conn->end = end;
        conn->has_ended = conn->must_report_end = true;
        mark_dirty(conn);
    }
}

static void offer(struct conn *conn, struct slice fresh)
{
    bool is_wanted = conn->events && !conn->is_paused;
    conn->unread.is_secret = conn->carries_secrets;
    if (buffer_len(&conn->unread) == 0) {
        if (is_wanted && fresh.len)
            fresh = slice_skip(fresh, conn->events->on_data(conn->owner, fresh));
        buffer_add(&conn->unread, fresh);
        return;
    }
    buffer_add(&conn->unread, fresh);
    if (is_wanted)
        buffer_drop(&conn->unread, conn->events->on_data(conn->owner, buffer_view(&conn->unread)));
    if (buffer_len(&conn->unread) == 0)
        buffer_free(&conn->unread);
}

static void report_ready(struct conn *conn)
{
    if (conn->events && conn->events->on_ready)
        conn->events->on_ready(conn->owner);
}

static void decrypt(struct conn *conn, struct slice wire)
{
    struct buffer *plain = &conn->loop->plain;
    buffer_clear(plain);

    bool was_established = tls_is_established(conn->tls);
    enum tls_state state = tls_receive(conn->tls, wire, plain, &conn->unsent);
    if (!was_established && tls_is_established(conn->tls)) {
        conn->awaits_answer = buffer_len(plain) > 0;
        report_ready(conn);
    }
    offer(conn, buffer_view(plain));
    if (conn->carries_secrets && plain->data)
        explicit_bzero(plain->data, plain->end);

    if (state == TLS_CLOSED || state == TLS_FAILED)
        end_with(conn, state == TLS_CLOSED ? CONN_FINISHED : CONN_TLS_FAILED);
    if (buffer_len(&conn->unsent))
        mark_dirty(conn);
}

static void receive(struct conn *conn)
{
    char *wire = buffer_reserve(&conn->loop->wire, READ_SIZE);
    ssize_t len = recv(conn->fd, wire, READ_SIZE, 0);
    if (len < 0 && (errno == EAGAIN || errno == EINTR))
        return;
    loop_note_input(conn->loop, &conn->last_heard, len > 0 ? (size_t)len : 0);

    /* A failed write has used up the socket's error, so a reset then reads as a plain end. */
    if (len <= 0)
        end_with(conn, len < 0 || conn->tls || conn->cannot_write ? CONN_BROKEN : CONN_FINISHED);
    else if (conn->events)
        (conn->tls ? decrypt : offer)(conn, slice_make(wire, (size_t)len));
    if (conn->carries_secrets && len > 0)
        explicit_bzero(wire, (size_t)len);
}

static void finish_dial(struct conn *conn)
{
    int error = 0;
    socklen_t len = sizeof error;
    conn->is_dialling = false;
    if (getsockopt(conn->fd, SOL_SOCKET, SO_ERROR, &error, &len) == 0 && error == 0)
        report_ready(conn);
    else
        end_with(conn, CONN_BROKEN);
}

static bool wants_input(const struct conn *conn)
{
    if (conn->has_ended || conn->is_dialling || conn->must_start_tls)
        return false;
    if (!conn->events)
        return true;
    return !conn->is_paused && !(conn->tls && buffer_len(&conn->unsent) > TLS_BACKLOG_MAX);
}

static void reset(struct conn *conn)
{
    if (conn->count)
        --*conn->count;
    conn->count = NULL;
    conn->events = NULL;
    conn->closing = CONN_RESET;
    mark_dirty(conn);
}

static void cut(struct conn *conn)
{
    if (conn->events)
        conn->events->on_end(conn->owner, CONN_CUT);
    reset(conn);
}

static bool has_input_waiting(const struct conn *conn)
{
    return conn->events && (conn->must_start_tls || (conn->must_offer_unread && !conn->is_paused &&
                                                     buffer_len(&conn->unread)));
}

static void report_input(struct conn *conn);

/* Memory grows by input alone, so this is where a share that holds too much loses some. */
static void take_input(struct conn *conn)
{
    struct share *share = conn->charge.share;
    uint64_t began = share_begin_work(share);
    if (conn->events && share_must_shed(share))
        cut(conn);
    else if (has_input_waiting(conn))
        report_input(conn);
    else if (wants_input(conn))
        receive(conn);
    recharge(conn);
    share_end_work(share, began);
}

static void on_turn(struct task *task)
{
    struct conn *conn = CONTAINER_OF(task, struct conn, turn);
    conn->is_unwatched = false;
    take_input(conn);
    mark_dirty(conn);
}

static void take_input_in_turn(struct conn *conn)
{
    if (share_has_turn(conn->charge.share))
        take_input(conn);
    else
        share_await_turn(conn->charge.share, &conn->turn, on_turn);
}

static void on_readable(struct conn *conn)
{
    /* Most waits end before the next poll, and cost no system call. */
    if (node_is_listed(&conn->turn.node)) {
        conn->is_unwatched = true;
        mark_dirty(conn);
    } else {
        take_input_in_turn(conn);
    }
}

static void on_socket_event(void *context, int events)
{
    struct conn *conn = context;
    if (events & UV_WRITABLE)
        mark_dirty(conn);
    if (conn->is_dialling)
        finish_dial(conn);
    else if (events & UV_READABLE && wants_input(conn))
        on_readable(conn);
}

static void seal(struct conn *conn, struct slice plain, struct buffer *wire)
{
    if (plain.len && !conn->cannot_write && !tls_send(conn->tls, plain, wire)) {
        conn->cannot_write = true;
        end_with(conn, CONN_TLS_FAILED);
    }
}

static void seal_record(struct conn *conn, struct buffer *wire)
{
    seal(conn, buffer_view(&conn->record), wire);
    buffer_free(&conn->record);
}

static void transmit(struct conn *conn, struct buffer *wire)
{
    struct slice bytes = buffer_view(wire);
    if (!bytes.len || conn->cannot_write || conn->is_dialling)
        return;
    /* A session ticket can share a packet with the first answer, and the last bytes with the
     * shutdown. The kernel holds them for 200 ms at most. */
    bool has_more = conn->has_finished_writing ? !conn->is_shut_down : conn->awaits_answer;
    conn->awaits_answer = false;
    ssize_t len = send(conn->fd, bytes.data, bytes.len, MSG_NOSIGNAL | (has_more ? MSG_MORE : 0));
    conn->last_sent = len > 0 ? (uint32_t)len : 0;
    conn->cannot_write = len < 0 && errno != EAGAIN && errno != EINTR;
    buffer_drop(wire, conn->last_sent);
}

static void flush(struct conn *conn)
{
    /* The kernel nearly always takes a lone record whole, so that needs no buffer of its own. */
    struct buffer *wire = buffer_len(&conn->unsent) ? &conn->unsent : &conn->loop->wire;
    seal_record(conn, wire);
    transmit(conn, wire);
    if (wire != &conn->unsent) {
        buffer_add(&conn->unsent, buffer_view(wire));
        buffer_clear(wire);
    }
    if (conn->cannot_write || buffer_len(&conn->unsent) == 0)
        buffer_free(&conn->unsent);

    if (conn->has_finished_writing && buffer_len(&conn->unsent) == 0 && !conn->is_shut_down) {
        shutdown(conn->fd, SHUT_WR);
        conn->is_shut_down = true;
    }

    /* An origin may refuse an upload and close. If reading goes on, its answer is still heard. */
    if (conn->cannot_write && !wants_input(conn))
        end_with(conn, CONN_BROKEN);
}

static void destroy(struct conn *conn)
{
    if (conn->closing == CONN_RESET) {
        struct linger at_once = {.l_onoff = 1};
        setsockopt(conn->fd, SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
    }
    if (conn->group)
        conn->group->count--;
    node_remove(&conn->in_group);
    task_cancel(&conn->settle);
    task_cancel(&conn->turn);
    charge_close(&conn->charge);
    deadline_clear(&conn->closing_deadline);
    deadline_clear(&conn->delivery_check);
    watch_close(conn->watch);
    tls_free(conn->tls);
    buffer_free(&conn->early);
    buffer_free(&conn->unread);
    buffer_free(&conn->record);
    buffer_free(&conn->unsent);
    free(conn);
}

static void on_delivery_check(struct deadline *deadline)
{
    mark_dirty(CONTAINER_OF(deadline, struct conn, delivery_check));
}

/* An acknowledgement raises no event, so it has to be looked for. */
static bool is_delivered(struct conn *conn)
{
    int unacknowledged = 0;
    deadline_set(conn->loop, &conn->delivery_check, DELIVERY_CHECK_MS, on_delivery_check);
    return ioctl(conn->fd, SIOCOUTQ, &unacknowledged) != 0 || unacknowledged == 0;
}

/* Whether a connection that is closing has no more to do. */
static bool is_spent(struct conn *conn)
{
    if (conn->closing == CONN_RESET || conn->cannot_write || conn->is_dialling)
        return true;
    if (buffer_len(&conn->unsent))
        return false;
    if (conn->closing == CONN_CLOSE || conn->has_ended)
        return true;
    return conn->closing == CONN_DELIVER && is_delivered(conn);
}

static void report_input(struct conn *conn)
{
    if (conn->must_start_tls && conn->events) {
        conn->must_start_tls = false;
        decrypt(conn, buffer_view(&conn->early));
        buffer_free(&conn->early);
    }
    if (conn->must_offer_unread) {
        conn->must_offer_unread = false;
        offer(conn, (struct slice){0});
    }
    bool is_caught_up = !conn->is_paused && !conn->must_offer_unread;
    if (conn->must_report_end && conn->events && (is_caught_up || conn->cannot_write)) {
        conn->must_report_end = false;
        conn->events->on_end(conn->owner, conn->end);
    }
}

static void settle(struct task *task)
{
    struct conn *conn = CONTAINER_OF(task, struct conn, settle);
    if (has_input_waiting(conn))
        take_input_in_turn(conn);
    else
        report_input(conn);

    uint64_t began = share_begin_work(conn->charge.share);
    if (conn->events || conn->closing != CONN_RESET)
        flush(conn);
    recharge(conn);
    share_end_work(conn->charge.share, began);

    if (conn->must_report_drain && conn->events && !conn->cannot_write && !conn_backlog(conn)) {
        conn->must_report_drain = false;
        if (conn->events->on_drained)
            conn->events->on_drained(conn->owner);
    }
    if (node_is_listed(&conn->settle.node))
        return; /* a callback left more to do, and the next pass sees the outcome */

    if (!conn->events && is_spent(conn))
        destroy(conn);
    else
        watch_set(conn->watch,
                  (wants_input(conn) && !conn->is_unwatched ? UV_READABLE : 0) |
                      (conn->is_dialling || buffer_len(&conn->unsent) ? UV_WRITABLE : 0));
}

struct conn *conn_open(struct loop *loop, int fd, struct conn_group *group)
{
    struct conn *conn = NEW(struct conn);
    *conn = (struct conn){.loop = loop, .fd = fd, .group = group};
    conn->watch = watch_open(loop, fd, 0, on_socket_event, conn);
    if (!conn->watch) {
        free(conn);
        return NULL;
    }
    if (group) {
        list_append(&group->members, &conn->in_group);
        group->count++;
    }
    mark_dirty(conn);
    return conn;
}

struct conn *conn_open_dialling(struct loop *loop, int fd, struct conn_group *group)
{
    struct conn *conn = conn_open(loop, fd, group);
    if (conn)
        conn->is_dialling = true;
    return conn;
}

void conn_own(struct conn *conn, const struct conn_events *events, void *owner)
{
    conn->must_report_end |= conn->has_ended && owner != conn->owner;
    conn->events = events;
    conn->owner_holds = owner == conn->owner ? conn->owner_holds : 0;
    conn->owner = owner;
    conn->is_paused = false;
    conn->must_offer_unread = true;
    mark_dirty(conn);
}

void conn_put_back(struct conn *conn, struct slice bytes)
{
    assert(buffer_len(&conn->unread) == 0);
    buffer_add(&conn->unread, bytes);
}

void conn_count_in(struct conn *conn, _Atomic uint64_t *count)
{
    conn->count = count;
}

bool conn_is_counted(const struct conn *conn)
{
    return conn->count != NULL;
}

void conn_bill(struct conn *conn, struct share *share, bool is_with_guest)
{
    charge_open(&conn->charge, share);
    charge_set(&conn->charge, RESOURCE_DESCRIPTORS, 1);
    charge_set(&conn->charge, RESOURCE_CONNECTIONS, is_with_guest);
    recharge(conn);
}

struct share *conn_share(const struct conn *conn)
{
    return conn->charge.share;
}

void conn_note_held(struct conn *conn, size_t size)
{
    conn->owner_holds = size;
    recharge(conn);
}

struct loop *conn_loop(const struct conn *conn)
{
    return conn->loop;
}

const struct tls *conn_tls(const struct conn *conn)
{
    return conn->tls;
}

void conn_start_tls(struct conn *conn, struct tls *tls, struct slice received)
{
    assert(!conn->tls);
    conn->tls = tls;
    buffer_add(&conn->early, received);
    conn->must_start_tls = true;
    conn->is_paused = false;
    mark_dirty(conn);
}

struct buffer *conn_output(struct conn *conn)
{
    conn->must_report_drain = true;
    conn->awaits_answer = false;
    mark_dirty(conn);
    struct buffer *output = conn->tls ? &conn->record : &conn->unsent;
    output->is_secret |= conn->carries_secrets;
    return output;
}

struct buffer *conn_secret_output(struct conn *conn)
{
    struct buffer *output = conn_output(conn);
    output->is_secret = true;
    return output;
}

void conn_carry_secrets(struct conn *conn)
{
    conn->carries_secrets = true;
}

/* Fills the record that was begun, and seals any whole ones after it from where they lie. Returns
 * what is left. */
static struct slice seal_whole_records(struct conn *conn, struct slice bytes)
{
    /* A transfer sends much the same each time, and growing to that would copy it all again. */
    if (!conn->unsent.data)
        buffer_reserve(&conn->unsent, size_min(conn->last_sent, READ_SIZE) + 2 * TLS_RECORD_MAX);

    struct slice filling = slice_first(bytes, -buffer_len(&conn->record) % TLS_RECORD_MAX);
    buffer_add(&conn->record, filling);
    seal(conn, buffer_view(&conn->record), &conn->unsent);
    buffer_clear(&conn->record);
    bytes = slice_skip(bytes, filling.len);

    struct slice whole = slice_first(bytes, bytes.len - bytes.len % TLS_RECORD_MAX);
    seal(conn, whole, &conn->unsent);
    return slice_skip(bytes, whole.len);
}

void conn_write(struct conn *conn, struct slice bytes)
{
    struct buffer *output = conn_output(conn);
    if (conn->tls && buffer_len(output) + bytes.len >= TLS_RECORD_MAX)
        bytes = seal_whole_records(conn, bytes);
    buffer_add(output, bytes);
    recharge(conn);
}

static void finish_writing(struct conn *conn, bool is_complete)
{
    bool has_failed = conn->has_ended && conn->end != CONN_FINISHED;
    seal_record(conn, &conn->unsent);
    if (conn->tls && is_complete && !has_failed && !conn->has_finished_writing)
        tls_send_close(conn->tls, &conn->unsent);
    conn->has_finished_writing = conn->must_report_drain = true;
    mark_dirty(conn);
}

void conn_finish_writing(struct conn *conn)
{
    finish_writing(conn, true);
}

bool conn_is_hung_up(const struct conn *conn)
{
    return poll(&(struct pollfd){.fd = conn->fd}, 1, 0) == 1;
}

size_t conn_backlog(const struct conn *conn)
{
    return buffer_len(&conn->record) + buffer_len(&conn->unsent);
}

void conn_pause(struct conn *conn)
{
    conn->is_paused = true;
    mark_dirty(conn);
}

void conn_resume(struct conn *conn)
{
    if (conn->is_paused)
        conn_own(conn, conn->events, conn->owner);
}

static void on_closing_overdue(struct deadline *deadline)
{
    struct conn *conn = CONTAINER_OF(deadline, struct conn, closing_deadline);
    if (buffer_len(&conn->unsent))
        conn->closing = CONN_RESET;
    destroy(conn);
}

void conn_close(struct conn *conn, enum conn_closing how)
{
    if (!conn)
        return;
    reset(conn);
    if (how == CONN_RESET)
        return;

    conn->closing = how;
    finish_writing(conn, how != CONN_TRUNCATE);
    conn->is_shut_down |= how == CONN_CLOSE; /* closing the descriptor will do it */
    deadline_set(conn->loop, &conn->closing_deadline, CLOSING_MS, on_closing_overdue);
}

void conn_group_init(struct conn_group *group)
{
    list_init(&group->members);
    group->count = 0;
}

/* Members leave a group only when they settle, so these walks are safe against any callback. */

void conn_group_wind_down(struct conn_group *group)
{
    list_each(node, &group->members) {
        struct conn *conn = CONTAINER_OF(node, struct conn, in_group);
        if (conn->events && conn->events->on_wind_down)
            conn->events->on_wind_down(conn->owner);
        else if (conn->events)
            conn->events->on_end(conn->owner, CONN_CUT);
    }
}

void conn_group_cut(struct conn_group *group)
{
    list_each(node, &group->members)
        cut(CONTAINER_OF(node, struct conn, in_group));
}

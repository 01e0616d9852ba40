/* A stream connection, with or without TLS.
 *
 * It has one owner at a time, which must end it with conn_close(). No function here calls back:
 * they queue work, and the connection settles it before the loop next waits. That is also when
 * everything written during the turn goes out, in as few records and system calls as it fits. */
#pragma once

#include "io/share.h"
#include "tls/tls.h"

struct conn;

enum conn_end {
    CONN_FINISHED,   /* the peer has said all it will, and closed properly; it may still read */
    CONN_BROKEN,     /* reset, refused, or TLS that ended without close_notify */
    CONN_TLS_FAILED, /* tls_failure() says why */
    CONN_CUT,        /* by conn_group_cut(), or because its share holds too much */
};

struct conn_events {
    /* Returns how much it took. The rest is offered again with more, or after conn_resume(). */
    size_t (*on_data)(void *owner, struct slice bytes);
    /* Comes after all the data. Any end but CONN_FINISHED obliges the owner to close. */
    void (*on_end)(void *owner, enum conn_end end);

    /* The rest are optional. */
    void (*on_ready)(void *owner);     /* a dial, or a handshake, has completed */
    void (*on_drained)(void *owner);   /* the kernel has taken all that was written */
    void (*on_wind_down)(void *owner); /* asks to close soon; without it, the connection is cut */
};

/* Connections that are counted and ended together, until their descriptors are closed. */
struct conn_group {
    struct list members;
    size_t count;
};

void conn_group_init(struct conn_group *group);
void conn_group_wind_down(struct conn_group *group);
void conn_group_cut(struct conn_group *group);

/* Takes over `fd`; returns NULL, having closed it, if it cannot be watched. `group` may be NULL. */
struct conn *conn_open(struct loop *loop, int fd, struct conn_group *group);

/* The same for a socket that is still connecting. */
struct conn *conn_open_dialling(struct loop *loop, int fd, struct conn_group *group);

/* Sets the owner. Data that an earlier owner left, and the peer's close, are offered to this one.
 */
void conn_own(struct conn *conn, const struct conn_events *events, void *owner);

/* From within `on_data`, when that takes all: has `bytes` offered to the next owner first. */
void conn_put_back(struct conn *conn, struct slice bytes);

/* Has one taken from `*count` when the connection is closed or cut. */
void conn_count_in(struct conn *conn, _Atomic uint64_t *count);
bool conn_is_counted(const struct conn *conn);

/* From now on its descriptor, its memory and its time are the share's. */
void conn_bill(struct conn *conn, struct share *share, bool is_with_guest);
struct share *conn_share(const struct conn *conn);

/* Adds to its memory what the owner holds for it, in place of what was last said. */
void conn_note_held(struct conn *conn, size_t size);

struct loop *conn_loop(const struct conn *conn);
const struct tls *conn_tls(const struct conn *conn);

/* Takes over `tls`, and resumes. `received` is what the owner has already read of the handshake. */
void conn_start_tls(struct conn *conn, struct tls *tls, struct slice received);

/* Writing always succeeds: it is the owner that bounds how much it queues. */
void conn_write(struct conn *conn, struct slice bytes);

/* A buffer to append to, in place of conn_write(). Valid until the next call on the connection. */
struct buffer *conn_output(struct conn *conn);

/* The same, for something that must be wiped once it is sent. */
struct buffer *conn_secret_output(struct conn *conn);

/* From now on it wipes all that it has read or written, when it is done with it. */
void conn_carry_secrets(struct conn *conn);

/* Sends what is queued and then closes this direction, while reading goes on. */
void conn_finish_writing(struct conn *conn);

/* Whether the peer reads no more. After CONN_FINISHED, nothing else but a write would show it. */
bool conn_is_hung_up(const struct conn *conn);

/* What the kernel has yet to take. */
size_t conn_backlog(const struct conn *conn);

/* While paused, nothing is read, and neither data nor the peer's close is reported. */
void conn_pause(struct conn *conn);
void conn_resume(struct conn *conn);

enum conn_closing {
    CONN_CLOSE,    /* sends what is queued and close_notify */
    CONN_DELIVER,  /* likewise, then waits until the peer has acknowledged it all */
    CONN_LINGER,   /* or reads until the peer closes, lest a reset overtake the data */
    CONN_TRUNCATE, /* as CONN_LINGER, but withholds close_notify: the message is incomplete */
    CONN_RESET,    /* drops everything at once */
};

/* No event follows. The connection frees itself, within a bounded time. Accepts NULL. */
void conn_close(struct conn *conn, enum conn_closing how);

/* What the two ends of an HTTP/2 connection have in common: nghttp2's session on a connection, each
 * of its streams joined to a neutral one, and the limits that nghttp2 leaves to its user.
 *
 * The connection's window is reopened as soon as data arrives, and a stream's only as its body is
 * consumed. So a stream that stalls holds its own window and nothing of its siblings'. */
#pragma once

#include <nghttp2/nghttp2.h>

#include "base/bucket.h"
#include "http/stream.h"
#include "io/conn.h"

struct h2_stream {
    struct stream stream;
    struct h2_session *session;
    struct node in_session;
    struct task reap;
    struct charge charge;
    int32_t id;
    size_t window;     /* that the other end is given */
    uint64_t consumed; /* of what it has sent */
    uint64_t opened_at, frames_heard_before;

    /* The header block that is being read. */
    struct arena arena;
    struct head head;
    struct slice scheme, host;
    size_t block_size, field_count;
    bool has_final_head; /* so the next block is trailers */

    /* What waits to be written. */
    struct buffer body;
    struct fields trailers;
    bool has_written_head, has_sent_head, has_sent_end, has_written_end, is_waiting_for_body,
        must_reset;

    struct arena kept; /* for `trailers` and `held` */
    struct head held;  /* a request's, until it is known whether a body follows */
    struct deadline holding;
    struct deadline lingering; /* until a request that has its reply is called off */
    bool is_head_held, is_head_method, was_refused;
    unsigned interim_count;
};

/* What differs between the two ends. */
struct h2_role {
    bool is_server;
    uint32_t stream_window; /* at first; it grows for a stream whose body keeps moving */
    const struct stream_ops *stream_ops;
    void (*on_head)(struct h2_stream *stream, bool has_ended);
    /* These three may be NULL; the first only if the role never holds a head. */
    void (*release_head)(struct h2_stream *stream, bool has_body);
    void (*on_frame_sent)(struct h2_stream *stream, const nghttp2_frame *frame);
    void (*on_unread_body)(struct h2_stream *stream);
    /* Aborts the neutral stream, if that is still joined. */
    void (*on_stream_closed)(struct h2_stream *stream, uint32_t error_code);
    /* The peer broke the protocol or a limit. `stream` is NULL if that ends the whole session. */
    void (*on_offence)(struct h2_session *session, struct h2_stream *stream, struct fault fault);
    void (*on_closed)(struct h2_session *session);
};

/* The first member of the role's own structure, which is freed with it. */
struct h2_session {
    const struct h2_role *role;
    struct loop *loop;
    struct conn *conn; /* NULL once closed */
    nghttp2_session *nghttp2;
    struct charge charge; /* for what the library holds */
    size_t allocated;
    struct list streams;
    struct h2_stream *reading; /* the one whose header block began last, or NULL */
    size_t stream_count;
    size_t queued;        /* body that waits in all streams */
    size_t window_growth; /* of all streams */
    uint64_t frames_heard;
    size_t unfolded; /* the size of the fields that the present input has given */

    struct task send;
    struct deadline idle, head_due;
    struct bucket empty_frames;
    bool has_offended;
};

/* A few bytes can unfold into a whole head. Past this, the rest of the input waits for its next
 * turn. */
#define H2_UNFOLDED_MAX (128 * KIB)

enum {
    H2_STREAMS_MAX = 128
};

void h2_session_start(struct h2_session *session, const struct h2_role *role, struct conn *conn);

/* Has whatever was submitted to nghttp2 written before the loop next waits. */
void h2_session_flush(struct h2_session *session);

/* Says GOAWAY. The streams that are open may finish, and the connection then closes. */
void h2_session_wind_down(struct h2_session *session);

/* Reports the offence once, and ends the session with GOAWAY. */
void h2_session_expel(struct h2_session *session, struct fault fault);

/* Each ends every stream and the connection, the first with GOAWAY. Not from within nghttp2. */
void h2_session_end(struct h2_session *session);
void h2_session_close(struct h2_session *session, enum conn_closing how);

/* Whether the connection can take more output. */
bool h2_session_has_room(const struct h2_session *session);

/* Starts the clock on a header block, or on any sign of life. The next whole frame stops it. */
void h2_session_expect_head(struct h2_session *session);

/* A frame has carried part of a message. */
void h2_session_note_progress(struct h2_session *session);

/* Adds one to the bucket, and says whether it is still within `burst`. */
bool h2_tolerate(struct h2_session *session, struct bucket *tolerance, uint64_t burst);

/* h2_stream.c */
struct h2_stream *h2_stream_new(struct h2_session *session);
void h2_stream_release(struct h2_stream *stream, uint32_t error_code);
void h2_stream_reset(struct h2_stream *stream, uint32_t error_code);
void h2_stream_set_callbacks(nghttp2_session_callbacks *callbacks);

static inline struct h2_stream *h2_stream_of(struct stream *stream)
{
    return CONTAINER_OF(stream, struct h2_stream, stream);
}

/* The `body`, `end` and `consumed` operations of the stream, and the source of its DATA frames. */
void h2_stream_write_body(struct stream *self, struct slice bytes);
void h2_stream_write_end(struct stream *self, struct fields *trailers);
void h2_stream_on_consumed(struct stream *self, size_t len);
void h2_stream_resume(struct h2_stream *stream);
nghttp2_data_provider2 h2_stream_provider(struct h2_stream *stream);

/* h2_fields.c */
struct h2_block {
    nghttp2_nv *items;
    size_t count;
};

/* The block for a request, a reply or, with no `head`, trailers. It borrows all its arguments. */
struct h2_block h2_block_make(const struct head *head, const struct fields *fields,
                              struct arena *arena);

/* Adds one field that nghttp2 has validated to the stream's head. */
void h2_block_take_field(struct h2_stream *stream, struct slice name, struct slice value,
                         bool is_sensitive);

/* Completes the head. False if it is over the limits. */
MUST_CHECK bool h2_block_finish(struct h2_stream *stream);
void h2_block_forget(struct h2_stream *stream);

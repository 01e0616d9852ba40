#include "http/h2_session.h"

#include <stdalign.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/random.h"
#include "http/server.h"

#define BACKLOG_MAX (128 * KIB)

enum {
    CONNECTION_WINDOW = 16 << 20,
    EMPTY_FRAMES_BURST = 2000,
    TOLERANCE_MS = 10, /* a bucket loses one in this time */
};

static void reap(struct task *task)
{
    struct h2_session *session = CONTAINER_OF(task, struct h2_session, send);
    nghttp2_session_del(session->nghttp2);
    charge_close(&session->charge);
    free(session);
}

void h2_session_close(struct h2_session *session, enum conn_closing how)
{
    struct conn *conn = session->conn;
    if (!conn)
        return;
    session->conn = NULL;
    conn_close(conn, how);
    deadline_clear(&session->idle);
    deadline_clear(&session->head_due);
    while (!list_is_empty(&session->streams))
        h2_stream_release(CONTAINER_OF(session->streams.ring.next, struct h2_stream, in_session),
                          NGHTTP2_CONNECT_ERROR);
    session->role->on_closed(session);
    task_defer(session->loop, &session->send, reap);
}

bool h2_session_has_room(const struct h2_session *session)
{
    return conn_backlog(session->conn) < BACKLOG_MAX;
}

/* A request's head may hold a credential. The library does not read a frame again once it is sent.
 */
static void write_frame(struct h2_session *session, const uint8_t *bytes, size_t len)
{
    bool is_head = len > 9 && (bytes[3] == NGHTTP2_HEADERS || bytes[3] == NGHTTP2_CONTINUATION);
    if (session->role->is_server || !is_head) {
        conn_write(session->conn, slice_make(bytes, len));
        return;
    }
    buffer_add(conn_secret_output(session->conn), slice_make(bytes, len));
    explicit_bzero((uint8_t *)bytes + 9, len - 9);
}

/* After input and output. Whatever else the library is given, output follows. */
static void recharge(struct h2_session *session)
{
    charge_set(&session->charge, RESOURCE_MEMORY, session->allocated);
}

static void send_frames(struct task *task)
{
    struct h2_session *session = CONTAINER_OF(task, struct h2_session, send);
    nghttp2_ssize len = 1;
    while (len > 0 && h2_session_has_room(session)) {
        const uint8_t *bytes = NULL;
        len = nghttp2_session_mem_send2(session->nghttp2, &bytes);
        if (len > 0)
            write_frame(session, bytes, (size_t)len);
    }
    recharge(session);

    bool is_over = !nghttp2_session_want_read(session->nghttp2) &&
                   !nghttp2_session_want_write(session->nghttp2);
    if (len < 0 || session->has_offended)
        h2_session_close(session, session->role->is_server ? CONN_LINGER : CONN_CLOSE);
    else if (is_over && !conn_backlog(session->conn))
        h2_session_close(session, session->role->is_server ? CONN_DELIVER : CONN_CLOSE);
}

void h2_session_flush(struct h2_session *session)
{
    if (session->conn)
        task_defer(session->loop, &session->send, send_frames);
}

void h2_session_wind_down(struct h2_session *session)
{
    nghttp2_submit_goaway(session->nghttp2, NGHTTP2_FLAG_NONE,
                          nghttp2_session_get_last_proc_stream_id(session->nghttp2),
                          NGHTTP2_NO_ERROR, NULL, 0);
    h2_session_flush(session);
}

void h2_session_expel(struct h2_session *session, struct fault fault)
{
    if (session->has_offended || !session->conn)
        return;
    session->has_offended = true;
    session->role->on_offence(session, NULL, fault);
    nghttp2_session_terminate_session(session->nghttp2, fault.reason == REASON_LIMIT_EXCEEDED
                                                            ? NGHTTP2_ENHANCE_YOUR_CALM
                                                            : NGHTTP2_PROTOCOL_ERROR);
    h2_session_flush(session);
}

bool h2_tolerate(struct h2_session *session, struct bucket *tolerance, uint64_t burst)
{
    return bucket_add(tolerance, loop_now(session->loop) / TOLERANCE_MS, burst);
}

static void on_idle(struct deadline *deadline)
{
    /* A stream that is joined is timed by its peer. The others wait only for the other end to read.
     */
    struct h2_session *session = CONTAINER_OF(deadline, struct h2_session, idle);
    list_each(node, &session->streams) {
        if (stream_is_joined(&CONTAINER_OF(node, struct h2_stream, in_session)->stream)) {
            deadline_set(session->loop, deadline, IDLE_TIMEOUT_MS, on_idle);
            return;
        }
    }
    h2_session_end(session);
}

void h2_session_end(struct h2_session *session)
{
    const uint8_t *bytes = NULL;
    nghttp2_session_terminate_session(session->nghttp2, NGHTTP2_NO_ERROR);
    nghttp2_ssize len =
        session->stream_count ? 0 : nghttp2_session_mem_send2(session->nghttp2, &bytes);
    conn_write(session->conn, slice_make(bytes, len > 0 ? (size_t)len : 0));
    h2_session_close(session, CONN_CLOSE);
}

void h2_session_note_progress(struct h2_session *session)
{
    /* Each frame that carries something pays for itself, two window updates and a ping. */
    bucket_drain(&session->empty_frames, 4);
    deadline_set(session->loop, &session->idle, IDLE_TIMEOUT_MS, on_idle);
}

static void on_head_overdue(struct deadline *deadline)
{
    h2_session_expel(CONTAINER_OF(deadline, struct h2_session, head_due), fault_head_too_slow());
}

void h2_session_expect_head(struct h2_session *session)
{
    deadline_set(session->loop, &session->head_due, HEAD_TIMEOUT_MS, on_head_overdue);
}

static struct fault fault_flood(void)
{
    return fault_of(REASON_LIMIT_EXCEEDED, "Too many HTTP/2 frames carried nothing.");
}

static struct fault fault_protocol(void)
{
    return fault_of(REASON_MALFORMED_REQUEST, "This is not well-formed HTTP/2.");
}

static int on_begin_frame(nghttp2_session *nghttp2, const nghttp2_frame_hd *header, void *context)
{
    (void)nghttp2, (void)header;
    struct h2_session *session = context;
    session->frames_heard++;
    if (!h2_tolerate(session, &session->empty_frames, EMPTY_FRAMES_BURST))
        h2_session_expel(session, fault_flood());
    return session->has_offended ? NGHTTP2_ERR_CALLBACK_FAILURE : 0;
}

static int on_frame_sent(nghttp2_session *nghttp2, const nghttp2_frame *frame, void *context)
{
    struct h2_session *session = context;
    struct h2_stream *stream = nghttp2_session_get_stream_user_data(nghttp2, frame->hd.stream_id);
    if (stream && frame->hd.type == NGHTTP2_HEADERS)
        stream->has_sent_head = true;

    if (frame->hd.type == NGHTTP2_GOAWAY && frame->goaway.error_code != NGHTTP2_NO_ERROR)
        h2_session_expel(session, frame->goaway.error_code == NGHTTP2_ENHANCE_YOUR_CALM
                                      ? fault_flood()
                                      : fault_protocol());
    else if (stream && session->role->on_frame_sent)
        session->role->on_frame_sent(stream, frame);
    return 0;
}

static nghttp2_ssize feed(struct h2_session *session, struct slice bytes)
{
    session->unfolded = 0;
    return nghttp2_session_mem_recv2(session->nghttp2, (const uint8_t *)bytes.data, bytes.len);
}

static size_t on_data(void *owner, struct slice bytes)
{
    struct h2_session *session = owner;
    nghttp2_ssize result = feed(session, bytes);
    bool has_paused = result >= 0 && session->unfolded > H2_UNFOLDED_MAX;
    recharge(session);
    h2_session_flush(session);
    if (has_paused && (size_t)result < bytes.len && session->conn) {
        conn_pause(session->conn);
        conn_resume(session->conn);
        return (size_t)result;
    }

    if (has_paused)
        result = feed(session, S("")); /* the frame ends only at the next call */
    if (result == NGHTTP2_ERR_TOO_MANY_CONTINUATIONS)
        h2_session_expel(session, fault_head_too_large());
    else if (result < 0)
        h2_session_expel(session, result == NGHTTP2_ERR_FLOODED ? fault_flood() : fault_protocol());
    return bytes.len;
}

static void on_end(void *owner, enum conn_end end)
{
    h2_session_close(owner, end == CONN_CUT ? CONN_RESET : CONN_CLOSE);
}

static void on_drained(void *owner)
{
    h2_session_flush(owner);
}

static void on_wind_down(void *owner)
{
    h2_session_wind_down(owner);
}

static void fill_randomly(uint8_t *out, size_t size)
{
    random_fill(out, size);
}

/* It precedes each of the library's allocations. Asking the allocator would cost a cache miss. */
struct label {
    alignas(max_align_t) size_t size;
};

static void *on_malloc(size_t size, void *context)
{
    struct h2_session *session = context;
    assert(size <= SIZE_MAX - sizeof(struct label));
    struct label *label = alloc_resize(NULL, sizeof *label + size);
    label->size = size;
    session->allocated += 2 * sizeof *label + size; /* the allocator has a label too */
    return label + 1;
}

/* The library copies each head, and a request's may hold a credential. */
static void on_free(void *memory, void *context)
{
    struct h2_session *session = context;
    if (!memory)
        return;
    struct label *label = (struct label *)memory - 1;
    session->allocated -= 2 * sizeof *label + label->size;
    if (!session->role->is_server)
        explicit_bzero(memory, label->size);
    free(label);
}

static void *on_calloc(size_t count, size_t size, void *session)
{
    assert(size == 0 || count <= SIZE_MAX / size);
    return memset(on_malloc(count * size, session), 0, count * size);
}

static void *on_realloc(void *old, size_t size, void *session)
{
    void *memory = on_malloc(size, session);
    if (old)
        memcpy(memory, old, size_min(size, ((struct label *)old - 1)->size));
    on_free(old, session);
    return memory;
}

static nghttp2_session *make_nghttp2(struct h2_session *session)
{
    nghttp2_session_callbacks *callbacks = NULL;
    nghttp2_option *options = NULL;
    if (nghttp2_session_callbacks_new(&callbacks) != 0 || nghttp2_option_new(&options) != 0)
        abort(); /* out of memory; see alloc.h */

    h2_stream_set_callbacks(callbacks);
    nghttp2_session_callbacks_set_on_begin_frame_callback(callbacks, on_begin_frame);
    nghttp2_session_callbacks_set_on_frame_send_callback(callbacks, on_frame_sent);
    nghttp2_session_callbacks_set_rand_callback(callbacks, fill_randomly);
    nghttp2_option_set_no_auto_window_update(options, 1);
    nghttp2_option_set_no_rfc9113_leading_and_trailing_ws_validation(options, 1); /* we trim */
    nghttp2_option_set_peer_max_concurrent_streams(options, 100); /* until the peer says */
    nghttp2_option_set_max_send_header_block_length(options, 2 * HEAD_SIZE_MAX);
    /* Its own limit on resets counts honest ones too; the server has a better one. */
    nghttp2_option_set_stream_reset_rate_limit(options, UINT32_MAX, UINT32_MAX);

    nghttp2_session *nghttp2 = NULL;
    nghttp2_mem memory = {session, on_malloc, on_free, on_calloc, on_realloc};
    if ((session->role->is_server ? nghttp2_session_server_new3 : nghttp2_session_client_new3)(
            &nghttp2, callbacks, session, options, &memory) != 0)
        abort();
    nghttp2_option_del(options);
    nghttp2_session_callbacks_del(callbacks);
    return nghttp2;
}

void h2_session_start(struct h2_session *session, const struct h2_role *role, struct conn *conn)
{
    static const struct conn_events events = {.on_data = on_data,
                                              .on_end = on_end,
                                              .on_drained = on_drained,
                                              .on_wind_down = on_wind_down};

    *session = (struct h2_session){.role = role, .loop = conn_loop(conn), .conn = conn};
    list_init(&session->streams);
    charge_open(&session->charge, conn_share(conn));
    session->nghttp2 = make_nghttp2(session);

    const nghttp2_settings_entry settings[] = {
        {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, role->stream_window},
        {NGHTTP2_SETTINGS_MAX_HEADER_LIST_SIZE, HEAD_SIZE_MAX + 32 * HEAD_FIELDS_MAX},
        role->is_server
            ? (nghttp2_settings_entry){NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, H2_STREAMS_MAX}
            : (nghttp2_settings_entry){NGHTTP2_SETTINGS_ENABLE_PUSH, 0},
    };
    nghttp2_submit_settings(session->nghttp2, NGHTTP2_FLAG_NONE, settings, COUNT_OF(settings));
    nghttp2_session_set_local_window_size(session->nghttp2, NGHTTP2_FLAG_NONE, 0,
                                          CONNECTION_WINDOW);

    conn_own(conn, &events, session);
    h2_session_note_progress(session);
    h2_session_expect_head(session); /* the preface */
    h2_session_flush(session);
}

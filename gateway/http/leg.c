#include "http/leg.h"

void leg_write_body(struct stream *stream, struct slice bytes)
{
    struct leg *leg = leg_of(stream);
    if (leg->is_chunking) {
        struct digits digits;
        struct buffer *out = conn_output(leg->conn);
        buffer_add(out, slice_of_number(&digits, bytes.len, 16));
        buffer_add(out, S("\r\n"));
    }
    conn_write(leg->conn, bytes);
    if (leg->is_chunking)
        conn_write(leg->conn, S("\r\n"));
    leg->unreported += bytes.len;
}

void leg_report_drained(struct leg *leg)
{
    size_t len = leg->unreported;
    leg->unreported = 0;
    stream_send_consumed(&leg->stream, len);
}

void leg_forward_body(struct leg *leg, struct slice bytes)
{
    if (!stream_is_joined(&leg->stream))
        return;
    leg->unconsumed += bytes.len;
    stream_send_body(&leg->stream, bytes);
    if (leg->conn && leg->unconsumed >= STREAM_WINDOW)
        conn_pause(leg->conn);
}

void leg_on_consumed(struct stream *stream, size_t len)
{
    struct leg *leg = leg_of(stream);
    assert(len <= leg->unconsumed);
    leg->unconsumed -= len;
    if (leg->unconsumed < STREAM_WINDOW)
        conn_resume(leg->conn);
}

void leg_reopen_window(struct leg *leg)
{
    leg->unconsumed = leg->unreported = 0;
    conn_resume(leg->conn);
}

/* HTTP/1.1 for both ends, read by llhttp. */
#include <llhttp.h>

#include "verify/message.h"
#include "verify/net.h"

enum {
    INTERIM_REPLIES_MAX = 8
};

struct reader {
    llhttp_t parser;
    struct message *message;
    struct buffer name, value; /* of the field that is arriving */
    bool expects_tunnel;
    char room[LINK_READ_MAX];
    struct slice unread;
};

static int gather(struct buffer *text, const char *at, size_t len)
{
    buffer_add(text, slice_make(at, len));
    return buffer_len(text) <= MESSAGE_HEAD_MAX ? HPE_OK : HPE_USER;
}

static int on_name(llhttp_t *parser, const char *at, size_t len)
{
    return gather(&((struct reader *)parser->data)->name, at, len);
}

static int on_value(llhttp_t *parser, const char *at, size_t len)
{
    return gather(&((struct reader *)parser->data)->value, at, len);
}

/* The target is the value that comes before any name. */
static int on_field(llhttp_t *parser)
{
    struct reader *reader = parser->data;
    struct slice name = buffer_len(&reader->name) ? buffer_view(&reader->name) : S(":path");
    bool fits = message_add(reader->message, name, buffer_view(&reader->value));
    buffer_wipe(&reader->name);
    buffer_wipe(&reader->value);
    return fits ? HPE_OK : HPE_USER;
}

static int on_head(llhttp_t *parser)
{
    enum {
        HAS_NO_BODY = 1
    };
    struct reader *reader = parser->data;
    struct message *message = reader->message;
    if (parser->type == HTTP_RESPONSE)
        message_add(message, S(":status"),
                    slice_of(arena_printf(&message->arena, "%d", parser->status_code)));
    return reader->expects_tunnel ? HAS_NO_BODY : HPE_OK;
}

static int on_body(llhttp_t *parser, const char *at, size_t len)
{
    struct reader *reader = parser->data;
    return parser->type == HTTP_REQUEST || message_add_body(reader->message, slice_make(at, len))
               ? HPE_OK
               : HPE_USER;
}

static int on_end(llhttp_t *parser)
{
    struct reader *reader = parser->data;
    reader->message->ends_connection = !llhttp_should_keep_alive(parser);
    return HPE_PAUSED;
}

static void reader_init(struct reader *reader, llhttp_type_t type)
{
    static const llhttp_settings_t settings = {
        .on_url = on_value,
        .on_url_complete = on_field,
        .on_header_field = on_name,
        .on_header_value = on_value,
        .on_header_value_complete = on_field,
        .on_headers_complete = on_head,
        .on_body = on_body,
        .on_message_complete = on_end,
    };
    *reader = (struct reader){0};
    llhttp_init(&reader->parser, type, &settings);
    reader->parser.data = reader;
}

static void reader_free(struct reader *reader)
{
    buffer_wipe(&reader->name);
    buffer_wipe(&reader->value);
    explicit_bzero(reader->room, sizeof reader->room);
}

/* If it fails for bad input, that is left in `unread`. */
static bool read_message(struct reader *reader, struct link *link, struct message *message)
{
    reader->message = message;
    llhttp_resume(&reader->parser);
    for (;; reader->unread.len = 0) {
        if (!reader->unread.len)
            reader->unread = link_read(link, reader->room, sizeof reader->room);
        if (!reader->unread.len)
            return net_now() < link->deadline && llhttp_finish(&reader->parser) == HPE_PAUSED;

        struct slice bytes = reader->unread;
        llhttp_errno_t result = llhttp_execute(&reader->parser, bytes.data, bytes.len);
        if (result == HPE_PAUSED)
            reader->unread =
                slice_skip(bytes, (size_t)(llhttp_get_error_pos(&reader->parser) - bytes.data));
        if (result != HPE_OK)
            return result == HPE_PAUSED;
    }
}

/* `out` has the first line, and is freed. */
static bool write_message(struct link *link, struct buffer *out, const struct message *message)
{
    for (const struct header *at = message->fields; at < message->fields + message->count; at++) {
        struct slice name = slice_equal(at->name, S(":authority")) ? S("Host") : at->name;
        if (name.data[0] != ':')
            buffer_printf(out, "%.*s: %.*s\r\n", SLICE_ARG(name), SLICE_ARG(at->value));
    }
    if (message_status(message))
        buffer_printf(out, "Content-Length: %zu\r\n", buffer_len(&message->body));
    buffer_add(out, S("\r\n"));
    buffer_add(out, buffer_view(&message->body));
    bool ok = link_write(link, buffer_view(out));
    buffer_wipe(out);
    return ok;
}

bool http1_ask(struct link *link, const struct message *request, struct message *reply)
{
    struct slice method = message_field(request, S(":method"));
    struct slice target = message_field(request, S(":path"));
    struct buffer out = {0};
    buffer_printf(&out, "%.*s %.*s HTTP/1.1\r\n", SLICE_ARG(method), SLICE_ARG(target));

    struct reader reader;
    reader_init(&reader, HTTP_RESPONSE);
    reader.expects_tunnel = slice_equal(method, S("CONNECT"));
    bool ok = write_message(link, &out, request);
    for (size_t count = 0; ok && message_status(reply) < 200; count++) {
        message_clear(reply);
        ok = count <= INTERIM_REPLIES_MAX && read_message(&reader, link, reply);
    }
    reader_free(&reader);
    return ok;
}

void http1_serve(struct link *link, message_handler *handler, void *context)
{
    struct reader reader;
    reader_init(&reader, HTTP_REQUEST);
    bool goes_on = true;
    for (size_t count = 0; goes_on && count < REQUESTS_MAX; count++) {
        struct message request = {0};
        struct message reply = {0};
        link->deadline = net_now() + REQUEST_TIMEOUT_MS;
        bool is_whole = read_message(&reader, link, &request);
        if (!is_whole)
            message_add_body(&request, reader.unread);
        handler(context, &request, &reply);

        struct buffer out = {0};
        link->deadline = net_now() + REQUEST_TIMEOUT_MS;
        if (is_whole)
            buffer_printf(&out, "HTTP/1.1 %u \r\n", message_status(&reply));
        goes_on = is_whole && write_message(link, &out, &reply) && !request.ends_connection;
        message_clear(&request);
        message_clear(&reply);
    }
    reader_free(&reader);
}

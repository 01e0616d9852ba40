/* The smaller readers. The first byte of the input picks one, and each must make the same of the
 * rest whether that comes whole or in pieces. */
#include <stdlib.h>

#include "audit/line.h"
#include "aws/chunks.h"
#include "base/random.h"
#include "fuzz.h"
#include "http/connect.h"
#include "http/h1_parser.h"
#include "learn/draft.h"
#include "mask/screen.h"
#include "policies.h"

#define VALUE "Secret~Value~0123"

#define DECODED_MAX (256 * KIB)

/* In place of base's, so that the masker's key, and with it each run, is always the same. */
void random_fill(void *out, size_t size)
{
    memset(out, 0x5a, size);
}

struct feed {
    struct splitter splitter;
    bool is_cut;
    struct slice copy;
};

/* Gives the next piece in a copy of its own, which lasts until the next call. */
static bool feed_next(struct feed *feed, struct slice *piece)
{
    struct slice next = feed->splitter.rest;
    if (feed->is_cut)
        next = splitter_next(&feed->splitter);
    else
        feed->splitter.rest = S("");
    free((void *)feed->copy.data);
    *piece = feed->copy = exact_copy(next);
    return next.len > 0;
}

/* Each appends what it made of the input. False means that it refused it. */
typedef bool reader(char kind, struct feed *feed, struct buffer *out);

static void write_fields(const struct fields *fields, struct buffer *out)
{
    for (size_t i = 0; i < fields->count; i++) {
        const struct field *field = &fields->items[i];
        REQUIRE(!slice_has_any(field->value, "\r\n") && !contains(field->value, S("\0")));
        buffer_printf(out, "%.*s: %.*s\n", SLICE_ARG(field->name), SLICE_ARG(field->value));
    }
}

static void write_event(enum h1_event event, const struct h1_parser *parser, struct buffer *out)
{
    const struct head *head = &parser->head;
    if (event == H1_HEAD) {
        buffer_printf(out, "%.*s %.*s %.*s %u %.*s %d%d%d%d%d %llu\n", SLICE_ARG(head->method),
                      SLICE_ARG(head->target), SLICE_ARG(head->authority), head->status,
                      SLICE_ARG(head->phrase), head->has_body, head->has_length, head->is_websocket,
                      head->accepts_trailers, parser->keeps_alive,
                      (unsigned long long)head->length);
        write_fields(&head->fields, out);
    } else if (event == H1_BODY) {
        buffer_add(out, parser->body);
    } else if (event == H1_END) {
        MILESTONE(parser->trailers.count, "trailers");
        write_fields(&parser->trailers, out);
        buffer_add(out, S("end\n"));
    }
}

static bool read_http1(char kind, struct feed *feed, struct buffer *out)
{
    struct h1_parser parser;
    enum h1_event event = H1_MORE;
    h1_parser_init(&parser, kind == 'q');
    for (struct slice piece; event == H1_MORE && feed_next(feed, &piece);)
        while ((event = h1_parse(&parser, &piece)) != H1_MORE && event < H1_MALFORMED)
            write_event(event, &parser, out);
    h1_parser_free(&parser);
    return event == H1_MORE;
}

/* What follows the head is the tunnel's, to the byte. */
static bool read_proxy_reply(char kind, struct feed *feed, struct buffer *out)
{
    (void)kind;
    struct connect_reply *reply = connect_begin(S("api.example.com:443"), S(""), out);
    unsigned status = CONNECT_PENDING;
    struct slice piece = {0};
    while (status == CONNECT_PENDING && feed_next(feed, &piece))
        status = connect_read(reply, &piece);
    MILESTONE(status == 200 && piece.len, "a proxy's tunnel");
    buffer_printf(out, "%u %zu", status, piece.len + feed->splitter.rest.len);
    connect_free(reply);
    return status != CONNECT_MALFORMED;
}

static bool read_signed_chunks(char kind, struct feed *feed, struct buffer *out)
{
    size_t len = feed->splitter.rest.len;
    struct aws_key key = {.derived = S("0123456789abcdef0123456789abcdef")};
    struct aws_chunks chunks = {aws_signer_make(&key, S("20260101/r/s3"), 0), kind == 'A'};
    struct fault fault = {0};
    for (struct slice piece; !fault.reason && feed_next(feed, &piece);)
        fault = aws_chunks_add(&chunks, piece, out);
    bool is_whole = !fault.reason && !aws_chunks_end(&chunks).reason;
    MILESTONE(is_whole && kind == 'A', "a signed trailer");
    REQUIRE(!is_whole || buffer_len(out) == len); /* the head has promised that length */
    aws_chunks_free(&chunks);
    return is_whole;
}

static void on_screened(void *context, struct slice bytes)
{
    buffer_add(context, bytes);
}

static struct head head_for(char kind, struct arena *arena)
{
    struct head head = {.status = kind == 'w' ? 101 : 200, .has_body = true};
    head.is_websocket = kind == 'w';
    if (kind == 'z' || kind == 'd')
        fields_add(&head.fields, arena,
                   (struct field){S("content-encoding"), kind == 'z' ? S("gzip") : S("deflate")});
    if (kind == 'g' || kind == 'e')
        fields_add(&head.fields, arena,
                   (struct field){S("content-type"),
                                  kind == 'g' ? S("application/grpc")
                                              : S("application/vnd.amazon.eventstream")});
    return head;
}

static bool read_reply_body(char kind, struct feed *feed, struct buffer *out)
{
    static struct needles *needles;
    if (!needles)
        needles = needles_new(S(VALUE));

    struct arena arena = {0};
    struct head head = head_for(kind, &arena);
    struct screen screen = {.emit = on_screened, .context = out};
    struct slice all = feed->splitter.rest;
    masker_seek(&screen.masker, needles);
    bool ok = !screen_head(&screen, &head, &arena).reason;
    for (struct slice piece; ok && feed_next(feed, &piece);) {
        do
            ok = !screen_body(&screen, &piece, feed->is_cut ? 1000 : 64 * KIB).reason &&
                 buffer_len(out) < DECODED_MAX;
        while (ok && (piece.len || screen_is_behind(&screen)));
    }
    ok = ok && !screen_end(&screen).reason && buffer_len(out) < DECODED_MAX;

    struct slice shown = buffer_view(out);
    MILESTONE(ok && screen.decoder && screen.masker.finds, "a value in a compressed body");
    MILESTONE(ok && kind == 'g' && screen.masker.finds, "a value in a gRPC message");
    struct buffer text = {0};
    if (head.is_websocket)
        add_websocket_payloads(shown, &text);
    CHECK(!contains(head.is_websocket ? buffer_view(&text) : shown, S(VALUE)), "it got through");
    buffer_free(&text);
    if (!screen.decoder) {
        REQUIRE(ok ? shown.len == all.len : shown.len <= all.len);
        for (size_t i = 0; i < shown.len; i++)
            REQUIRE(shown.data[i] == all.data[i] || shown.data[i] == '*');
    }
    /* A message that ends inside a value may have gone out before the rest came. */
    if (screen.framing.kind != FRAMING_NONE)
        buffer_clear(out);
    screen_free(&screen);
    arena_free(&arena);
    return ok;
}

static void check_draft(struct history *history)
{
    struct error error;
    history_end(history);
    const struct policy *draft = draft_policy(history, NULL, NULL, S("draft"), &error);
    CHECK(draft, "%s", error.text);
    MILESTONE(draft->rule_count > 1, "a policy is drafted from a log");
    check_canonical_text(draft);
    for (size_t i = 0; i < history->warnings.count; i++)
        REQUIRE(is_printable(history->warnings.items[i]));
    policy_free(draft);
}

/* The quick scan of a line agrees with a real parser, wherever both accept it. */
static void read_audit_log(struct slice text)
{
    struct history history = {0};
    while (text.len) {
        struct line line;
        struct slice copy = exact_copy(slice_split(&text, '\n'));
        json_t *record =
            line_scan(&line, copy)
                ? json_loadb(copy.data, copy.len, JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES, NULL)
                : NULL;
        if (record) {
            const char *sandbox = json_string_value(json_object_get(record, "sandbox"));
            REQUIRE(json_integer_value(json_object_get(record, "seq")) == (json_int_t)line.seq);
            if (sandbox && !slice_has_any(copy, "\\"))
                REQUIRE_EQUAL(line.sandbox, slice_of(sandbox));
            history_add(&history, record);
        }
        json_decref(record);
        free((void *)copy.data);
    }
    check_draft(&history);
    history_free(&history);
}

static void compare(reader *read, char kind, struct slice bytes)
{
    struct buffer outs[2] = {0};
    bool oks[2];
    for (int is_cut = 0; is_cut < 2; is_cut++) {
        struct feed feed = {splitter_over(bytes), is_cut};
        oks[is_cut] = read(kind, &feed, &outs[is_cut]);
        free((void *)feed.copy.data);
    }
    REQUIRE(oks[0] == oks[1]);
    if (oks[0])
        REQUIRE_EQUAL(buffer_view(&outs[0]), buffer_view(&outs[1]));
    buffer_free(&outs[0]);
    buffer_free(&outs[1]);
}

void fuzz(struct slice input)
{
    static const struct {
        const char *kinds;
        reader *read;
    } readers[] = {
        {"qr", read_http1},          /* requests, replies */
        {"c", read_proxy_reply},     /* to CONNECT */
        {"aA", read_signed_chunks},  /* without a trailer, and with */
        {"tzdgew", read_reply_body}, /* text, gzip, deflate, gRPC, an event stream, a WebSocket */
    };
    if (slice_starts_with(input, S("{")))
        read_audit_log(input);
    for (size_t i = 0; i < COUNT_OF(readers); i++)
        if (slice_has_any(slice_first(input, 1), readers[i].kinds))
            compare(readers[i].read, input.data[0], slice_skip(input, 1));
}

#include "mask/screen.h"

#include "mask/decoder.h"

static struct fault unscannable(const char *detail)
{
    return fault_of(REASON_REPLY_UNSCANNABLE, detail);
}

static struct fault fault_compressed_message(void)
{
    return unscannable("The origin compressed a message, though it was asked not to, so the "
                       "gateway cannot search it for its credential. Do not compress requests.");
}

void screen_prepare_request(struct fields *fields, struct arena *arena)
{
    /* Without its header, each protocol is uncompressed. HTTP itself may then choose any coding. */
    static const struct slice offers[] = {
        SLICE_INIT("accept-encoding"), SLICE_INIT("connect-accept-encoding"),
        SLICE_INIT("grpc-accept-encoding"), SLICE_INIT("sec-websocket-extensions")};
    bool is_grpc = fields_find(fields, S("grpc-accept-encoding")) != NULL;
    for (size_t i = 0; i < COUNT_OF(offers); i++)
        fields_remove(fields, offers[i]);
    fields_add(fields, arena, (struct field){S("Accept-Encoding"), S("identity")});
    if (is_grpc)
        fields_add(fields, arena, (struct field){S("grpc-accept-encoding"), S("identity")});
}

/* gRPC drops a call whose binary field is not base64, and the status with it. */
static void mend_base64(struct slice value)
{
    char *digits = (char *)value.data;
    for (size_t i = 0; i < value.len; i++)
        if (digits[i] == '*')
            digits[i] = 'A';
}

static bool is_binary(struct slice name)
{
    return name.len >= 4 && slice_equal_nocase(slice_skip(name, name.len - 4), S("-bin"));
}

void screen_fields(struct screen *screen, struct fields *fields, struct arena *arena)
{
    for (struct field *field = fields->items; field && field < fields->items + fields->count;
         field++) {
        field->name = masker_apply(&screen->masker, field->name, arena);
        struct slice value = masker_apply(&screen->masker, field->value, arena);
        if (value.data != field->value.data && is_binary(field->name))
            mend_base64(value);
        field->value = value;
    }
}

/* Counts the codings in the fields of that name, and finds the last. */
static size_t find_codings(const struct fields *fields, struct slice name, struct slice *last)
{
    size_t count = 0;
    for (size_t i = 0; i < fields->count; i++) {
        if (!slice_equal_nocase(fields->items[i].name, name))
            continue;
        for (struct slice list = fields->items[i].value; list.len;) {
            struct slice coding = slice_trim(slice_split(&list, ','));
            /* S3 can hand back the label of an upload, on a body that it has long since decoded. */
            if (!coding.len || slice_equal_nocase(coding, S("identity")) ||
                slice_equal_nocase(coding, S("aws-chunked")))
                continue;
            *last = coding;
            count++;
        }
    }
    return count;
}

static struct fault choose_decoder(struct screen *screen, struct head *head)
{
    struct slice coding = {0};
    if (!head->has_body || (head->has_length && head->length == 0))
        return (struct fault){0};

    /* As in gRPC-Web's text form: no flag can be read that would show a compressed message. */
    if (screen->framing.kind != FRAMING_GRPC &&
        find_codings(&head->fields, S("grpc-encoding"), &coding))
        return fault_compressed_message();

    size_t count = find_codings(&head->fields, S("content-encoding"), &coding);
    if (count == 0)
        return (struct fault){0};

    screen->decoder = count == 1 && head->status != 206 ? decoder_new(coding) : NULL;
    if (!screen->decoder)
        return unscannable(
            "The origin compressed its reply, though it was asked not to, in a way "
            "that the gateway cannot search for its credential. The operator can set "
            "mask = false on this host's binding.");
    fields_remove(&head->fields, S("content-encoding"));
    head->has_length = false;
    return (struct fault){0};
}

struct fault screen_head(struct screen *screen, struct head *head, struct arena *arena)
{
    struct fault fault = {0};
    screen->framing = framing_for(head);
    if (head->status >= 200)
        fault = choose_decoder(screen, head);
    /* A body of known length is one message, whose end need not be held back. */
    if (screen->framing.kind == FRAMING_NONE && head->has_length)
        screen->framing.left = head->length;
    head->phrase = masker_apply(&screen->masker, head->phrase, arena);
    screen_fields(screen, &head->fields, arena);
    return fault;
}

static void emit_text(struct screen *screen, size_t len)
{
    screen->owed -= len;
    while (len) {
        struct slice bytes = masker_take(&screen->masker, len);
        assert(bytes.len > 0);
        len -= bytes.len;
        screen->emit(screen->context, bytes);
    }
}

/* All of it is searched before any is passed on, so that a value is masked whole even where a
 * message ends inside it. Returns how much comes before the first message that cannot be. */
static size_t search(struct screen *screen, struct slice bytes)
{
    struct framing ahead = screen->framing;
    for (struct slice rest = bytes; rest.len;) {
        struct piece piece = framing_next(&ahead, &rest);
        if (piece.is_opaque)
            return (size_t)(piece.bytes.data - bytes.data);
        if (piece.is_text)
            masker_add(&screen->masker, piece.bytes);
    }
    return bytes.len;
}

static struct fault pass(struct screen *screen, struct slice bytes)
{
    size_t searched = search(screen, bytes);
    for (struct slice rest = slice_first(bytes, searched); rest.len;) {
        struct piece piece = framing_next(&screen->framing, &rest);
        if (piece.is_text)
            screen->owed += piece.bytes.len;
        else
            screen->emit(screen->context, piece.bytes);
        if (piece.ends_message)
            emit_text(screen, screen->owed);
    }
    emit_text(screen, masker_settled(&screen->masker));
    masker_trim(&screen->masker);

    return searched < bytes.len ? fault_compressed_message() : (struct fault){0};
}

static struct fault fault_damaged(void)
{
    return unscannable("The origin's compressed reply is damaged or cut short.");
}

struct fault screen_body(struct screen *screen, struct slice *bytes, size_t room)
{
    if (!screen->decoder) {
        struct slice all = *bytes;
        *bytes = S("");
        return pass(screen, all);
    }
    struct buffer decoded = {0};
    bool is_sound = decoder_run(screen->decoder, bytes, room, &decoded);
    struct fault fault = is_sound ? pass(screen, buffer_view(&decoded)) : fault_damaged();
    buffer_free(&decoded);
    return fault;
}

bool screen_is_behind(const struct screen *screen)
{
    return screen->decoder && decoder_is_behind(screen->decoder);
}

struct fault screen_end(struct screen *screen)
{
    if (screen->decoder && !decoder_is_complete(screen->decoder))
        return fault_damaged();
    emit_text(screen, screen->owed);
    return (struct fault){0};
}

size_t screen_size(const struct screen *screen)
{
    const struct masker *masker = &screen->masker;
    return masker->sought_count * sizeof(struct needles *) + masker->text.capacity +
           masker->marks.capacity + masker->masked.capacity + (screen->decoder ? DECODER_SIZE : 0);
}

void screen_free(struct screen *screen)
{
    masker_free(&screen->masker);
    decoder_free(screen->decoder);
}

/* The masker against a naive model, and the screen on any split of any framing and coding. */
#define ZLIB_CONST
#include <zlib.h>

#include "mask/forms.h"
#include "mask/screen.h"
#include "unit.h"

enum {
    ROUNDS = 400
};

/* Few letters make for false starts and overlaps; the others each have an escape. */
static void add_random(uint64_t *seed, struct buffer *out, size_t len, const char *alphabet)
{
    while (len--)
        buffer_add_char(out, alphabet[random_below(seed, strlen(alphabet))]);
}

static struct slice make_value(uint64_t *seed, struct buffer *out)
{
    static const char *const alphabets[] = {"ab", "abcdefgh-0123", "abcdefghijklmnop/+ \"<~?\xc3"};
    add_random(seed, out, 1 + random_below(seed, random_below(seed, 3) ? 40 : 150),
               alphabets[random_below(seed, COUNT_OF(alphabets))]);
    return buffer_view(out);
}

struct choice {
    uint64_t *seed;
    size_t count;
    struct buffer text;
};

static void consider(void *context, const struct form *form)
{
    struct choice *choice = context;
    if (random_below(choice->seed, ++choice->count) == 0) {
        buffer_clear(&choice->text);
        buffer_add(&choice->text, form->text);
    }
}

/* Noise, with forms of the value in it, whole and not. */
static void add_text(uint64_t *seed, struct buffer *out, struct slice value)
{
    static const char *const noises[] = {"ab", "abcdefghijklmnopqrstuvwxyz\n", "a\x80\xc3\xff"};
    for (size_t parts = random_below(seed, 6); parts > 0; parts--) {
        struct choice choice = {seed};
        forms_each(value, consider, &choice);
        struct slice form = random_below(seed, 3) ? buffer_view(&choice.text) : value;
        buffer_add(out, slice_first(form, random_below(seed, 3) ? SIZE_MAX : form.len - 1));
        add_random(seed, out, random_below(seed, random_below(seed, 4) ? 3 : 300),
                   noises[random_below(seed, COUNT_OF(noises))]);
        buffer_free(&choice.text);
    }
}

struct model {
    struct slice text;
    size_t reach;
    char *masked;
};

static void mask_naively(void *context, const struct form *form)
{
    const struct model *model = context;
    size_t len = form->text.len;
    for (size_t at = 0; len < model->reach && at + len <= model->text.len; at++) {
        if (memcmp(model->text.data + at, form->text.data, len) != 0)
            continue;
        size_t start = at - (form->shares_before && at > 0);
        for (size_t i = start; i < size_min(at + len + form->shares_after, model->text.len); i++)
            if (!ascii_is_control(model->text.data[i]))
                model->masked[i] = '*';
    }
}

/* Has the masker seek the value, and masks it in `expected`, which began as a copy of `text`. */
static void seek(struct masker *masker, struct slice value, struct slice text,
                 struct buffer *expected)
{
    struct needles *needles = needles_new(value);
    masker_seek(masker, needles);
    forms_each(value, mask_naively, &(struct model){text, needles_reach(needles), expected->data});
    needles_free(needles);
}

static struct slice next_piece(uint64_t *seed, struct slice *rest)
{
    struct slice piece =
        slice_first(*rest, 1 + random_below(seed, random_below(seed, 2) ? 4 : 400));
    *rest = slice_skip(*rest, piece.len);
    return piece;
}

static void collect(void *context, struct slice bytes)
{
    buffer_add(context, bytes);
}

static void begin(struct screen *screen, struct buffer *out, const char *name, const char *value)
{
    struct arena arena = {0};
    struct head head = {.status = 200, .has_body = true, .is_websocket = !name};
    if (name)
        fields_add(&head.fields, &arena, (struct field){slice_of(name), slice_of(value)});
    *screen = (struct screen){.emit = collect, .context = out};
    REQUIRE(!screen_head(screen, &head, &arena).reason);
    arena_free(&arena);
}

static void feed(uint64_t *seed, struct screen *screen, struct slice bytes)
{
    while (bytes.len) {
        struct slice piece = next_piece(seed, &bytes);
        while (piece.len || screen_is_behind(screen))
            REQUIRE(!screen_body(screen, &piece, 1 + random_below(seed, 200)).reason);
    }
}

static void add_deflated(struct buffer *out, struct slice text, int bits)
{
    z_stream zlib = {.next_in = (const Bytef *)text.data, .avail_in = (uInt)text.len};
    REQUIRE(deflateInit2(&zlib, Z_BEST_SPEED, Z_DEFLATED, bits, 1, Z_DEFAULT_STRATEGY) == Z_OK);
    zlib.avail_out = (uInt)deflateBound(&zlib, text.len);
    zlib.next_out = (Bytef *)buffer_reserve(out, zlib.avail_out);
    REQUIRE(deflate(&zlib, Z_FINISH) == Z_STREAM_END);
    buffer_commit(out, zlib.total_out);
    deflateEnd(&zlib);
}

static void any_split_of_any_coding_is_masked_as_the_whole_would_be(void **state)
{
    static const struct {
        const char *name;
        int bits;
    } codings[] = {{"identity"}, {"identity"}, {"gzip", 31}, {"deflate", 15}, {"deflate", -15}};
    uint64_t seed = 1;
    size_t masked_rounds = 0;
    for (size_t round = 0; round < ROUNDS; round++) {
        struct buffer values[2] = {0};
        struct buffer text = {0};
        struct buffer expected = {0};
        struct buffer wire = {0};
        struct buffer out = {0};
        for (size_t i = 0; i < COUNT_OF(values); i++)
            add_text(&seed, &text, make_value(&seed, &values[i]));
        buffer_add(&expected, buffer_view(&text));
        size_t coding = round % COUNT_OF(codings);
        if (codings[coding].bits)
            add_deflated(&wire, buffer_view(&text), codings[coding].bits);
        else
            buffer_add(&wire, buffer_view(&text));

        struct screen screen;
        begin(&screen, &out, "Content-Encoding", codings[coding].name);
        for (size_t i = 0; i < COUNT_OF(values); i++)
            seek(&screen.masker, buffer_view(&values[i]), buffer_view(&text), &expected);
        feed(&seed, &screen, buffer_view(&wire));
        REQUIRE(!screen_end(&screen).reason);

        struct arena arena = {0};
        struct slice whole = masker_apply(&screen.masker, buffer_view(&text), &arena);
        CHECK(slice_equal(buffer_view(&out), buffer_view(&expected)), "round %zu, split", round);
        CHECK(slice_equal(whole, buffer_view(&expected)), "round %zu, whole", round);
        bool is_masked = !slice_equal(whole, buffer_view(&text));
        CHECK(is_masked == (screen.masker.finds > 0), "round %zu, count", round);
        masked_rounds += is_masked;

        arena_free(&arena);
        screen_free(&screen);
        struct buffer *buffers[] = {&values[0], &values[1], &text, &expected, &wire, &out};
        for (size_t i = 0; i < COUNT_OF(buffers); i++)
            buffer_free(buffers[i]);
    }
    REQUIRE(masked_rounds > ROUNDS / 2);
}

static void what_is_held_back_depends_on_the_length_alone(void **state)
{
    uint64_t seed = 2;
    for (size_t round = 0; round < ROUNDS; round++) {
        struct buffer values[2] = {0};
        struct buffer outs[2] = {0};
        struct buffer text = {0};
        struct screen screens[2];
        add_text(&seed, &text, make_value(&seed, &values[0]));
        add_random(&seed, &values[1], buffer_len(&values[0]), "XYZ<&");
        for (size_t i = 0; i < COUNT_OF(screens); i++) {
            begin(&screens[i], &outs[i], "Content-Type", "text/plain");
            seek(&screens[i].masker, buffer_view(&values[i]), S(""), &text);
        }

        for (struct slice rest = buffer_view(&text); rest.len;) {
            struct slice piece = next_piece(&seed, &rest);
            for (size_t i = 0; i < COUNT_OF(screens); i++)
                REQUIRE(
                    !screen_body(&screens[i], &(struct slice){piece.data, piece.len}, 1).reason);

            size_t sent = buffer_len(&text) - rest.len;
            size_t bound = (3 * buffer_len(&values[0]) / 64 + 1) * 64;
            size_t held = 0;
            while (held < size_min(sent, bound) && text.data[sent - held - 1] != '\n')
                held++;
            CHECK(buffer_len(&outs[0]) == sent - held && buffer_len(&outs[1]) == sent - held,
                  "round %zu", round);
        }
        for (size_t i = 0; i < COUNT_OF(screens); i++) {
            screen_free(&screens[i]);
            buffer_free(&values[i]);
            buffer_free(&outs[i]);
        }
        buffer_free(&text);
    }
}

static void add_prefix(struct buffer *out, enum framing_kind kind, size_t len)
{
    if (kind == FRAMING_WEBSOCKET) {
        buffer_add_number(out, 0x8200 | size_min(len, 126), 2);
        if (len >= 126)
            buffer_add_number(out, len, 2);
    } else {
        buffer_add_number(out, kind == FRAMING_GRPC ? len : len + 4, kind == FRAMING_GRPC ? 5 : 4);
    }
}

static const struct {
    enum framing_kind kind;
    const char *header, *type;
} framings[] = {
    {FRAMING_GRPC, "Content-Type", "application/grpc"},
    {FRAMING_EVENT_STREAM, "Content-Type", "application/vnd.amazon.eventstream"},
    {FRAMING_WEBSOCKET},
};

static void a_message_is_out_as_soon_as_it_is_whole(void **state)
{
    uint64_t seed = 3;
    for (size_t round = 0; round < ROUNDS / 4; round++) {
        struct buffer value = {0};
        struct buffer out = {0};
        struct screen screen;
        size_t framing = round % COUNT_OF(framings);
        begin(&screen, &out, framings[framing].header, framings[framing].type);
        add_random(&seed, &value, 8 + random_below(&seed, 60), "ABCDEFGH/+");

        for (size_t count = 0; count < 4; count++) {
            struct buffer text = {0};
            struct buffer message = {0};
            struct buffer expected = {0};
            buffer_add_char(&text, '#'); /* so that no find runs on from the last message */
            add_text(&seed, &text, buffer_view(&value));
            buffer_add_char(&text, '#');
            add_prefix(&message, framings[framing].kind, buffer_len(&text));
            buffer_add(&message, buffer_view(&text));
            buffer_add(&expected, buffer_view(&message));
            seek(&screen.masker, buffer_view(&value), buffer_view(&message), &expected);

            feed(&seed, &screen, buffer_view(&message));

            CHECK(slice_equal(buffer_view(&out), buffer_view(&expected)), "round %zu", round);
            struct buffer *buffers[] = {&text, &message, &expected, &out};
            for (size_t i = 0; i < COUNT_OF(buffers); i++)
                buffer_free(buffers[i]);
        }
        screen_free(&screen);
        buffer_free(&value);
    }
}

/* A guest may be able to choose the Content-Type, and the bytes before the echo. */
static void a_false_message_end_within_a_value_shows_nothing_of_it(void **state)
{
    const struct slice value = S("sk-0123456789abcdefghij");
    for (size_t framing = 0; framings[framing].header; framing++) {
        for (size_t len = 0; len < value.len; len++) {
            struct buffer body = {0};
            struct buffer expected = {0};
            struct buffer out = {0};
            struct screen screen;
            begin(&screen, &out, framings[framing].header, framings[framing].type);
            add_prefix(&body, framings[framing].kind, len);
            buffer_add(&body, value);
            buffer_add(&expected, buffer_view(&body));
            seek(&screen.masker, value, buffer_view(&body), &expected);

            struct slice bytes = buffer_view(&body);
            CHECK(!screen_body(&screen, &bytes, 1).reason, "a cut tells of byte %zu", len);
            REQUIRE(!screen_end(&screen).reason);

            CHECK(slice_equal(buffer_view(&out), buffer_view(&expected)), "length %zu", len);
            screen_free(&screen);
            buffer_free(&body);
            buffer_free(&expected);
            buffer_free(&out);
        }
    }
}

static void a_damaged_body_never_gives_the_value(void **state)
{
    const struct slice value = S("sk-0123456789abcdefghij");
    uint64_t seed = 4;
    for (size_t round = 0; round < ROUNDS; round++) {
        struct buffer text = {0};
        struct buffer wire = {0};
        struct buffer damaged = {0};
        struct buffer out = {0};
        struct screen screen;
        add_text(&seed, &text, value);
        add_deflated(&wire, buffer_view(&text), round % 2 ? 31 : -15);
        begin(&screen, &out, "Content-Encoding", round % 2 ? "gzip" : "deflate");
        seek(&screen.masker, value, S(""), &text);

        struct fault fault = {0};
        struct slice rest = mutate(&seed, buffer_view(&wire), &damaged);
        while (!fault.reason && (rest.len || screen_is_behind(&screen)))
            fault = screen_body(&screen, &rest, 100);
        if (!fault.reason)
            fault = screen_end(&screen);

        REQUIRE(!fault.reason || fault.reason == REASON_REPLY_UNSCANNABLE);
        REQUIRE(!memmem(buffer_string(&out), buffer_len(&out), value.data, value.len));
        screen_free(&screen);
        struct buffer *buffers[] = {&text, &wire, &damaged, &out};
        for (size_t i = 0; i < COUNT_OF(buffers); i++)
            buffer_free(buffers[i]);
    }
}

RUN_TESTS(TEST(any_split_of_any_coding_is_masked_as_the_whole_would_be),
          TEST(what_is_held_back_depends_on_the_length_alone),
          TEST(a_message_is_out_as_soon_as_it_is_whole),
          TEST(a_false_message_end_within_a_value_shows_nothing_of_it),
          TEST(a_damaged_body_never_gives_the_value))

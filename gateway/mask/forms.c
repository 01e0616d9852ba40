#include "mask/forms.h"

#include "base/encode.h"

enum {
    BASE64_LEN_MIN = 4 /* of a shorter value, too few digits are its own to tell it by */
};

struct writer {
    void (*take)(void *context, const struct form *form);
    void *context;
    struct buffer text;
};

/* What each family of encoders leaves alone, besides letters and digits. */
static const struct percent_style {
    const char *spared; /* NULL for not even those */
    bool has_plus_for_space;
} percent_styles[] = {
    {"-._~"},                /* RFC 3986 */
    {"-._~", true},          /* Python's quote_plus, Go's QueryEscape */
    {"-._~/"},               /* Python's quote */
    {"-._~!'()*"},           /* JavaScript's encodeURIComponent */
    {"-._*", true},          /* HTML forms, Java's URLEncoder */
    {"-._", true},           /* PHP's urlencode */
    {"-._~$&+:=@"},          /* Go's PathEscape */
    {"-._~!$&'()*+,/:;=?@"}, /* whole URLs */
    {NULL},
};

static void give(struct writer *writer, const struct form *like)
{
    writer->take(writer->context, &(struct form){buffer_view(&writer->text), like->shares_before,
                                                 like->shares_after});
    buffer_clear(&writer->text);
}

static void give_percent(struct writer *writer, const struct form *form,
                         const struct percent_style *style)
{
    static const char *const cases[] = {"0123456789ABCDEF", "0123456789abcdef"};
    for (const char *const *hex = cases; hex < cases + COUNT_OF(cases); hex++) {
        for (size_t i = 0; i < form->text.len; i++) {
            char c = form->text.data[i];
            if (style->spared && slice_is_word(slice_make(&c, 1), style->spared))
                buffer_add_char(&writer->text, c);
            else if (c == ' ' && style->has_plus_for_space)
                buffer_add_char(&writer->text, '+');
            else
                buffer_add(&writer->text,
                           slice_make((char[]){'%', (*hex)[(uint8_t)c >> 4], (*hex)[c & 15]}, 3));
        }
        give(writer, form);
    }
}

/* Every encoder escapes quotes and backslashes, and each family some others. */
static void give_json(struct writer *writer, const struct form *form)
{
    static const struct {
        const char *escaped, *as_code;
        bool is_upper;
    } styles[] = {
        {"\"\\", ""},
        {"\"\\/", ""},            /* PHP */
        {"\"\\", "<>&"},          /* Go */
        {"\"\\", "<>&='"},        /* Gson */
        {"\\", "<>&+'\"`", true}, /* .NET */
    };
    for (size_t s = 0; s < COUNT_OF(styles); s++) {
        for (size_t i = 0; i < form->text.len; i++) {
            struct slice c = slice_make(form->text.data + i, 1);
            if (slice_has_any(c, styles[s].as_code)) {
                buffer_printf(&writer->text, styles[s].is_upper ? "\\u%04X" : "\\u%04x", *c.data);
                continue;
            }
            buffer_add(&writer->text, slice_has_any(c, styles[s].escaped) ? S("\\") : S(""));
            buffer_add(&writer->text, c);
        }
        give(writer, form);
    }
}

/* The text as it is, and as the first `style_count` percent styles and JSON write it. */
static void give_escaped(struct writer *writer, const struct form *form, size_t style_count)
{
    writer->take(writer->context, form);
    if (slice_is_word(form->text, "-._"))
        return;
    for (size_t i = 0; i < style_count; i++)
        give_percent(writer, form, &percent_styles[i]);
    give_json(writer, form);
}

/* The digits that depend on the value alone, when it starts `offset` bytes into a group. They
 * borrow `digits`. */
static struct form in_base64(struct slice value, size_t offset,
                             void (*encode)(struct buffer *out, struct slice bytes),
                             struct buffer *digits)
{
    struct buffer shifted = SECRET_BUFFER;
    buffer_add(&shifted, slice_make("\0\0", offset));
    buffer_add(&shifted, value);
    buffer_clear(digits);
    encode(digits, buffer_view(&shifted));

    size_t end_bit = 8 * buffer_len(&shifted);
    struct slice own = slice_first(buffer_view(digits), end_bit / 6);
    buffer_free(&shifted);
    return (struct form){slice_skip(own, (8 * offset + 5) / 6), offset > 0, end_bit % 6 > 0};
}

static void give_base64(struct writer *writer, struct slice text)
{
    struct buffer digits = SECRET_BUFFER;
    for (size_t offset = 0; offset < 3 && text.len >= BASE64_LEN_MIN; offset++) {
        struct form form = in_base64(text, offset, encode_base64, &digits);
        give_escaped(writer, &form, 3);
        if (slice_has_any(form.text, "+/")) {
            form = in_base64(text, offset, encode_base64url, &digits);
            give_escaped(writer, &form, 3);
        }
    }
    buffer_free(&digits);
}

/* A query and a Basic login carry the value encoded, and an origin may encode what it got. */
static void give_twice_encoded(struct writer *writer, struct slice value)
{
    struct buffer sent = SECRET_BUFFER;
    encode_percent(&sent, value);
    if (buffer_len(&sent) > value.len) {
        give_percent(writer, &(struct form){buffer_view(&sent)}, &percent_styles[0]);
        give_base64(writer, buffer_view(&sent));
    }
    for (size_t offset = 0; offset < 3 && value.len >= BASE64_LEN_MIN; offset++)
        give_base64(writer, in_base64(value, offset, encode_base64, &sent).text);
    buffer_free(&sent);
}

/* S3 lists a request's bytes so when its signature does not match, which a guest can bring about.
 */
static void give_byte_list(struct writer *writer, const struct form *form)
{
    static const char hex[] = "0123456789abcdef";
    for (size_t i = 0; i < form->text.len; i++) {
        uint8_t c = (uint8_t)form->text.data[i];
        buffer_add(&writer->text,
                   slice_skip(slice_make((char[]){' ', hex[c >> 4], hex[c & 15]}, 3), i == 0));
    }
    give(writer, form);
}

void forms_each(struct slice value, void (*take)(void *context, const struct form *form),
                void *context)
{
    struct writer writer = {take, context, SECRET_BUFFER};
    const struct form plain = {value};
    give_escaped(&writer, &plain, COUNT_OF(percent_styles) - 1);
    give_percent(&writer, &plain, &percent_styles[COUNT_OF(percent_styles) - 1]);
    give_byte_list(&writer, &plain);
    give_base64(&writer, value);
    give_twice_encoded(&writer, value);
    buffer_free(&writer.text);
}

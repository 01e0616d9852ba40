/* Finds a certificate's common name. The library keeps only the last of several, and hands it over
 * as a C string that a NUL would cut short, so the subject is read here (RFC 5280 section 4.1). */
#include "base/cursor.h"
#include "tls/internal.h"

enum {
    TAG_INTEGER = 0x02,
    TAG_OID = 0x06,
    TAG_UTF8_STRING = 0x0c,
    TAG_PRINTABLE_STRING = 0x13,
    TAG_TELETEX_STRING = 0x14,
    TAG_IA5_STRING = 0x16,
    TAG_SEQUENCE = 0x30,
    TAG_SET = 0x31,
    TAG_VERSION = 0xa0,
    LONG_LENGTH = 0x80
};

static struct slice take_contents(struct cursor *in)
{
    size_t len = cursor_number(in, 1);
    return len < LONG_LENGTH ? cursor_bytes(in, len) : cursor_blob(in, len - LONG_LENGTH);
}

/* The contents of the next element, which must have that tag. */
static struct cursor take(struct cursor *in, unsigned tag)
{
    if (cursor_number(in, 1) != tag)
        *in = (struct cursor){.failed = true};
    struct slice contents = take_contents(in);
    return (struct cursor){contents, in->failed};
}

static struct cursor find_subject(struct slice certificate)
{
    struct cursor in = cursor_over(certificate);
    struct cursor whole = take(&in, TAG_SEQUENCE);
    struct cursor signed_part = take(&whole, TAG_SEQUENCE);
    take(&signed_part, TAG_VERSION);
    take(&signed_part, TAG_INTEGER);  /* the serial number */
    take(&signed_part, TAG_SEQUENCE); /* the algorithm */
    take(&signed_part, TAG_SEQUENCE); /* the issuer */
    take(&signed_part, TAG_SEQUENCE); /* the dates */
    return take(&signed_part, TAG_SEQUENCE);
}

static bool is_plain_text(uint64_t tag, struct slice text)
{
    for (size_t i = 0; i < text.len; i++) {
        uint8_t byte = (uint8_t)text.data[i];
        bool is_c1_control = i > 0 && (uint8_t)text.data[i - 1] == 0xc2 && byte < 0xa0;
        if (ascii_is_control(text.data[i]) || is_c1_control ||
            (byte >= 0x80 && tag != TAG_UTF8_STRING))
            return false;
    }
    return tag == TAG_UTF8_STRING || tag == TAG_PRINTABLE_STRING || tag == TAG_TELETEX_STRING ||
           tag == TAG_IA5_STRING;
}

struct slice tls_common_name(struct slice certificate)
{
    struct slice name = {0};
    size_t count = 0;
    struct cursor subject = find_subject(certificate);
    while (subject.rest.len) {
        for (struct cursor set = take(&subject, TAG_SET); set.rest.len;) {
            struct cursor attribute = take(&set, TAG_SEQUENCE);
            struct slice type = take(&attribute, TAG_OID).rest;
            uint64_t tag = cursor_number(&attribute, 1);
            struct slice value = take_contents(&attribute);
            if (!cursor_finished(&attribute))
                return S("");
            if (slice_equal(type, S("\x55\x04\x03"))) {
                name = is_plain_text(tag, value) ? value : S("");
                count++;
            }
        }
    }
    return !subject.failed && count == 1 && name.len <= TLS_PEER_NAME_MAX ? name : S("");
}

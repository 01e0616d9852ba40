#include "ca/seal.h"

#include <stdlib.h>
#include <wolfssl/wolfcrypt/aes.h>
#include <wolfssl/wolfcrypt/coding.h>
#include <wolfssl/wolfcrypt/hmac.h>

#include "base/encode.h"
#include "base/random.h"

enum {
    FORMAT_VERSION = 1,
    KEY_TEXT_MIN = 32,
    NONCE_SIZE = 12,
    TAG_SIZE = 16,
    HEADER_SIZE = 1 + NONCE_SIZE,
    SEALED_MAX = 8192
};

bool sealing_key_derive(struct sealing_key *key, struct slice text, struct error *error)
{
    static const char purpose[] = "postern sealing key 1";
    slice_strip_prefix(&text, S("\xef\xbb\xbf"));
    while (text.len && (unsigned char)text.data[0] <= ' ')
        text = slice_skip(text, 1);
    while (text.len && (unsigned char)text.data[text.len - 1] <= ' ')
        text.len--;
    if (text.len < KEY_TEXT_MIN || slice_has_control(text))
        return FAIL(error,
                    "a key is one line of %d random characters or more; `openssl rand -hex 32` "
                    "makes one",
                    KEY_TEXT_MIN);
    return wc_HKDF(WC_SHA256, (const byte *)text.data, (word32)text.len, NULL, 0,
                   (const byte *)purpose, sizeof purpose - 1, key->bytes, sizeof key->bytes) == 0 ||
           FAIL(error, "cannot derive the key");
}

/* Works in place on the `len` bytes that follow the header. The tag follows those. */
static bool transform(bool seals, byte *box, word32 len, const struct sealing_key *key,
                      struct slice label)
{
    Aes aes;
    if (wc_AesInit(&aes, NULL, INVALID_DEVID) != 0)
        return false;
    byte *text = box + HEADER_SIZE;
    const byte *nonce = box + 1;
    const byte *extra = (const byte *)label.data;
    int status = wc_AesGcmSetKey(&aes, key->bytes, sizeof key->bytes);
    if (status == 0 && seals)
        status = wc_AesGcmEncrypt(&aes, text, text, len, nonce, NONCE_SIZE, text + len, TAG_SIZE,
                                  extra, (word32)label.len);
    else if (status == 0)
        status = wc_AesGcmDecrypt(&aes, text, text, len, nonce, NONCE_SIZE, text + len, TAG_SIZE,
                                  extra, (word32)label.len);
    wc_AesFree(&aes);
    explicit_bzero(&aes, sizeof aes);
    return status == 0;
}

void ca_seal(const struct ca *ca, const struct sealing_key *key, struct slice label,
             struct buffer *out)
{
    byte header[HEADER_SIZE] = {FORMAT_VERSION};
    random_fill(header + 1, NONCE_SIZE);
    struct buffer box = SECRET_BUFFER;
    buffer_add(&box, slice_make(header, sizeof header));
    ca_write_with_key(ca, &box);
    word32 len = (word32)buffer_len(&box) - HEADER_SIZE;
    buffer_add(&box, slice_make((byte[TAG_SIZE]){0}, TAG_SIZE));
    if (!transform(true, (byte *)box.data, len, key, label))
        abort(); /* out of memory; see alloc.h */
    encode_base64(out, buffer_view(&box));
    buffer_free(&box);
}

struct ca *ca_unseal(struct slice sealed, const struct sealing_key *key, struct slice label)
{
    byte box[SEALED_MAX];
    word32 size = sizeof box;
    struct ca *ca = NULL;
    if (sealed.len > 0 && sealed.len <= sizeof box &&
        Base64_Decode((const byte *)sealed.data, (word32)sealed.len, box, &size) == 0 &&
        size > HEADER_SIZE + TAG_SIZE && box[0] == FORMAT_VERSION) {
        word32 len = size - HEADER_SIZE - TAG_SIZE;
        struct error ignored;
        if (transform(false, box, len, key, label))
            ca = ca_parse(slice_make(box + HEADER_SIZE, len), &ignored);
    }
    explicit_bzero(box, sizeof box);
    return ca;
}

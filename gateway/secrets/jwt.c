#include "secrets/jwt.h"

#include <stdlib.h>
#include <wolfssl/wolfcrypt/asn.h>
#include <wolfssl/wolfcrypt/hash.h>
#include <wolfssl/wolfcrypt/rsa.h>

#include "base/encode.h"

enum {
    MODULUS_MIN = 2048 / 8,
    MODULUS_MAX = 4096 / 8
};

/* The key is to be freed also after a failure. */
static bool parse_key(RsaKey *key, struct slice pem, struct error *error)
{
    struct buffer der = SECRET_BUFFER;
    byte *room = (byte *)buffer_reserve(&der, pem.len);
    int len = 0;
    if (wc_InitRsaKey(key, NULL) == 0 && pem.len)
        len = wc_KeyPemToDer((const byte *)pem.data, (int)pem.len, room, (int)pem.len, NULL);
    bool ok = len > 0 && wc_RsaPrivateKeyDecode(room, &(word32){0}, key, (word32)len) == 0 &&
              wc_RsaEncryptSize(key) >= MODULUS_MIN && wc_RsaEncryptSize(key) <= MODULUS_MAX;
    buffer_free(&der);
    return ok || FAIL(error, "its key is not an RSA private key of 2048 to 4096 bits, in PEM form "
                             "and with no passphrase");
}

bool jwt_check_key(struct slice key, struct error *error)
{
    RsaKey rsa;
    bool ok = parse_key(&rsa, key, error);
    wc_FreeRsaKey(&rsa);
    return ok;
}

static bool add_json(struct buffer *out, json_t *json)
{
    char *text = json_dumps(json, JSON_COMPACT);
    bool ok = text != NULL;
    encode_base64url(out, slice_of(text));
    free(text);
    json_decref(json);
    return ok;
}

/* Signs all that `out` holds. */
static bool add_signature(struct buffer *out, RsaKey *key)
{
    struct slice text = buffer_view(out);
    byte sum[WC_SHA256_DIGEST_SIZE];
    byte info[MAX_DER_DIGEST_SZ];
    byte signature[MODULUS_MAX];
    WC_RNG random;
    if (wc_Sha256Hash((const byte *)text.data, (word32)text.len, sum) != 0 ||
        wc_InitRng(&random) != 0)
        return false;

    word32 info_len = wc_EncodeSignature(info, sum, sizeof sum, SHA256h);
    int len = wc_RsaSSL_Sign(info, info_len, signature, sizeof signature, key, &random);
    wc_FreeRng(&random);
    buffer_add_char(out, '.');
    encode_base64url(out, slice_make(signature, len > 0 ? (size_t)len : 0));
    return len > 0;
}

bool jwt_sign(struct buffer *out, json_t *claims, struct slice key, const char *key_id,
              struct error *error)
{
    assert(buffer_len(out) == 0);
    bool is_written =
        add_json(out, json_pack("{s:s, s:s, s:s*}", "alg", "RS256", "typ", "JWT", "kid", key_id));
    buffer_add_char(out, '.');
    is_written &= add_json(out, claims);
    if (!is_written)
        return FAIL(error, "one of its settings is not UTF-8");

    RsaKey rsa;
    bool ok = parse_key(&rsa, key, error) &&
              (add_signature(out, &rsa) || FAIL(error, "its key does not sign"));
    wc_FreeRsaKey(&rsa);
    return ok;
}

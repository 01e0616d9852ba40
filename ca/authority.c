#include "ca/authority.h"

#include <stdio.h>
#include <stdlib.h>
#include <wolfssl/wolfcrypt/asn.h>
#include <wolfssl/wolfcrypt/ecc.h>
#include <wolfssl/wolfcrypt/error-crypt.h>
#include <wolfssl/wolfcrypt/hash.h>

#include "base/alloc.h"
#include "base/random.h"

#define DAY ((time_t)24 * 60 * 60)
/* A guest restored from a snapshot has an old clock. Leaves start when their CA does. */
#define BACKDATING    (365 * DAY)
#define CA_LIFETIME   (3650 * DAY)
#define LEAF_LIFETIME (30 * DAY)

enum {
    SERIAL_SIZE = 16,
    DER_MAX = 1024,
    PEM_MAX = 2048
};

struct der {
    byte bytes[DER_MAX];
    word32 len;
};

struct ca {
    struct der certificate, key;
    byte fingerprint[CA_FINGERPRINT_SIZE];
    time_t not_before, not_after;
    struct leaf_cache leaves;
};

/* What signing needs. It is too large for the stack, and for each idle CA to keep one. */
struct workshop {
    WC_RNG rng;
    ecc_key subject_key, issuer_key;
    Cert draft;
    int status; /* wolfCrypt's first error */
};

static bool step(struct workshop *shop, int result)
{
    if (result < 0 && shop->status == 0)
        shop->status = result;
    return result >= 0;
}

/* For the calls that return the length of what they wrote. */
static bool step_into(struct workshop *shop, struct der *der, int result)
{
    der->len = result < 0 ? 0 : (word32)result;
    return step(shop, result);
}

static struct workshop *workshop_open(void)
{
    struct workshop *shop = NEW(struct workshop);
    step(shop, wolfCrypt_Init());
    step(shop, wc_InitRng(&shop->rng));
    step(shop, wc_ecc_init(&shop->subject_key));
    step(shop, wc_ecc_init(&shop->issuer_key));
    step(shop, wc_InitCert(&shop->draft));
    return shop;
}

static bool workshop_close(struct workshop *shop, const char *job, struct error *error)
{
    int status = shop->status;
    wc_ecc_free(&shop->issuer_key);
    wc_ecc_free(&shop->subject_key);
    wc_FreeRng(&shop->rng);
    wolfCrypt_Cleanup();
    free(shop);
    return status == 0 || FAIL(error, "cannot %s: %s", job, wc_GetErrorString(status));
}

/* RFC 5280 section 4.1.2.5: UTCTime through 2049, GeneralizedTime after. */
static int write_date(byte out[CTC_DATE_SIZE], time_t when)
{
    struct tm tm;
    char text[CTC_DATE_SIZE];
    gmtime_r(&when, &tm);
    size_t skipped = tm.tm_year < 150 ? 2 : 0;
    size_t len = strftime(text, sizeof text, "%Y%m%d%H%M%SZ", &tm) - skipped;

    out[0] = skipped ? ASN_UTC_TIME : ASN_GENERALIZED_TIME;
    out[1] = (byte)len;
    memcpy(out + 2, text + skipped, len);
    return (int)len + 2;
}

/* Gives the draft a new key, a serial and its dates. */
static bool begin(struct workshop *shop, time_t not_before, time_t not_after)
{
    Cert *draft = &shop->draft;
    random_fill(draft->serial, SERIAL_SIZE);
    ca_shape_serial(draft->serial);
    draft->serialSz = SERIAL_SIZE;
    draft->sigType = CTC_SHA256wECDSA;
    draft->beforeDateSz = write_date(draft->beforeDate, not_before);
    draft->afterDateSz = write_date(draft->afterDate, not_after);
    draft->basicConstSet = 1;
    draft->basicConstCrit = 1;
    strcpy(draft->subject.org, "Postern");

    return shop->status == 0 &&
           step(shop, wc_ecc_make_key_ex(&shop->rng, 32, &shop->subject_key, ECC_SECP256R1)) &&
           step(shop, wc_SetSubjectKeyIdFromPublicKey_ex(draft, ECC_TYPE, &shop->subject_key));
}

static bool finish(struct workshop *shop, ecc_key *signer, struct der *certificate, struct der *key)
{
    Cert *draft = &shop->draft;
    return step(shop, wc_MakeCert_ex(draft, certificate->bytes, DER_MAX, ECC_TYPE,
                                     &shop->subject_key, &shop->rng)) &&
           step_into(shop, certificate,
                     wc_SignCert_ex(draft->bodySz, draft->sigType, certificate->bytes, DER_MAX,
                                    ECC_TYPE, signer, &shop->rng)) &&
           step_into(shop, key, wc_EccKeyToDer(&shop->subject_key, key->bytes, DER_MAX));
}

static bool load_issuer_key(struct workshop *shop, const struct ca *ca)
{
    word32 offset = 0;
    return step(shop,
                wc_EccPrivateKeyDecode(ca->key.bytes, &offset, &shop->issuer_key, ca->key.len));
}

/* Checks the pair, and fills in what follows from it. */
static bool examine(struct workshop *shop, struct ca *ca)
{
    const struct der *certificate = &ca->certificate;
    struct der certified = {.len = DER_MAX};
    struct der held;
    struct tm before = {0};
    struct tm after = {0};

    bool ok =
        load_issuer_key(shop, ca) && step(shop, wc_ecc_check_key(&shop->issuer_key)) &&
        step_into(shop, &held, wc_EccPublicKeyToDer(&shop->issuer_key, held.bytes, DER_MAX, 1)) &&
        step(shop, wc_GetSubjectPubKeyInfoDerFromCert(certificate->bytes, certificate->len,
                                                      certified.bytes, &certified.len)) &&
        step(shop, wc_SetDatesBuffer(&shop->draft, certificate->bytes, (int)certificate->len)) &&
        step(shop, wc_GetCertDates(&shop->draft, &before, &after)) &&
        step(shop, wc_Sha256Hash(certificate->bytes, certificate->len, ca->fingerprint));
    if (!ok)
        return false;

    ca->not_before = timegm(&before);
    ca->not_after = timegm(&after);
    bool is_pair = held.len == certified.len && !memcmp(held.bytes, certified.bytes, held.len);
    return is_pair || step(shop, ECC_PRIV_KEY_E);
}

static struct ca *ca_new(void)
{
    struct ca *ca = NEW(struct ca);
    leaf_cache_init(&ca->leaves);
    return ca;
}

static struct ca *keep_if(bool ok, struct ca *ca)
{
    if (!ok)
        ca_free(ca);
    return ok ? ca : NULL;
}

struct ca *ca_create(const char *sandbox_id, time_t now, struct error *error)
{
    struct ca *ca = ca_new();
    struct workshop *shop = workshop_open();
    Cert *draft = &shop->draft;

    /* Trust stores look up by subject, so two CAs for one id must not share it. */
    unsigned long long tag = 0;
    random_fill(&tag, sizeof tag);
    snprintf(draft->subject.commonName, CTC_NAME_SIZE, "Postern CA %.32s %016llx", sandbox_id, tag);
    draft->isCA = 1;
    draft->pathLenSet = 1;
    draft->pathLen = 0;
    draft->keyUsage = KEYUSE_KEY_CERT_SIGN | KEYUSE_CRL_SIGN;

    if (begin(shop, now - BACKDATING, now + CA_LIFETIME) &&
        finish(shop, &shop->subject_key, &ca->certificate, &ca->key))
        examine(shop, ca);
    return keep_if(workshop_close(shop, "make a CA", error), ca);
}

struct ca *ca_parse(struct slice pem, struct error *error)
{
    struct ca *ca = ca_new();
    struct workshop *shop = workshop_open();
    const byte *text = (const byte *)(pem.len ? pem.data : "");
    int len = (int)size_min(pem.len, INT32_MAX);

    if (step_into(shop, &ca->certificate,
                  wc_CertPemToDer(text, len, ca->certificate.bytes, DER_MAX, CERT_TYPE)) &&
        step_into(shop, &ca->key, wc_KeyPemToDer(text, len, ca->key.bytes, DER_MAX, NULL)))
        examine(shop, ca);
    return keep_if(workshop_close(shop, "read a CA and its matching key", error), ca);
}

void ca_free(struct ca *ca)
{
    if (!ca)
        return;
    leaf_cache_clear(&ca->leaves);
    explicit_bzero(ca, sizeof *ca);
    free(ca);
}

static void write_pem(struct buffer *out, const struct der *der, int type)
{
    int len =
        wc_DerToPem(der->bytes, der->len, (byte *)buffer_reserve(out, PEM_MAX), PEM_MAX, type);
    assert(len > 0);
    buffer_commit(out, (size_t)len);
}

void ca_write_certificate(const struct ca *ca, struct buffer *pem)
{
    write_pem(pem, &ca->certificate, CERT_TYPE);
}

void ca_write_with_key(const struct ca *ca, struct buffer *pem)
{
    ca_write_certificate(ca, pem);
    write_pem(pem, &ca->key, ECC_PRIVATEKEY_TYPE);
}

struct slice ca_fingerprint(const struct ca *ca)
{
    return slice_make(ca->fingerprint, sizeof ca->fingerprint);
}

static void add_der_header(struct buffer *out, byte tag, size_t len)
{
    size_t width = len > 0xff ? 2 : 1;
    buffer_add_number(out, tag, 1);
    if (len >= ASN_LONG_LENGTH)
        buffer_add_number(out, ASN_LONG_LENGTH | width, 1);
    buffer_add_number(out, len, width);
}

static void name_leaf(Cert *draft, struct slice host)
{
    /* Clients go by the SAN. A common name holds only a short host, so a long one is left out. */
    if (!slice_to_string(host, draft->subject.commonName, CTC_NAME_SIZE))
        draft->subject.commonName[0] = '\0';

    /* wolfSSL takes the SAN already encoded: SEQUENCE { dNSName }. */
    struct buffer names = {0};
    add_der_header(&names, ASN_CONSTRUCTED | ASN_SEQUENCE,
                   (host.len >= ASN_LONG_LENGTH ? 3 : 2) + host.len);
    add_der_header(&names, ASN_CONTEXT_SPECIFIC | ASN_DNS_TYPE, host.len);
    buffer_add(&names, host);
    memcpy(draft->altNames, names.data, buffer_len(&names));
    draft->altNamesSz = (int)buffer_len(&names);
    buffer_free(&names);
}

bool ca_has_leaf(struct ca *ca, struct slice host, time_t now)
{
    return leaf_cache_get(&ca->leaves, host, now) != NULL;
}

const struct leaf *ca_leaf(struct ca *ca, struct slice host, time_t now, struct error *error)
{
    assert(host.len > 0 && host.len <= UINT8_MAX);
    const struct leaf *leaf = leaf_cache_get(&ca->leaves, host, now);
    if (leaf)
        return leaf;
    if (now < ca->not_before || now >= ca->not_after) {
        error_set(error, "the CA is not valid now: it has expired, or the clock is wrong");
        return NULL;
    }

    struct workshop *shop = workshop_open();
    Cert *draft = &shop->draft;
    draft->keyUsage = KEYUSE_DIGITAL_SIG;
    draft->extKeyUsage = EXTKEYUSE_SERVER_AUTH;
    name_leaf(draft, host);

    const struct der *issuer = &ca->certificate;
    time_t not_after = now + LEAF_LIFETIME < ca->not_after ? now + LEAF_LIFETIME : ca->not_after;
    struct der certificate;
    struct der key;
    if (begin(shop, ca->not_before, not_after) &&
        step(shop, wc_SetIssuerBuffer(draft, issuer->bytes, (int)issuer->len)) &&
        step(shop, wc_SetAuthKeyIdFromCert(draft, issuer->bytes, (int)issuer->len)) &&
        load_issuer_key(shop, ca) && finish(shop, &shop->issuer_key, &certificate, &key)) {
        struct leaf minted = {
            .certificate = slice_make(certificate.bytes, certificate.len),
            .key = slice_make(key.bytes, key.len),
            .renew_at = now + LEAF_RENEWAL < not_after ? now + LEAF_RENEWAL : not_after,
        };
        leaf = leaf_cache_put(&ca->leaves, host, &minted);
    }
    explicit_bzero(&key, sizeof key);
    return workshop_close(shop, "mint a certificate", error) ? leaf : NULL;
}

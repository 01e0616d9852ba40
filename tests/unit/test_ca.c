#include <ftw.h>
#include <stdio.h>
#include <sys/stat.h>
#include <wolfssl/ssl.h>
#include <wolfssl/wolfcrypt/asn.h>

#include "base/arena.h"
#include "base/file.h"
#include "ca/seal.h"
#include "ca/store.h"
#include "unit.h"

#define DAY ((time_t)86400)

static struct ca *new_ca(time_t now)
{
    struct error error;
    struct ca *ca = ca_create("dev1", now, &error);
    CHECK(ca, "%s", error.text);
    return ca;
}

static struct slice mint(struct ca *ca, struct slice host, time_t now, struct arena *arena)
{
    struct error error;
    const struct leaf *leaf = ca_leaf(ca, host, now, &error);
    CHECK(leaf, "%s", error.text);
    return arena_copy(arena, leaf->certificate);
}

static bool is_signed_by(struct slice leaf, const struct ca *ca)
{
    struct buffer pem = {0};
    ca_write_certificate(ca, &pem);
    wolfSSL_Init();
    WOLFSSL_CERT_MANAGER *store = wolfSSL_CertManagerNew();
    assert_int_equal(wolfSSL_CertManagerLoadCABuffer(store, (byte *)pem.data,
                                                     (long)buffer_len(&pem), WOLFSSL_FILETYPE_PEM),
                     WOLFSSL_SUCCESS);
    int status = wolfSSL_CertManagerVerifyBuffer(store, (const byte *)leaf.data, (long)leaf.len,
                                                 WOLFSSL_FILETYPE_ASN1);
    wolfSSL_CertManagerFree(store);
    wolfSSL_Cleanup();
    buffer_free(&pem);
    return status == WOLFSSL_SUCCESS;
}

static void get_dates(struct slice certificate, time_t *not_before, time_t *not_after)
{
    static Cert dates;
    struct tm before = {0};
    struct tm after = {0};
    assert_int_equal(wc_InitCert(&dates), 0);
    assert_int_equal(
        wc_SetDatesBuffer(&dates, (const byte *)certificate.data, (int)certificate.len), 0);
    assert_int_equal(wc_GetCertDates(&dates, &before, &after), 0);
    *not_before = timegm(&before);
    *not_after = timegm(&after);
}

static void a_leaf_verifies_under_its_own_authority_alone(void **state)
{
    struct arena arena = {0};
    struct ca *own = new_ca(time(NULL));
    struct ca *namesake = new_ca(time(NULL));
    struct slice leaf = mint(own, S("a.example"), time(NULL), &arena);

    assert_true(is_signed_by(leaf, own));
    assert_false(is_signed_by(leaf, namesake));
    assert_false(slice_equal(ca_fingerprint(own), ca_fingerprint(namesake)));
    ca_free(own);
    ca_free(namesake);
    arena_free(&arena);
}

static void a_name_of_any_length_is_the_one_name_in_its_leaf(void **state)
{
    struct arena arena = {0};
    struct ca *ca = new_ca(time(NULL));
    char text[253];
    for (size_t i = 0; i < sizeof text; i++)
        text[i] = (char)(i % 50 == 49 ? '.' : 'a');

    for (size_t len = 1; len <= sizeof text; len++) {
        struct slice leaf = mint(ca, slice_make(text, len), time(NULL), &arena);
        DecodedCert decoded;
        wc_InitDecodedCert(&decoded, (const byte *)leaf.data, (word32)leaf.len, NULL);
        assert_int_equal(wc_ParseCert(&decoded, CERT_TYPE, NO_VERIFY, NULL), 0);
        REQUIRE(decoded.altNames && !decoded.altNames->next);
        assert_true(slice_equal(slice_make(decoded.altNames->name, (size_t)decoded.altNames->len),
                                slice_make(text, len)));
        assert_false(decoded.isCA);
        assert_int_equal(decoded.serialSz, 16);
        assert_in_range(decoded.serial[0], 0x40, 0x7f);
        wc_FreeDecodedCert(&decoded);
    }
    ca_free(ca);
    arena_free(&arena);
}

static void a_serial_is_positive_and_minimal_whatever_its_first_byte(void **state)
{
    for (unsigned first = 0; first < 256; first++) {
        uint8_t serial = (uint8_t)first;
        ca_shape_serial(&serial);
        assert_in_range(serial, 0x01, 0x7f);
    }
}

static void a_leaf_is_cached_then_renewed_inside_its_authoritys_life(void **state)
{
    const time_t born = 2300000000; /* so that its life crosses 2050, where dates change form */
    const time_t end = born + 3650 * DAY;
    struct arena arena = {0};
    struct error error;
    struct ca *ca = new_ca(born);
    struct slice previous = {0};
    time_t not_before = 0;
    time_t not_after = born + 1;

    for (time_t now = born; now < end;
         now = now + 20 * DAY < end - 1 || now == end - 1 ? now + 20 * DAY : end - 1) {
        assert_true(now < not_after);
        struct slice leaf = mint(ca, S("a.example"), now, &arena);
        assert_false(slice_equal(leaf, previous));
        assert_true(slice_equal(leaf, mint(ca, S("a.example"), now, &arena)));
        get_dates(leaf, &not_before, &not_after);
        assert_int_equal(not_before, born - 365 * DAY);
        assert_in_range(not_after, now + 1, end);
        previous = leaf;
    }
    assert_null(ca_leaf(ca, S("a.example"), end, &error));
    assert_has(error.text, "expired");
    ca_free(ca);
    arena_free(&arena);
}

static void the_cache_drops_the_leaf_used_longest_ago(void **state)
{
    struct leaf_cache cache;
    const struct leaf leaf = {S("certificate"), S("key"), 10};
    leaf_cache_init(&cache);
    for (size_t name = 0; name <= LEAF_CACHE_MAX; name++) {
        leaf_cache_put(&cache, MAP_KEY(name), &leaf);
        assert_non_null(leaf_cache_get(&cache, MAP_KEY((size_t){0}), 9));
    }
    assert_int_equal(cache.by_name.count, LEAF_CACHE_MAX);
    assert_null(leaf_cache_get(&cache, MAP_KEY((size_t){1}), 9));
    assert_null(leaf_cache_get(&cache, MAP_KEY((size_t){0}), 10));
    leaf_cache_clear(&cache);
}

static void a_certificate_with_another_key_is_refused(void **state)
{
    struct ca *first = new_ca(time(NULL));
    struct ca *second = new_ca(time(NULL));
    struct buffer pem = {0};
    struct error error;
    ca_write_certificate(first, &pem);
    assert_null(strstr(buffer_string(&pem), "PRIVATE"));
    assert_null(ca_parse(buffer_view(&pem), &error));
    ca_write_with_key(second, &pem);
    assert_null(ca_parse(buffer_view(&pem), &error));
    assert_null(ca_parse(S(""), &error));
    buffer_free(&pem);
    ca_free(first);
    ca_free(second);
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
    return remove(path);
}

static void the_store_keeps_an_authority_and_never_replaces_a_damaged_one(void **state)
{
    char folder[] = "/tmp/postern-unit-XXXXXX";
    struct arena arena = {0};
    struct error error;
    struct stat status;
    REQUIRE(mkdtemp(folder));
    const char *path = arena_printf(&arena, "%s/sandboxes/dev1/ca.pem", folder);

    assert_true(store_prepare(folder, &error));
    struct ca *first = store_open_ca(folder, "dev1", time(NULL), &error);
    struct ca *again = store_open_ca(folder, "dev1", time(NULL), &error);
    REQUIRE(first && again && stat(path, &status) == 0);
    assert_int_equal(status.st_mode & 0777, 0600);
    assert_true(is_signed_by(mint(again, S("a.example"), time(NULL), &arena), first));

    assert_true(file_overwrite(path, S("damage"), &error));
    assert_null(store_open_ca(folder, "dev1", time(NULL), &error));
    assert_has(error.text, "is damaged");
    assert_null(store_open_ca(folder, "dev1", time(NULL), &error));

    assert_true(store_prepare(folder, &error));
    assert_true(file_overwrite(arena_printf(&arena, "%s/format", folder), S("2"), &error));
    assert_false(store_prepare(folder, &error));

    assert_int_equal(nftw(folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS), 0);
    ca_free(first);
    ca_free(again);
    arena_free(&arena);
}

static struct sealing_key key_of(const char *text)
{
    struct error error;
    struct sealing_key key;
    REQUIRE(sealing_key_derive(&key, slice_of(text), &error));
    return key;
}

static void a_sealed_authority_opens_only_whole_and_with_its_key_and_label(void **state)
{
    struct error error;
    struct sealing_key key = key_of("0123456789abcdef0123456789abcdef");
    struct sealing_key as_saved = key_of("\xef\xbb\xbf"
                                         "0123456789abcdef0123456789abcdef \r\n");
    struct sealing_key other = key_of("0123456789abcdef0123456789abcdeg");
    assert_false(sealing_key_derive(&other, S("short\n"), &error));

    struct buffer text = {0};
    struct ca *ca = ca_create("dev1", time(NULL), &error);
    REQUIRE(ca);
    ca_seal(ca, &key, S("dev1"), &text);
    struct slice sealed = buffer_view(&text);
    struct ca *again = ca_unseal(sealed, &as_saved, S("dev1"));
    REQUIRE(again && slice_equal(ca_fingerprint(ca), ca_fingerprint(again)));
    assert_null(ca_unseal(sealed, &other, S("dev1")));
    assert_null(ca_unseal(sealed, &key, S("dev2")));

    for (size_t i = 0; i < sealed.len - 4; i++) { /* the last four may hold padding */
        char kept = text.data[i];
        text.data[i] = kept == 'A' ? 'B' : 'A';
        assert_null(ca_unseal(sealed, &key, S("dev1")));
        text.data[i] = kept;
        assert_null(ca_unseal(slice_first(sealed, i), &key, S("dev1")));
    }
    ca_free(ca);
    ca_free(again);
    buffer_free(&text);
}

RUN_TESTS(TEST(a_sealed_authority_opens_only_whole_and_with_its_key_and_label),
          TEST(a_leaf_verifies_under_its_own_authority_alone),
          TEST(a_name_of_any_length_is_the_one_name_in_its_leaf),
          TEST(a_serial_is_positive_and_minimal_whatever_its_first_byte),
          TEST(a_leaf_is_cached_then_renewed_inside_its_authoritys_life),
          TEST(the_cache_drops_the_leaf_used_longest_ago),
          TEST(a_certificate_with_another_key_is_refused),
          TEST(the_store_keeps_an_authority_and_never_replaces_a_damaged_one))

#include "rules/digest.h"

#include <stdlib.h>
#include <wolfssl/wolfcrypt/hash.h>

struct digest digest_of(struct slice bytes)
{
    byte sum[WC_SHA256_DIGEST_SIZE];
    if (wc_Sha256Hash((const byte *)bytes.data, (word32)bytes.len, sum) != 0)
        abort(); /* out of memory; see alloc.h */

    return digest_from_bytes(sum);
}

struct digest digest_from_bytes(const uint8_t sum[DIGEST_SIZE])
{
    static const char hex[] = "0123456789abcdef";
    struct digest digest;
    for (size_t i = 0; i < DIGEST_SIZE; i++)
        memcpy(digest.text + 2 * i, (char[]){hex[sum[i] >> 4], hex[sum[i] & 15], 0}, 3);
    return digest;
}

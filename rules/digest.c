#include "rules/digest.h"

#include <stdio.h>
#include <stdlib.h>
#include <wolfssl/wolfcrypt/hash.h>

struct digest digest_of(struct slice bytes)
{
    byte sum[WC_SHA256_DIGEST_SIZE];
    if (wc_Sha256Hash((const byte *)bytes.data, (word32)bytes.len, sum) != 0)
        abort(); /* out of memory; see alloc.h */

    struct digest digest;
    for (size_t i = 0; i < sizeof sum; i++)
        snprintf(digest.text + 2 * i, 3, "%02x", sum[i]);
    return digest;
}

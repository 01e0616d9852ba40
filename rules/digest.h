/* SHA-256, in hexadecimal. */
#pragma once

#include "base/slice.h"

enum {
    DIGEST_SIZE = 32
};

struct digest {
    char text[65];
};

struct digest digest_of(struct slice bytes);
struct digest digest_from_bytes(const uint8_t sum[DIGEST_SIZE]);

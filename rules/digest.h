/* SHA-256, in hexadecimal. */
#pragma once

#include "base/slice.h"

struct digest {
    char text[65];
};

struct digest digest_of(struct slice bytes);

/* Reading the sources that are at hand, and making a value of what any source gave. No error shows
 * any of a value. */
#pragma once

#include "base/guarded.h"
#include "rules/secret.h"

#define VALUE_SIZE_MAX    (16 * KIB)
#define DOCUMENT_SIZE_MAX (32 * KIB)

/* Line ends after the value and a byte-order mark before it are not part of it. */
MUST_CHECK bool source_take_value(const struct source *source, struct slice raw,
                                  struct guarded *value, struct error *error);

/* For a source that is not slow. */
MUST_CHECK bool source_read(const struct source *source, struct guarded *value,
                            struct error *error);

/* What changes when a source's file does. It is all zero if there is no such file. */
struct stamp {
    uint64_t device, inode, size, changed_s, changed_ns;
    uint64_t is_pipe; /* or a device: it may keep a reader waiting, and can be read only once */
};

struct stamp source_stamp(const struct source *source);

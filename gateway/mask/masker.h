/* Overwriting values in text that arrives in pieces. The zero value looks for nothing. */
#pragma once

#include "base/arena.h"
#include "base/buffer.h"
#include "mask/needles.h"

struct masker {
    struct needles **sought; /* each is held */
    size_t sought_count;
    size_t kept; /* how many of those are never shed */
    size_t shortest, reach;
    uint64_t finds;

    /* The text stays as it came, since finds may overlap. Its first `taken` bytes are gone already,
     * and are kept because a find may begin in them. */
    struct buffer text;
    struct slice fresh; /* the rest of the text, where the caller has it */
    size_t taken;
    struct buffer marks; /* a flag for each byte of the text, as far as the last that is masked */
    struct buffer masked;
};

/* Accepts NULL, and needles that it has already. */
void masker_seek(struct masker *masker, struct needles *needles);

/* Values may come and go without end while one text lasts. Shedding drops those sought since the
 * last keeping, if they have become many. Then seek again those that still matter. */
void masker_keep_sought(struct masker *masker);
void masker_shed(struct masker *masker);

/* Searches all of `bytes` at once, so they should be added before any is taken. They are
 * borrowed until the next trim. */
void masker_add(struct masker *masker, struct slice bytes);

/* How much can be taken that no later byte could make part of a find. The needles' values play no
 * part in this. */
size_t masker_settled(const struct masker *masker);

/* Some of the next `len` bytes, masked. They are valid until the next call. */
struct slice masker_take(struct masker *masker, size_t len);

/* Lets go of what it no longer needs. */
void masker_trim(struct masker *masker);

/* Masks a text that stands alone. The result is `text` itself, or a copy in `arena`. */
struct slice masker_apply(struct masker *masker, struct slice text, struct arena *arena);

void masker_free(struct masker *masker);

/* Overwriting values in text that arrives in pieces. The zero value looks for nothing. */
#pragma once

#include "base/arena.h"
#include "base/buffer.h"
#include "mask/needles.h"

struct masker {
    struct buffer sought; /* of `struct needles *`, each held */
    size_t reach;
    uint64_t finds;

    /* The text stays as it came, since finds may overlap. Its first `taken` bytes are gone already,
     * and are kept because a find may begin in them. */
    struct buffer text;
    size_t taken;
    struct buffer marks; /* a flag for each byte of the text, as far as the last that is masked */
    struct buffer masked;
};

/* Accepts NULL, and needles that it has already. */
void masker_seek(struct masker *masker, struct needles *needles);

/* Searches all of `bytes` at once, so they should be added before any is taken. */
void masker_add(struct masker *masker, struct slice bytes);

/* How much can be taken that no later byte could make part of a find. The needles' values play no
 * part in this. */
size_t masker_settled(const struct masker *masker);

/* The next `len` bytes, masked. They are valid until the next call. */
struct slice masker_take(struct masker *masker, size_t len);

/* Lets go of what it no longer needs. */
void masker_trim(struct masker *masker);

/* Masks a text that stands alone. The result is `text` itself, or a copy in `arena`. */
struct slice masker_apply(struct masker *masker, struct slice text, struct arena *arena);

void masker_free(struct masker *masker);

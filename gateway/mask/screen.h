/* One reply's way past the masker: its heads, its body in whatever coding and framing, and its
 * trailers. A fault means that the rest cannot be searched, and must not be passed on. */
#pragma once

#include "mask/framing.h"
#include "mask/masker.h"

/* Set the last two members, and tell the masker what to seek. */
struct screen {
    struct masker masker;
    struct framing framing;
    struct decoder *decoder;
    size_t owed; /* text that the masker has, and the guest has not */

    void (*emit)(void *context, struct slice bytes);
    void *context;
};

/* Edits a request's fields, so that it asks for a reply that is not compressed. */
void screen_prepare_request(struct fields *fields, struct arena *arena);

/* Each edits its argument, which then borrows `arena`. */
struct fault screen_head(struct screen *screen, struct head *head, struct arena *arena);
void screen_fields(struct screen *screen, struct fields *fields, struct arena *arena);

/* Takes all of `*bytes`, unless they are compressed: then only as many as decode to `room`. */
struct fault screen_body(struct screen *screen, struct slice *bytes, size_t room);

/* Whether screen_body() may have more to emit with no more input. */
bool screen_is_behind(const struct screen *screen);

/* Emits what was held back. */
struct fault screen_end(struct screen *screen);

/* About the memory that it holds. */
size_t screen_size(const struct screen *screen);

void screen_free(struct screen *screen);

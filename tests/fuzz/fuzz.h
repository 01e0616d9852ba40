/* What the fuzz targets share. Each defines fuzz(), and is linked with libFuzzer or replay.c. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

/* Tries one input. The same input must do the same, whichever came before. */
void fuzz(struct slice input);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

PRINTF_LIKE(3, 4) _Noreturn void fuzz_fail(const char *file, int line, const char *format, ...);

#define CHECK(condition, ...) ((condition) ? (void)0 : fuzz_fail(__FILE__, __LINE__, __VA_ARGS__))
#define REQUIRE(condition)    CHECK(condition, "%s", #condition)

#define REQUIRE_EQUAL(a, b)                                                                        \
    CHECK(slice_equal(a, b), "\"%.*s\" is not \"%.*s\"", SLICE_ARG(a), SLICE_ARG(b))

struct milestone {
    const char *name;
    bool is_reached;
};

/* The replay fails unless some seed gets here with `condition` true. So a change to the gateway
 * cannot leave a target turning every input away at the door, with nothing to show for it. */
#define MILESTONE(condition, name)                                                                 \
    do {                                                                                           \
        static struct milestone here __attribute__((section("milestones"))) = {name};              \
        here.is_reached |= (bool)(condition);                                                      \
    } while (0)

/* Cuts bytes into pieces of 1 to 256, in a way that follows from the bytes. */
struct splitter {
    struct slice rest;
    uint64_t state;
};

struct splitter splitter_over(struct slice bytes);
struct slice splitter_next(struct splitter *splitter);

/* A copy with nothing after it, so that a read past its end is seen. The caller frees `data`. */
struct slice exact_copy(struct slice bytes);

bool contains(struct slice bytes, struct slice part);

/* Appends what a server's WebSocket frames carry. Their lengths may spell anything. */
void add_websocket_payloads(struct slice frames, struct buffer *out);

/* Whether it is lines of printable ASCII. */
bool is_printable(struct slice text);

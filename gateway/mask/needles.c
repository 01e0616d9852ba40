/* A form of n bytes covers a whole window wherever windows are taken n - window + 1 bytes apart. So
 * the text is sampled at that stride, and only a window that is known leads to a closer look.
 *
 * A guest can have its guesses repeated, and time the search. A search by first bytes would lead it
 * to the value one byte at a time. Here nothing takes longer until a whole window is right: 32
 * bytes, or three quarters of a shorter value, and from the end, since starts are often known. */
#include "mask/needles.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "base/buffer.h"
#include "base/random.h"
#include "mask/forms.h"
#include "rules/digest.h"

enum {
    WINDOW_MAX = 32,
    STRIDE_MAX = 32,
    FILTER_BITS = 15,
    REACH_STEP = 64
};

struct needle {
    size_t len;
    bool shares_before, shares_after;
    struct digest digest;
};

/* A window near the end of a needle. */
struct probe {
    uint32_t hash;
    uint16_t needle, bytes_after;
};

struct needles {
    size_t holders, reach, window, stride;
    uint32_t key[WINDOW_MAX / sizeof(uint32_t)];
    uint8_t filter[1 << (FILTER_BITS - 3)];
    struct buffer needles, probes; /* the latter by hash */
};

static size_t needle_count(const struct needles *needles)
{
    return buffer_len(&needles->needles) / sizeof(struct needle);
}

static const struct needle *needle_at(const struct needles *needles, size_t index)
{
    return (const struct needle *)(void *)needles->needles.data + index;
}

/* NH, as in RFC 4418: without the key, no one can choose text that collides. */
static inline uint32_t hash_window(const struct needles *needles, const char *bytes)
{
    uint32_t words[COUNT_OF(needles->key)] = {0};
    if (needles->window == WINDOW_MAX)
        memcpy(words, bytes, WINDOW_MAX); /* so that it is inlined */
    else
        memcpy(words, bytes, needles->window);

    uint64_t sum = 0;
    for (size_t i = 0; i < COUNT_OF(words); i += 2)
        sum += (uint64_t)(words[i] + needles->key[i]) * (words[i + 1] + needles->key[i + 1]);
    return (uint32_t)(sum * UINT64_C(0x9e3779b97f4a7c15) >> 32);
}

static size_t filter_bit(uint32_t hash)
{
    return hash >> (32 - FILTER_BITS);
}

static void add_form(void *context, const struct form *form)
{
    struct needles *needles = context;
    size_t len = form->text.len;
    if (len >= needles->reach)
        return; /* nearly all of it would be escapes of escapes */

    struct needle needle = {len, form->shares_before, form->shares_after, digest_of(form->text)};
    size_t index = needle_count(needles);
    for (size_t i = 0; i < index; i++)
        if (strcmp(needle_at(needles, i)->digest.text, needle.digest.text) == 0)
            return;
    buffer_add(&needles->needles, slice_make(&needle, sizeof needle));

    assert(len >= needles->window + needles->stride - 1);
    for (size_t after = 0; after < needles->stride; after++) {
        struct probe probe = {hash_window(needles, form->text.data + len - after - needles->window),
                              (uint16_t)index, (uint16_t)after};
        needles->filter[filter_bit(probe.hash) / 8] |= (uint8_t)(1 << filter_bit(probe.hash) % 8);
        buffer_add(&needles->probes, slice_make(&probe, sizeof probe));
    }
}

static int compare_probes(const void *a, const void *b)
{
    uint32_t first = ((const struct probe *)a)->hash;
    uint32_t second = ((const struct probe *)b)->hash;
    return (first > second) - (first < second);
}

struct needles *needles_new(struct slice value)
{
    if (value.len == 0)
        return NULL;

    /* No form is shorter than the value, and percent-encoding every byte triples it. */
    struct needles *needles = NEW(struct needles);
    needles->holders = 1;
    needles->reach = (3 * value.len / REACH_STEP + 1) * REACH_STEP;
    needles->window = size_min(WINDOW_MAX, value.len - value.len / 4);
    needles->stride = size_min(STRIDE_MAX, value.len - needles->window + 1);
    random_fill(needles->key, sizeof needles->key);
    forms_each(value, add_form, needles);
    qsort(needles->probes.data, buffer_len(&needles->probes) / sizeof(struct probe),
          sizeof(struct probe), compare_probes);
    return needles;
}

struct needles *needles_hold(struct needles *needles)
{
    if (needles)
        needles->holders++;
    return needles;
}

void needles_free(struct needles *needles)
{
    if (!needles || --needles->holders > 0)
        return;
    buffer_wipe(&needles->needles);
    buffer_wipe(&needles->probes);
    free(needles);
}

size_t needles_reach(const struct needles *needles)
{
    return needles->reach;
}

struct search {
    const struct needles *needles;
    struct slice text;
    needles_callback *on_find;
    void *context;
};

static void try_probe(const struct search *search, const struct probe *probe, size_t window_end)
{
    const struct needle *needle = needle_at(search->needles, probe->needle);
    size_t end = window_end + probe->bytes_after;
    if (end > search->text.len || end < needle->len)
        return;
    size_t start = end - needle->len;
    struct digest digest = digest_of(slice_make(search->text.data + start, needle->len));
    if (strcmp(digest.text, needle->digest.text) == 0)
        search->on_find(search->context, start - (needle->shares_before && start > 0),
                        end + needle->shares_after);
}

static void try_window(const struct search *search, uint32_t hash, size_t window_end)
{
    const struct probe *probes = (void *)search->needles->probes.data;
    size_t count = buffer_len(&search->needles->probes) / sizeof *probes;
    const struct probe *probe =
        bsearch(&(struct probe){hash}, probes, count, sizeof *probes, compare_probes);
    while (probe && probe > probes && probe[-1].hash == hash)
        probe--;
    for (; probe && probe < probes + count && probe->hash == hash; probe++)
        try_probe(search, probe, window_end);
}

void needles_find(const struct needles *needles, struct slice text, size_t from,
                  needles_callback *on_find, void *context)
{
    const struct search search = {needles, text, on_find, context};
    size_t stride = needles->stride;

    /* A form that ends at some byte has a probe that ends there, and at each of the stride - 1
     * bytes before. */
    size_t first = size_max(from + 1, needles->window + stride - 1);
    for (size_t end = first; end <= text.len; end += stride) {
        uint32_t hash = hash_window(needles, text.data + end - needles->window);
        if (needles->filter[filter_bit(hash) / 8] >> filter_bit(hash) % 8 & 1)
            try_window(&search, hash, end);
    }
}

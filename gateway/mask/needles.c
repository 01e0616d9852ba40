/* A form of n bytes covers a whole window wherever windows are taken n - window + 1 bytes apart. So
 * the text is sampled at that stride, and only a window that is known leads to a closer look.
 *
 * A guest can have its guesses repeated, and time the search. A search by first bytes would lead it
 * to the value one byte at a time. Here nothing takes longer until a whole window is right: 32
 * bytes of a form, or three quarters of a shorter value's length, and from the end, since starts
 * are often known. In the widest forms that is only a third as many bytes of the value. The time
 * also shows the value's length, and whether it is ASCII. */
#include "mask/needles.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "base/buffer.h"
#include "base/random.h"
#include "mask/forms.h"
#include "rules/digest.h"

enum {
    WINDOW_MAX = 32,
    WORDS = WINDOW_MAX / sizeof(uint64_t),
    STRIDE_MAX = 32, /* more would put whole windows in a token's guessable start */
    FILTER_BITS = 16,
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

struct hasher {
    uint64_t key[WORDS], mask[WORDS];
};

struct needles {
    size_t holders, reach, window, stride;
    struct hasher hasher;
    uint64_t foreign; /* bits that the last word of no window has */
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

/* NH, as in RFC 4418 but on wider words: without the key, no one can choose text that collides. It
 * reads WINDOW_MAX bytes, of which the window is the last. */
static inline uint32_t hash_words(const struct hasher *hasher, const char *bytes)
{
    __extension__ typedef unsigned __int128 product;
    product sum = 0;
#pragma GCC unroll 2
    for (size_t i = 0; i < WORDS; i += 2) {
        uint64_t first = 0;
        uint64_t second = 0;
        memcpy(&first, bytes + i * sizeof first, sizeof first);
        memcpy(&second, bytes + (i + 1) * sizeof second, sizeof second);
        sum += (product)((first & hasher->mask[i]) + hasher->key[i]) *
               ((second & hasher->mask[i + 1]) + hasher->key[i + 1]);
    }
    return (uint32_t)(((uint64_t)(sum >> 64) ^ (uint64_t)sum) >> 32);
}

/* Of the window with which `text` ends. */
static inline uint32_t hash_window(const struct hasher *hasher, struct slice text)
{
    if (text.len >= WINDOW_MAX)
        return hash_words(hasher, text.data + text.len - WINDOW_MAX);
    char padded[WINDOW_MAX] = {0};
    memcpy(padded + WINDOW_MAX - text.len, text.data, text.len);
    uint32_t hash = hash_words(hasher, padded);
    explicit_bzero(padded, sizeof padded);
    return hash;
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

    assert(len >= needles_shortest(needles));
    for (size_t after = 0; after < needles->stride; after++) {
        struct probe probe = {hash_window(&needles->hasher, slice_first(form->text, len - after)),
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

static bool is_ascii(struct slice text)
{
    unsigned bits = 0;
    for (size_t i = 0; i < text.len; i++)
        bits |= (unsigned char)text.data[i];
    return bits < 0x80;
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
    random_fill(needles->hasher.key, sizeof needles->hasher.key);
    memset((char *)needles->hasher.mask + WINDOW_MAX - needles->window, 0xff, needles->window);
    if (is_ascii(value))
        needles->foreign = needles->hasher.mask[WORDS - 1] & UINT64_C(0x8080808080808080);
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

bool needles_are_for(const struct needles *needles, struct slice value)
{
    return needles && strcmp(needle_at(needles, 0)->digest.text, digest_of(value).text) == 0;
}

size_t needles_shortest(const struct needles *needles)
{
    return needles->window + needles->stride - 1;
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

/* Passes over binary data, which most large downloads are. No form holds a word that has a foreign
 * bit, so the next one ends nearly its whole length later. */
static size_t skip_foreign(const struct needles *needles, struct slice text, size_t end)
{
    uint64_t word = 0;
    size_t leap = needles_shortest(needles) - size_min(needles->window, sizeof word) + 1;
    for (; end >= sizeof word && end <= text.len; end += leap) {
        memcpy(&word, text.data + end - sizeof word, sizeof word);
        if (!(word & needles->foreign))
            break;
    }
    return end;
}

void needles_find(const struct needles *needles, struct slice text, size_t from,
                  needles_callback *on_find, void *context)
{
    const struct search search = {needles, text, on_find, context};
    size_t stride = needles->stride;

    /* A form that ends at some byte has a probe that ends there, and at each of the stride - 1
     * bytes before. */
    size_t end = size_max(from + 1, needles_shortest(needles));
    for (; (end = skip_foreign(needles, text, end)) <= text.len; end += stride) {
        uint32_t hash = hash_window(&needles->hasher, slice_make(text.data, end));
        if (needles->filter[filter_bit(hash) / 8] >> filter_bit(hash) % 8 & 1)
            try_window(&search, hash, end);
    }
}

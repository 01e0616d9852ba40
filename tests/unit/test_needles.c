/* What a guest could time in a search: the digest, its one slow step, which is counted here. */
#include <stdio.h>

#include "base/map.h"
#include "mask/forms.h"
#include "mask/needles.h"
#include "rules/digest.h"
#include "unit.h"

static size_t digests;

/* It takes the library's place at link time. */
struct digest digest_of(struct slice bytes)
{
    struct digest digest;
    snprintf(digest.text, sizeof digest.text, "%llx", (unsigned long long)map_hash(bytes));
    digests++;
    return digest;
}

static void on_find(void *context, size_t start, size_t end)
{
    fail();
}

static size_t digests_in_searching(const struct needles *needles, struct slice guess)
{
    digests = 0;
    for (int offset = 0; offset < 128; offset++) {
        struct buffer text = {0};
        buffer_printf(&text, "%*s%.*s%200s", offset, "", SLICE_ARG(guess), "");
        needles_find(needles, buffer_view(&text), 0, on_find, NULL);
        buffer_free(&text);
    }
    return digests;
}

static void the_known_start_of_a_token_slows_no_search(void **state)
{
    uint64_t seed = 1;
    char letters[200];
    for (size_t i = 0; i < sizeof letters; i++)
        letters[i] = (char)('a' + random_below(&seed, 26));
    struct slice token = slice_make(letters, sizeof letters);
    struct needles *needles = needles_new(token);

    /* A window's hash can collide by chance. */
    assert_in_range(digests_in_searching(needles, slice_first(token, token.len - 32)), 0, 8);
    assert_in_range(digests_in_searching(needles, slice_skip(token, 1)), 100, SIZE_MAX);
    needles_free(needles);
}

struct ending {
    const struct needles *needles;
    size_t len;
};

static void try_ending(void *context, const struct form *form)
{
    const struct ending *ending = context;
    struct slice guess = slice_skip(form->text, form->text.len - ending->len);
    assert_in_range(digests_in_searching(ending->needles, guess), 0, 8);
}

static void less_than_a_window_of_any_form_slows_no_search(void **state)
{
    static const size_t windows[][2] = {{16, 12}, {32, 24}, {43, 32}, {64, 32}};
    struct slice letters = S("9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08");
    for (size_t i = 0; i < COUNT_OF(windows); i++) {
        struct slice value = slice_first(letters, windows[i][0]);
        struct needles *needles = needles_new(value);
        /* A space may come before the guess, as it does in a list of bytes. */
        forms_each(value, try_ending, &(struct ending){needles, windows[i][1] - 2});
        needles_free(needles);
    }
}

RUN_TESTS(TEST(the_known_start_of_a_token_slows_no_search),
          TEST(less_than_a_window_of_any_form_slows_no_search))

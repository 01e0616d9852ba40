/* Sets of path classes. */
#include "rules/diff_paths.h"

enum {
    WORD_BITS = 64
};

struct path_set path_set_new(const struct path_space *space, struct arena *arena, bool is_full)
{
    size_t count = space->class_count / WORD_BITS + 1;
    struct path_set set = {ARENA_NEW(arena, uint64_t, count), count};
    if (is_full) {
        memset(set.words, 0xff, count * sizeof *set.words);
        set.words[count - 1] = (UINT64_C(1) << space->class_count % WORD_BITS) - 1;
    }
    return set;
}

struct path_set path_set_copy(struct path_set set, struct arena *arena)
{
    struct path_set copy = {ARENA_NEW(arena, uint64_t, set.word_count), set.word_count};
    path_set_add(copy, set);
    return copy;
}

void path_set_put(struct path_set set, size_t index, bool is_member)
{
    uint64_t bit = UINT64_C(1) << index % WORD_BITS;
    uint64_t *word = &set.words[index / WORD_BITS];
    *word = is_member ? *word | bit : *word & ~bit;
}

void path_set_add(struct path_set set, struct path_set other)
{
    for (size_t i = 0; i < set.word_count; i++)
        set.words[i] |= other.words[i];
}

void path_set_keep(struct path_set set, struct path_set other)
{
    for (size_t i = 0; i < set.word_count; i++)
        set.words[i] &= other.words[i];
}

void path_set_remove(struct path_set set, struct path_set other)
{
    for (size_t i = 0; i < set.word_count; i++)
        set.words[i] &= ~other.words[i];
}

bool path_set_has(struct path_set set, size_t index)
{
    return set.words[index / WORD_BITS] >> index % WORD_BITS & 1;
}

bool path_set_is_within(struct path_set set, struct path_set other)
{
    for (size_t i = 0; i < set.word_count; i++)
        if (set.words[i] & ~other.words[i])
            return false;
    return true;
}

size_t path_set_next(struct path_set set, size_t from)
{
    uint64_t mask = UINT64_MAX << from % WORD_BITS;
    for (size_t i = from / WORD_BITS; i < set.word_count; i++, mask = UINT64_MAX)
        if (set.words[i] & mask)
            return i * WORD_BITS + (size_t)__builtin_ctzll(set.words[i] & mask);
    return NO_CLASS;
}

/* One transaction: conditions, and what is done if they all hold. Its reads see one revision. */
#pragma once

#include "base/arena.h"
#include "base/buffer.h"

/* Less than etcd takes by default, which is 128 of each and 1.5 MiB. */
#define TXN_SIZE_ENOUGH (512 * KIB)
enum {
    TXN_STEPS_ENOUGH = 112
};

/* The zero value is empty. It copies what it is given. */
struct txn {
    struct arena arena;
    struct buffer conditions, operations;
    size_t operation_count;
};

/* That the key was last written at `revision`; or with 0, that it is absent. */
void txn_expect(struct txn *txn, const char *key, int64_t revision);

void txn_get(struct txn *txn, const char *key);

/* Every key with the prefix, which ends in a slash, that was written at `since` or later. */
void txn_get_all(struct txn *txn, const char *prefix, int64_t since);

/* Every key with the prefix, without its value. */
void txn_list(struct txn *txn, const char *prefix);

/* `lease` may be 0. */
void txn_put(struct txn *txn, const char *key, struct slice value, int64_t lease);
void txn_delete(struct txn *txn, const char *key);

/* Whether a few more steps are all that it has room for. */
bool txn_is_full(const struct txn *txn);

/* Leaves it empty and usable. */
void txn_free(struct txn *txn);

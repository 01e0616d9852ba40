#include "etcd/parts.h"

enum {
    TARGET_REVISION = 2
};

static ProtobufCBinaryData bytes_of(struct arena *arena, struct slice text)
{
    return (ProtobufCBinaryData){text.len, (uint8_t *)arena_copy(arena, text).data};
}

Etcd__Range range_of_prefix(struct arena *arena, const char *prefix)
{
    Etcd__Range range = ETCD__RANGE__INIT;
    assert(slice_ends_with(slice_of(prefix), S("/")));
    range.key = bytes_of(arena, slice_of(prefix));
    range.end = bytes_of(arena, slice_of(prefix));
    range.end.data[range.end.len - 1]++;
    return range;
}

void txn_expect(struct txn *txn, const char *key, int64_t revision)
{
    Etcd__Condition *condition = ARENA_NEW(&txn->arena, Etcd__Condition, 1);
    etcd__condition__init(condition);
    condition->target = TARGET_REVISION;
    condition->key = bytes_of(&txn->arena, slice_of(key));
    condition->expected_case = ETCD__CONDITION__EXPECTED_REVISION;
    condition->revision = revision;
    buffer_add(&txn->conditions, slice_make(&condition, sizeof(void *)));
}

static Etcd__Operation *add_operation(struct txn *txn)
{
    Etcd__Operation *operation = ARENA_NEW(&txn->arena, Etcd__Operation, 1);
    etcd__operation__init(operation);
    buffer_add(&txn->operations, slice_make(&operation, sizeof(void *)));
    txn->operation_count++;
    return operation;
}

static Etcd__Get *add_get(struct txn *txn, Etcd__Range range)
{
    Etcd__Get *get = add_operation(txn)->get = ARENA_NEW(&txn->arena, Etcd__Get, 1);
    etcd__get__init(get);
    get->key = range.key;
    get->end = range.end;
    return get;
}

void txn_get(struct txn *txn, const char *key)
{
    add_get(txn, (Etcd__Range){.key = bytes_of(&txn->arena, slice_of(key))});
}

void txn_get_all(struct txn *txn, const char *prefix, int64_t since)
{
    add_get(txn, range_of_prefix(&txn->arena, prefix))->since = since;
}

void txn_list(struct txn *txn, const char *prefix)
{
    add_get(txn, range_of_prefix(&txn->arena, prefix))->keys_only = true;
}

void txn_put(struct txn *txn, const char *key, struct slice value, int64_t lease)
{
    Etcd__Put *put = add_operation(txn)->put = ARENA_NEW(&txn->arena, Etcd__Put, 1);
    etcd__put__init(put);
    put->key = bytes_of(&txn->arena, slice_of(key));
    put->value = bytes_of(&txn->arena, value);
    put->lease = lease;
}

void txn_delete(struct txn *txn, const char *key)
{
    Etcd__Range *range = add_operation(txn)->remove = ARENA_NEW(&txn->arena, Etcd__Range, 1);
    etcd__range__init(range);
    range->key = bytes_of(&txn->arena, slice_of(key));
}

Etcd__Txn txn_message(const struct txn *txn)
{
    Etcd__Txn message = ETCD__TXN__INIT;
    message.n_conditions = buffer_len(&txn->conditions) / sizeof(void *);
    message.conditions = (void *)txn->conditions.data;
    message.n_operations = txn->operation_count;
    message.operations = (void *)txn->operations.data;
    return message;
}

bool txn_is_full(const struct txn *txn)
{
    return size_max(txn->operation_count, txn_message(txn).n_conditions) >= TXN_STEPS_ENOUGH ||
           arena_size(&txn->arena) >= TXN_SIZE_ENOUGH;
}

void txn_free(struct txn *txn)
{
    arena_free(&txn->arena);
    buffer_free(&txn->conditions);
    buffer_free(&txn->operations);
    txn->operation_count = 0;
}

#include "audit/fold.h"

struct kind {
    uint64_t seen;
    struct record summary;
};

static struct slice key_of(const struct record *like, struct buffer *key)
{
    buffer_clear(key);
    buffer_add_number(key, like->mark, 4);
    buffer_add_number(key, like->event, 1);
    buffer_add_number(key, like->reason, 1);
    buffer_add_number(key, map_hash(like->detail), 8);
    buffer_add_blob(key, like->would_deny, 1);
    buffer_add_number(key, like->port, 2);
    buffer_add_number(key, like->is_inbound, 1);
    buffer_add_number(key, map_hash(like->context), 8);
    buffer_add_blob(key, like->policy_hash, 1);
    buffer_add(key, like->host);
    return buffer_view(key);
}

/* Counts one more kind for the sandbox, if it may have one. */
static bool admit_kind(struct fold *fold, uint64_t mark)
{
    size_t *count = map_get(&fold->sandboxes, MAP_KEY(mark));
    if (!count) {
        count = ARENA_NEW(&fold->arena, size_t, 1);
        map_put(&fold->sandboxes, MAP_KEY(mark), count);
    }
    return ++*count <= FOLD_KINDS_MAX;
}

static struct kind *kind_of(struct fold *fold, const struct record *record)
{
    struct record like = {.mark = record->mark,
                          .event = record->event,
                          .reason = record->reason,
                          .host = slice_first(record->host, HOSTNAME_MAX + 1),
                          .port = record->port,
                          .is_inbound = record->is_inbound,
                          .policy = record->policy,
                          .policy_hash = record->policy_hash,
                          .mode = record->mode,
                          .would_deny = record->would_deny,
                          .context = record->context};
    if (record->reason == REASON_LIMIT_EXCEEDED)
        like.detail = record->detail; /* which limit it was */

    struct buffer key = {0};
    struct kind *kind = map_get(&fold->kinds, key_of(&like, &key));
    if (!kind && !admit_kind(fold, record->mark)) {
        like.host = S("");
        like.port = 0;
        kind = map_get(&fold->kinds, key_of(&like, &key));
    }
    if (!kind) {
        kind = ARENA_NEW(&fold->arena, struct kind, 1);
        kind->summary = like;
        kind->summary.host = arena_copy(&fold->arena, like.host);
        kind->summary.policy = arena_copy(&fold->arena, like.policy);
        kind->summary.policy_hash = arena_copy(&fold->arena, like.policy_hash);
        kind->summary.context = arena_copy(&fold->arena, like.context);
        map_put(&fold->kinds, buffer_view(&key), kind);
    }
    buffer_free(&key);
    return kind;
}

bool fold_absorb(struct fold *fold, const struct record *record, bool is_thrifty)
{
    if (record->upstream.len || (record->is_inbound && !record->reason) || record->is_open ||
        record->duration_ms >= EARLY_RECORD_MS)
        return false;

    struct kind *kind = kind_of(fold, record);
    if (++kind->seen <= FOLD_SINGLES_MAX && !is_thrifty)
        return false;
    kind->summary.count++;
    kind->summary.time_ms = record->time_ms;
    return true;
}

void fold_flush(struct fold *fold, fold_callback *emit, void *context)
{
    map_each(entry, &fold->kinds) {
        const struct kind *kind = entry->value;
        if (kind->summary.count)
            emit(context, &kind->summary);
    }
    map_free(&fold->kinds, NULL);
    map_free(&fold->sandboxes, NULL);
    arena_free(&fold->arena);
}

#include "http/message.h"

void fields_add(struct fields *fields, struct arena *arena, struct field field)
{
    if (fields->count == fields->capacity) {
        fields->capacity = size_max(12, 2 * fields->count);
        struct field *items = ARENA_NEW(arena, struct field, fields->capacity);
        if (fields->count)
            memcpy(items, fields->items, fields->count * sizeof *items);
        fields->items = items;
    }
    fields->items[fields->count++] = field;
}

const struct field *fields_find(const struct fields *fields, struct slice name)
{
    for (size_t i = 0; i < fields->count; i++)
        if (slice_equal_nocase(fields->items[i].name, name))
            return &fields->items[i];
    return NULL;
}

void fields_remove(struct fields *fields, struct slice name)
{
    size_t kept = 0;
    for (size_t i = 0; i < fields->count; i++)
        if (!slice_equal_nocase(fields->items[i].name, name))
            fields->items[kept++] = fields->items[i];
    fields->count = kept;
}

struct fields fields_copy(const struct fields *fields, struct arena *arena)
{
    struct fields copy = {.count = fields->count, .capacity = fields->count};
    copy.items = fields->count ? ARENA_NEW(arena, struct field, fields->count) : NULL;
    for (size_t i = 0; i < fields->count; i++)
        copy.items[i] = (struct field){arena_copy(arena, fields->items[i].name),
                                       arena_copy(arena, fields->items[i].value),
                                       fields->items[i].is_sensitive};
    return copy;
}

bool list_has_token(struct slice list, struct slice token)
{
    while (list.len) {
        struct slice item = slice_split(&list, ',');
        if (slice_equal_nocase(slice_trim(slice_split(&item, ';')), token))
            return true;
    }
    return false;
}

struct head head_copy(const struct head *head, struct arena *arena)
{
    struct head copy = *head;
    copy.method = arena_copy(arena, head->method);
    copy.target = arena_copy(arena, head->target);
    copy.authority = arena_copy(arena, head->authority);
    copy.phrase = arena_copy(arena, head->phrase);
    copy.fields = fields_copy(&head->fields, arena);
    return copy;
}

struct slice status_phrase(unsigned status)
{
    static const struct {
        unsigned status;
        const char *phrase;
    } phrases[] = {
        {100, "Continue"},
        {200, "OK"},
        {201, "Created"},
        {204, "No Content"},
        {206, "Partial Content"},
        {301, "Moved Permanently"},
        {302, "Found"},
        {304, "Not Modified"},
        {400, "Bad Request"},
        {401, "Unauthorized"},
        {403, "Forbidden"},
        {404, "Not Found"},
        {405, "Method Not Allowed"},
        {408, "Request Timeout"},
        {409, "Conflict"},
        {410, "Gone"},
        {412, "Precondition Failed"},
        {413, "Content Too Large"},
        {421, "Misdirected Request"},
        {429, "Too Many Requests"},
        {431, "Request Header Fields Too Large"},
        {500, "Internal Server Error"},
        {502, "Bad Gateway"},
        {503, "Service Unavailable"},
        {504, "Gateway Timeout"},
    };
    for (size_t i = 0; i < COUNT_OF(phrases); i++)
        if (phrases[i].status == status)
            return slice_of(phrases[i].phrase);
    return S("");
}

struct fault fault_head_too_large(void)
{
    return (struct fault){
        REASON_LIMIT_EXCEEDED,
        "A head or its trailers may have 256 fields and 64 KiB. Send fewer or smaller ones.", 431};
}

struct fault fault_head_too_slow(void)
{
    return (struct fault){REASON_LIMIT_EXCEEDED, "A request's head must arrive within 10 seconds.",
                          408};
}

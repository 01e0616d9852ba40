#include "verify/message.h"

bool message_add(struct message *message, struct slice name, struct slice value)
{
    if (message->count == MESSAGE_FIELDS_MAX ||
        name.len + value.len > MESSAGE_HEAD_MAX - message->head_size)
        return false;
    message->head_size += name.len + value.len;
    message->fields[message->count++] =
        (struct header){arena_copy(&message->arena, name), arena_copy(&message->arena, value)};
    return true;
}

bool message_add_body(struct message *message, struct slice bytes)
{
    if (bytes.len > MESSAGE_BODY_MAX - buffer_len(&message->body))
        return false;
    buffer_add(&message->body, bytes);
    return true;
}

struct slice message_field(const struct message *message, struct slice name)
{
    for (size_t i = 0; i < message->count; i++)
        if (slice_equal_nocase(message->fields[i].name, name))
            return message->fields[i].value;
    return S("");
}

unsigned message_status(const struct message *message)
{
    uint64_t status = 0;
    return slice_to_number(message_field(message, S(":status")), 999, &status) ? (unsigned)status
                                                                               : 0;
}

void message_clear(struct message *message)
{
    arena_wipe(&message->arena);
    buffer_wipe(&message->body);
    *message = (struct message){0};
}

#include "relay/upload.h"

void upload_drop_copy(struct upload *upload)
{
    buffer_free(&upload->kept);
    upload->is_partial = true;
}

void upload_start(struct upload *upload)
{
    upload->is_sending = true;
    upload->consumed = 0;
}

/* While it is not sending, nothing is consumed, so the stream's window bounds what is held. */
void upload_add(struct upload *upload, struct slice bytes)
{
    upload->received += bytes.len;
    if (upload->is_sending && upload->received > UPLOAD_KEPT_MAX)
        upload_drop_copy(upload);
    if (!upload->is_partial)
        buffer_add(&upload->kept, bytes);
}

size_t upload_credit(struct upload *upload, size_t len, size_t held)
{
    upload->consumed += len;
    uint64_t taken = upload->consumed + held;
    size_t news = taken > upload->credited ? taken - upload->credited : 0;
    upload->credited += news;
    return news;
}

bool upload_rewind(struct upload *upload)
{
    if (upload->is_partial && upload->received > 0)
        return false;
    upload->is_sending = upload->is_partial = false;
    return true;
}

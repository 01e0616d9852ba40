#include "mask/decoder.h"

#define ZLIB_CONST
#include <stdlib.h>
#include <zlib.h>

#include "base/alloc.h"

struct decoder {
    z_stream zlib;
    bool is_gzip, has_started, is_within_member, is_behind;
};

struct decoder *decoder_new(struct slice coding)
{
    bool is_gzip = slice_equal_nocase(coding, S("gzip")) || slice_equal_nocase(coding, S("x-gzip"));
    if (!is_gzip && !slice_equal_nocase(coding, S("deflate")))
        return NULL;
    struct decoder *decoder = NEW(struct decoder);
    decoder->is_gzip = is_gzip;
    return decoder;
}

void decoder_free(struct decoder *decoder)
{
    if (decoder && decoder->has_started)
        inflateEnd(&decoder->zlib);
    free(decoder);
}

/* RFC 9110 section 8.4.1.2: some servers leave out deflate's wrapper, whose first byte is plain. */
static void start(struct decoder *decoder, uint8_t first)
{
    bool is_wrapped = (first & 0x8f) == Z_DEFLATED;
    int bits = decoder->is_gzip ? 16 + MAX_WBITS : is_wrapped ? MAX_WBITS : -MAX_WBITS;
    if (inflateInit2(&decoder->zlib, bits) != Z_OK)
        abort(); /* out of memory; see alloc.h */
    decoder->has_started = true;
}

bool decoder_run(struct decoder *decoder, struct slice *in, size_t room, struct buffer *out)
{
    z_stream *zlib = &decoder->zlib;
    while (room && (in->len || decoder->is_behind)) {
        if (!decoder->has_started)
            start(decoder, (uint8_t)in->data[0]);
        else if (!decoder->is_within_member)
            inflateReset(zlib); /* RFC 1952 section 2.2: members may follow one another */

        zlib->next_in = (const Bytef *)in->data;
        zlib->avail_in = (uInt)in->len;
        zlib->next_out = (Bytef *)buffer_reserve(out, room);
        zlib->avail_out = (uInt)room;
        int status = inflate(zlib, Z_SYNC_FLUSH);
        buffer_commit(out, room - zlib->avail_out);
        *in = slice_skip(*in, in->len - zlib->avail_in);
        room = zlib->avail_out;

        decoder->is_within_member = status != Z_STREAM_END;
        decoder->is_behind = decoder->is_within_member && room == 0;
        if (status != Z_OK && status != Z_STREAM_END && status != Z_BUF_ERROR)
            return false;
    }
    return true;
}

bool decoder_is_behind(const struct decoder *decoder)
{
    return decoder->is_behind;
}

bool decoder_is_complete(const struct decoder *decoder)
{
    return !decoder->is_within_member;
}

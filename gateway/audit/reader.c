#include "audit/reader.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "audit/segments.h"
#include "base/alloc.h"

static void close_file(int *fd)
{
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

/* A file that is missing is no failure, and gives -1. */
static bool open_file(int *fd, const char *path, struct error *error)
{
    *fd = segment_open(path);
    if (*fd < 0 && errno == ESPIPE)
        return FAIL(error, "the audit log %s is no regular file, so it cannot be read back", path);
    return *fd >= 0 || errno == ENOENT || FAIL_ERRNO(error, "cannot read %s", path);
}

/* Opens the oldest segment that has a record past `after`, or else the live file. That is opened
 * first, so that a rotation meanwhile cannot slip a segment in between the two. */
static bool open_after(int *fd, const char *path, uint64_t after, struct error *error)
{
    struct segments segments = {0};
    int older = -1;
    bool ok = open_file(fd, path, error) && segments_list(&segments, path, error);
    for (size_t i = 0; ok && older < 0 && i < segments.count; i++) {
        if (i + 1 < segments.count && segments.items[i + 1].first_seq <= after + 1)
            continue;
        ok = open_file(&older, segment_path(path, segments.items[i].first_seq).text, error);
        if (older >= 0 && line_last_seq(older) <= after)
            close_file(&older);
    }
    segments_free(&segments);
    if (older >= 0 || !ok) {
        close_file(fd);
        *fd = older;
    }
    return ok;
}

bool reader_extent(const char *path, uint64_t *first, uint64_t *last, struct error *error)
{
    int fd = -1;
    if (!open_after(&fd, path, 0, error))
        return false;
    *first = line_first_seq(fd);
    close_file(&fd);

    struct segments segments = {0};
    bool ok = open_file(&fd, path, error) && segments_list(&segments, path, error);
    *last = line_last_seq(fd);
    close_file(&fd);
    for (size_t i = segments.count; ok && !*last && i-- > 0;) {
        ok = open_file(&fd, segment_path(path, segments.items[i].first_seq).text, error);
        *last = line_last_seq(fd);
        close_file(&fd);
    }
    segments_free(&segments);
    return ok;
}

void reader_init(struct reader *reader, const char *path, uint64_t after)
{
    size_t size = strlen(path) + 1;
    *reader = (struct reader){.path = memcpy(alloc_zeroed(size), path, size), .fd = -1};
    reader_seek(reader, after);
}

void reader_seek(struct reader *reader, uint64_t after)
{
    close_file(&reader->fd);
    reader->seq = after;
    reader->resumes = 0;
    reader->is_seeking = true;
}

void reader_release_deleted(struct reader *reader)
{
    struct stat status;
    if (reader->fd >= 0 && fstat(reader->fd, &status) == 0 && status.st_nlink == 0)
        reader_seek(reader, reader->seq);
}

void reader_free(struct reader *reader)
{
    close_file(&reader->fd);
    free(reader->path);
    reader->path = NULL;
}

/* Leaves this file for whichever now holds the next record. */
static enum read_result move_on(struct reader *reader)
{
    reader_seek(reader, reader->seq);
    return READ_MORE;
}

/* Whether this is the file that the next record will be added to. */
static bool is_live(const struct reader *reader)
{
    struct stat held;
    struct stat named;
    return fstat(reader->fd, &held) == 0 && stat(reader->path, &named) == 0 &&
           held.st_dev == named.st_dev && held.st_ino == named.st_ino &&
           held.st_size >= reader->offset;
}

static enum read_result pass_on(struct reader *reader, struct slice block,
                                reader_callback *callback, void *context)
{
    for (bool wants_more = true; wants_more && block.len;) {
        size_t left = block.len;
        struct line line;
        if (line_scan(&line, slice_split(&block, '\n')) &&
            (line.seq > reader->seq || !reader->is_seeking)) {
            if (reader->seq && line.seq > reader->seq + 1 && line.seq != reader->resumes) {
                /* A file that was emptied and has grown again only seems to have a gap. */
                if (line_first_seq(reader->fd) != reader->first_seq)
                    return move_on(reader);
                reader->resumes = line.seq;
                return READ_GAP;
            }
            reader->seq = line.seq;
            reader->is_seeking = false;
            wants_more = callback(context, &line);
        }
        reader->offset += (off_t)(left - block.len);
    }
    return READ_MORE;
}

enum read_result reader_step(struct reader *reader, reader_callback *callback, void *context,
                             struct error *error)
{
    if (reader->fd < 0) {
        if (!open_after(&reader->fd, reader->path, reader->seq, error))
            return READ_FAILED;
        if (reader->fd < 0)
            return READ_END;
        reader->first_seq = line_first_seq(reader->fd);
        reader->offset = line_seek(reader->fd, reader->seq);
    }

    /* Asked before reading: a file that was no longer live by then has all that it will get. */
    bool was_live = is_live(reader);
    struct buffer block = {0};
    enum read_result result = READ_FAILED;
    if (!line_read_block(reader->fd, reader->offset, &block))
        error_set_errno(error, "cannot read the audit log %s", reader->path);
    else if (buffer_len(&block))
        result = pass_on(reader, buffer_view(&block), callback, context);
    else
        result = was_live ? READ_END : move_on(reader);
    buffer_free(&block);
    return result;
}

#include "audit/store.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "audit/line.h"
#include "base/file.h"

#define BATCH_MAX (64 * KIB)

enum {
    SEGMENTS_PER_LOG = 8,
    /* The room that is kept free, in which the record of a deletion is written. */
    SPARE_BATCHES = 4,
    RESERVES_PER_DISK = 16,
    SEQ_TEXT_LEN = 21,
};

size_t audit_store_batch_size(uint64_t max_size)
{
    return max_size ? size_min(max_size / SEGMENTS_PER_LOG / SPARE_BATCHES, BATCH_MAX) : SIZE_MAX;
}

static void close_live(struct audit_store *store)
{
    if (store->fd >= 0)
        close(store->fd);
    store->fd = -1;
    store->partly_written = 0;
}

/* For a file that will not be written again. Truncating frees what lies beyond the end. */
static void leave_live(struct audit_store *store)
{
    struct stat status;
    if (store->reserve && fstat(store->fd, &status) == 0 &&
        ftruncate(store->fd, status.st_size) != 0)
        report("an earlier part of %s keeps the room that was reserved for it", store->path);
    close_live(store);
}

static size_t choose_reserve(int fd, size_t wanted)
{
    struct statvfs disk;
    if (fstatvfs(fd, &disk) != 0 || disk.f_blocks == 0)
        return 0;
    uint64_t share = (uint64_t)disk.f_blocks * disk.f_frsize / RESERVES_PER_DISK;
    return share < wanted ? (size_t)share : wanted;
}

/* Fails while there is still room for the records of the requests that are under way. */
static bool keep_reserve(struct audit_store *store, struct error *error)
{
    if (!store->reserve || store->size + store->reserve <= store->reserved_to)
        return true;
    size_t len = store->reserve + store->reserve / 4;
    if (fallocate(store->fd, FALLOC_FL_KEEP_SIZE, (off_t)store->size, (off_t)len) == 0)
        store->reserved_to = store->size + len;
    else if (errno == ENOSPC || errno == EDQUOT)
        return FAIL_ERRNO(error, "cannot reserve room for %s", store->path);
    else if (errno == EOPNOTSUPP)
        store->reserve = 0;
    return true;
}

static bool open_live(struct audit_store *store, struct error *error)
{
    if (!file_make_parents(store->path, error))
        return false;
    struct stat status;
    store->fd =
        open(store->path, O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC | O_NOCTTY | O_NONBLOCK, 0600);
    if (store->fd < 0 || fstat(store->fd, &status) != 0)
        return FAIL_ERRNO(error, "cannot open the audit log %s", store->path);

    store->is_regular = S_ISREG(status.st_mode);
    store->device = status.st_dev;
    store->inode = status.st_ino;
    store->size = store->is_regular ? (uint64_t)status.st_size : 0;
    store->first_seq = store->size ? line_first_seq(store->fd) : 0;
    store->reserve = store->is_regular ? choose_reserve(store->fd, store->reserve_wanted) : 0;
    store->reserved_to = 0;

    char last = '\n';
    if (store->size && pread(store->fd, &last, 1, status.st_size - 1) < 0)
        return FAIL_ERRNO(error, "cannot read the end of the audit log %s", store->path);
    store->is_torn = last != '\n';

    /* A folder that cannot be listed matters only under a bound, and fails the next rotation. */
    struct error ignored;
    if (!store->is_regular || !segments_list(&store->segments, store->path, &ignored))
        segments_free(&store->segments);
    return true;
}

static void raise_seq(struct audit_store *store, uint64_t seq)
{
    if (seq > store->written_seq)
        store->written_seq = seq;
}

static bool recall_seq(struct audit_store *store, const char *state_dir, struct error *error)
{
    const char *path = arena_printf(&store->arena, "%s/audit.seq", state_dir);
    store->seq_fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
    if (store->seq_fd < 0)
        return FAIL_ERRNO(error, "cannot open %s", path);

    char text[SEQ_TEXT_LEN];
    uint64_t seq = 0;
    if (pread(store->seq_fd, text, sizeof text, 0) == sizeof text &&
        slice_to_number(slice_make(text, sizeof text - 1), INT64_MAX, &seq))
        raise_seq(store, seq);
    return true;
}

/* The log itself is the first source, so a failure here stops nothing. */
static bool remember_seq(const struct audit_store *store)
{
    char text[SEQ_TEXT_LEN + 1];
    snprintf(text, sizeof text, "%0*" PRIu64 "\n", SEQ_TEXT_LEN - 1, store->written_seq);
    return pwrite(store->seq_fd, text, SEQ_TEXT_LEN, 0) == SEQ_TEXT_LEN;
}

static uint64_t last_seq_of(const struct audit_store *store, const struct segment *segment)
{
    int fd = segment_open(segment_path(store->path, segment->first_seq).text);
    if (fd < 0)
        return segment->first_seq;
    uint64_t seq = line_last_seq(fd);
    close(fd);
    return seq > segment->first_seq ? seq : segment->first_seq;
}

bool audit_store_open(struct audit_store *store, const char *path, const char *state_dir,
                      size_t reserve, audit_store_note *note, struct error *error)
{
    *store = (struct audit_store){.note = note, .reserve_wanted = reserve, .fd = -1, .seq_fd = -1};
    store->path = arena_copy(&store->arena, slice_of(path)).data;
    if (!open_live(store, error))
        return false;
    if (!store->is_regular)
        return true;

    raise_seq(store, line_last_seq_unended(store->fd));
    if (store->segments.count)
        raise_seq(store, last_seq_of(store, &store->segments.items[store->segments.count - 1]));
    return recall_seq(store, state_dir, error);
}

/* What another program has done to the live file, or NULL. */
static const char *interference(struct audit_store *store)
{
    struct stat status;
    if (stat(store->path, &status) != 0)
        return errno == ENOENT || errno == ENOTDIR ? "the file was moved or removed" : NULL;
    if (status.st_dev != store->device || status.st_ino != store->inode)
        return "the file was replaced";
    if ((uint64_t)status.st_size < store->size)
        return "the file was truncated";
    store->size = (uint64_t)status.st_size;
    return NULL;
}

static bool keep_live(struct audit_store *store, struct error *error)
{
    const char *change = store->fd >= 0 && store->is_regular ? interference(store) : NULL;
    if (change) {
        leave_live(store);
        store->note(store, "audit_reopened", change);
    }
    if (store->fd >= 0 || open_live(store, error))
        return true;
    close_live(store);
    return false;
}

static bool rotate(struct audit_store *store, struct error *error)
{
    struct segment_path segment = segment_path(store->path, store->first_seq);
    struct stat status;
    if (!segments_list(&store->segments, store->path, error))
        return false;
    if (lstat(segment.text, &status) == 0)
        return FAIL(error, "cannot rotate %s: %s is in the way", store->path, segment.text);
    if (rename(segment_live_path(store->path).text, segment.text) != 0)
        return FAIL_ERRNO(error, "cannot rotate %s", store->path);
    leave_live(store);
    return keep_live(store, error);
}

/* Puts the oldest segments on record as deleted, until the others and `more` leave room to spare.
 */
static void doom_segments(struct audit_store *store, uint64_t max_size, size_t more)
{
    uint64_t limit = max_size - SPARE_BATCHES * audit_store_batch_size(max_size);
    uint64_t total = store->segments.size + store->size + more;
    for (size_t i = 0; i < store->segments.count && total > limit; i++) {
        const struct segment *segment = &store->segments.items[i];
        total -= segment->size;
        if (segment->first_seq <= store->doomed_seq)
            continue;
        char detail[128];
        snprintf(detail, sizeof detail,
                 "records %" PRIu64 " to %" PRIu64 " were deleted to keep within audit.max_size",
                 segment->first_seq, last_seq_of(store, segment));
        store->doomed_seq = segment->first_seq;
        store->note(store, "audit_pruned", detail);
    }
}

static bool delete_doomed(struct audit_store *store, struct error *error)
{
    struct segments *segments = &store->segments;
    while (segments->count && segments->items[0].first_seq <= store->doomed_seq) {
        struct segment_path path = segment_path(store->path, segments->items[0].first_seq);
        if (unlink(path.text) != 0 && errno != ENOENT)
            return FAIL_ERRNO(error, "cannot delete %s", path.text);
        segments->size -= segments->items[0].size;
        memmove(segments->items, segments->items + 1, --segments->count * sizeof *segments->items);
    }
    store->doomed_seq = 0;
    return true;
}

/* The length of the leading lines that fit in `room`; at least that of the first. */
static size_t lines_within(struct slice lines, size_t room)
{
    const char *end = memrchr(lines.data, '\n', size_min(lines.len, room));
    if (!end)
        end = memchr(lines.data, '\n', lines.len);
    assert(end);
    return (size_t)(end + 1 - lines.data);
}

/* Rotates and deletes as the next lines require, and gives their length. */
static bool make_room(struct audit_store *store, uint64_t max_size, size_t *len,
                      struct error *error)
{
    uint64_t segment_size = max_size / SEGMENTS_PER_LOG;
    *len = lines_within(buffer_view(&store->unwritten), 0);
    if (store->partly_written)
        return true;
    if (store->first_seq && store->size + *len > segment_size && !rotate(store, error))
        return false;

    size_t room = store->size < segment_size ? segment_size - store->size : 0;
    *len = lines_within(buffer_view(&store->unwritten),
                        size_min(room, audit_store_batch_size(max_size)));
    doom_segments(store, max_size, *len);

    /* The bound comes before the order of record and deletion, unless it was passed already. */
    uint64_t total = store->segments.size + store->size;
    bool was_passed = total > max_size && buffer_len(&store->unwritten) <= BATCH_MAX;
    return total + *len <= max_size || was_passed || delete_doomed(store, error);
}

/* For a bound that was lowered while there is nothing to write. */
static bool shrink(struct audit_store *store, uint64_t max_size, struct error *error)
{
    if (store->segments.size + store->size <= max_size)
        return true;
    if (store->first_seq && !store->is_torn && !rotate(store, error))
        return false;
    doom_segments(store, max_size, 0);
    return true;
}

static uint64_t seq_of_first(struct slice lines)
{
    struct line line;
    return line_scan(&line, slice_split(&lines, '\n')) ? line.seq : 0;
}

/* A line leaves `unwritten` only when all of it is written, so that it can go whole to a new file.
 */
static bool write_lines(struct audit_store *store, size_t len, struct error *error)
{
    struct slice lines = slice_first(buffer_view(&store->unwritten), len);
    ssize_t written =
        write(store->fd, lines.data + store->partly_written, lines.len - store->partly_written);
    if (written <= 0)
        return FAIL_ERRNO(error, "cannot write %s", store->path);
    store->size += (uint64_t)written;
    store->partly_written += (size_t)written;

    const char *end = memrchr(lines.data, '\n', store->partly_written);
    if (!end)
        return true;
    lines.len = (size_t)(end + 1 - lines.data);
    const char *previous = memrchr(lines.data, '\n', lines.len - 1);
    if (!store->first_seq)
        store->first_seq = seq_of_first(lines);
    raise_seq(store,
              seq_of_first(slice_skip(lines, previous ? (size_t)(previous + 1 - lines.data) : 0)));
    store->partly_written -= lines.len;
    buffer_drop(&store->unwritten, lines.len);
    return true;
}

/* A line that a crash tore is kept, and must not swallow the next. */
static bool end_torn_line(struct audit_store *store, struct error *error)
{
    if (!store->is_torn)
        return true;
    if (write(store->fd, "\n", 1) != 1)
        return FAIL_ERRNO(error, "cannot write %s", store->path);
    store->is_torn = false;
    store->size++;
    store->first_seq = line_first_seq(store->fd);
    return true;
}

bool audit_store_write(struct audit_store *store, uint64_t max_size, struct error *error)
{
    uint64_t seq_before = store->written_seq;
    bool ok = keep_live(store, error);
    bool is_bounded = max_size && store->is_regular;
    if (ok && is_bounded && buffer_len(&store->unwritten) == 0)
        ok = shrink(store, max_size, error);
    while (ok && buffer_len(&store->unwritten)) {
        size_t len = buffer_len(&store->unwritten);
        ok = end_torn_line(store, error) &&
             (!is_bounded || make_room(store, max_size, &len, error)) &&
             write_lines(store, len, error);
    }
    if (store->seq_fd >= 0 && store->written_seq != seq_before)
        remember_seq(store);

    /* Also after a failure, since it may be what a full disk needs. */
    struct error later;
    return delete_doomed(store, ok ? error : &later) && ok && keep_reserve(store, error);
}

void audit_store_close(struct audit_store *store)
{
    if (store->fd >= 0)
        fdatasync(store->fd);
    close_live(store);
    if (store->seq_fd >= 0)
        close(store->seq_fd);
    segments_free(&store->segments);
    buffer_free(&store->unwritten);
    arena_free(&store->arena);
}

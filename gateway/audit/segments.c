#include "audit/segments.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/slice.h"

enum {
    SEQ_DIGITS = 20,
    LINKS_MAX = 8
};

/* The length of the folder's part, with its slash. */
static size_t folder_len(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? (size_t)(slash + 1 - path) : 0;
}

struct segment_path segment_live_path(const char *path)
{
    struct segment_path live;
    snprintf(live.text, sizeof live.text, "%s", path);
    for (int links = 0; links < LINKS_MAX; links++) {
        char target[PATH_MAX];
        ssize_t len = readlink(live.text, target, sizeof target);
        if (len <= 0)
            break;
        size_t kept = target[0] == '/' ? 0 : folder_len(live.text);
        snprintf(live.text + kept, sizeof live.text - kept, "%.*s", (int)len, target);
    }
    return live;
}

struct segment_path segment_path(const char *path, uint64_t first_seq)
{
    struct segment_path segment = segment_live_path(path);
    size_t len = strlen(segment.text);
    snprintf(segment.text + len, sizeof segment.text - len, ".%0*" PRIu64, SEQ_DIGITS, first_seq);
    return segment;
}

/* The number in a segment's name, or 0 if it is not one. */
static uint64_t seq_in_name(struct slice name, struct slice live_name)
{
    uint64_t seq = 0;
    bool is_segment = name.len == live_name.len + 1 + SEQ_DIGITS &&
                      slice_starts_with(name, live_name) && name.data[live_name.len] == '.' &&
                      slice_to_number(slice_skip(name, live_name.len + 1), INT64_MAX, &seq);
    return is_segment ? seq : 0;
}

static int by_seq(const void *a, const void *b)
{
    uint64_t left = ((const struct segment *)a)->first_seq;
    uint64_t right = ((const struct segment *)b)->first_seq;
    return (left > right) - (left < right);
}

bool segments_list(struct segments *out, const char *path, struct error *error)
{
    struct segment_path live = segment_live_path(path);
    size_t name_start = folder_len(live.text);
    struct segment_path folder;
    snprintf(folder.text, sizeof folder.text, "%.*s.", (int)name_start, live.text);

    segments_free(out);
    DIR *listing = opendir(folder.text);
    if (!listing)
        return errno == ENOENT || FAIL_ERRNO(error, "cannot list the folder of %s", path);

    for (const struct dirent *entry; (entry = readdir(listing));) {
        uint64_t seq = seq_in_name(slice_of(entry->d_name), slice_of(live.text + name_start));
        struct stat status;
        if (!seq || fstatat(dirfd(listing), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) != 0 ||
            !S_ISREG(status.st_mode))
            continue;
        out->items = alloc_resize(out->items, (out->count + 1) * sizeof *out->items);
        out->items[out->count++] = (struct segment){seq, (uint64_t)status.st_size};
        out->size += (uint64_t)status.st_size;
    }
    closedir(listing);
    if (out->count)
        qsort(out->items, out->count, sizeof *out->items, by_seq);
    return true;
}

void segments_free(struct segments *segments)
{
    free(segments->items);
    *segments = (struct segments){0};
}

int segment_open(const char *path)
{
    /* Merely opening a pipe or a device can disturb whoever else has it. */
    struct stat status;
    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode)) {
        errno = ESPIPE;
        return -1;
    }
    return open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
}

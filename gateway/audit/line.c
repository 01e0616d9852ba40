#include "audit/line.h"

#include <sys/stat.h>
#include <unistd.h>

#define BLOCK_SIZE (32 * KIB)
#define LINE_LIMIT (8 * MIB) /* more than any record, labels and all */

/* Takes one member's key or value off `*rest`, and the ':', ',' or '}' that ends it. Returns that
 * character, or 0 if the text ends first or is not printable. */
static char take_part(struct slice *rest, struct slice *part)
{
    bool in_string = false;
    bool is_escaped = false;
    size_t depth = 0;
    for (size_t i = 0; i < rest->len; i++) {
        char c = rest->data[i];
        if ((unsigned char)c < ' ' || (unsigned char)c > '~')
            return 0;
        if (in_string) {
            in_string = is_escaped || c != '"';
            is_escaped = !is_escaped && c == '\\';
        } else if (depth == 0 && (c == ':' || c == ',' || c == '}')) {
            *part = slice_trim(slice_first(*rest, i));
            *rest = slice_skip(*rest, i + 1);
            return c;
        } else {
            in_string = c == '"';
            depth += c == '{' || c == '[';
            depth -= depth && (c == '}' || c == ']');
        }
    }
    return 0;
}

bool line_scan(struct line *out, struct slice text)
{
    *out = (struct line){.text = text};
    char end = slice_strip_prefix(&text, S("{")) ? ',' : 0;
    while (end == ',') {
        struct slice key = {0};
        struct slice value = {0};
        if (take_part(&text, &key) != ':')
            return false;
        end = take_part(&text, &value);
        if (slice_equal(key, S("\"seq\"")) && !slice_to_number(value, INT64_MAX, &out->seq))
            return false;
        if (slice_equal(key, S("\"sandbox\"")) && value.len > 2)
            out->sandbox = slice_make(value.data + 1, value.len - 2);
    }
    return end == '}' && text.len == 0 && out->seq > 0;
}

static bool read_at(int fd, off_t offset, size_t size, struct buffer *out)
{
    buffer_clear(out);
    ssize_t len = pread(fd, buffer_reserve(out, size), size, offset);
    buffer_commit(out, len > 0 ? (size_t)len : 0);
    return len >= 0;
}

/* The length of `bytes` up to and with their last newline. */
static size_t whole_lines(struct slice bytes)
{
    const char *newline = bytes.len ? memrchr(bytes.data, '\n', bytes.len) : NULL;
    return newline ? (size_t)(newline + 1 - bytes.data) : 0;
}

bool line_read_block(int fd, off_t offset, struct buffer *out)
{
    for (size_t size = BLOCK_SIZE; size <= LINE_LIMIT; size *= 2) {
        if (!read_at(fd, offset, size, out))
            return false;
        size_t len = whole_lines(buffer_view(out));
        if (len || buffer_len(out) < size) {
            buffer_clear(out);
            buffer_commit(out, len);
            break;
        }
    }
    return true;
}

/* The number of the first record near `*offset`, which moves to its start; or 0. */
static uint64_t next_seq(int fd, off_t *offset)
{
    struct buffer block = {0};
    uint64_t seq = 0;
    off_t limit = *offset + (off_t)LINE_LIMIT;
    while (!seq && *offset < limit && line_read_block(fd, *offset, &block) && buffer_len(&block)) {
        for (struct slice rest = buffer_view(&block); rest.len && !seq;) {
            struct line line;
            if (line_scan(&line, slice_split(&rest, '\n')))
                seq = line.seq;
            else
                *offset += (off_t)line.text.len + 1;
        }
    }
    buffer_free(&block);
    return seq;
}

uint64_t line_first_seq(int fd)
{
    return next_seq(fd, &(off_t){0});
}

static uint64_t last_seq_in(struct slice tail)
{
    while (tail.len) {
        size_t start = whole_lines(slice_first(tail, tail.len - 1));
        struct slice rest = slice_skip(tail, start);
        struct line line;
        if (line_scan(&line, slice_split(&rest, '\n')))
            return line.seq;
        tail.len = start;
    }
    return 0;
}

static off_t size_of(int fd)
{
    struct stat status;
    return fstat(fd, &status) == 0 ? status.st_size : 0;
}

static uint64_t last_seq(int fd, bool needs_newline)
{
    struct buffer tail = {0};
    size_t total = (size_t)size_of(fd);
    uint64_t seq = 0;
    for (size_t size = 0; !seq && size < size_min(total, LINE_LIMIT);) {
        size = size_min(total, size ? 2 * size : BLOCK_SIZE);
        if (!read_at(fd, (off_t)(total - size), size, &tail))
            break;
        struct slice bytes = buffer_view(&tail);
        seq = last_seq_in(needs_newline ? slice_first(bytes, whole_lines(bytes)) : bytes);
    }
    buffer_free(&tail);
    return seq;
}

uint64_t line_last_seq(int fd)
{
    return last_seq(fd, true);
}

uint64_t line_last_seq_unended(int fd)
{
    return last_seq(fd, false);
}

/* A probe lands inside a line, and the rest of a line is never a record. */
off_t line_seek(int fd, uint64_t after)
{
    off_t low = 0;
    for (off_t high = after ? size_of(fd) : 0; high - low > (off_t)BLOCK_SIZE;) {
        off_t middle = low + (high - low) / 2;
        off_t start = middle;
        uint64_t seq = next_seq(fd, &start);
        if (seq && seq <= after)
            low = start;
        else
            high = middle;
    }
    return low;
}

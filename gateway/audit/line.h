/* Finding records in one audit file without parsing it, or reading it all. */
#pragma once

#include <sys/types.h>

#include "base/buffer.h"

/* A whole record. It borrows the file's bytes. */
struct line {
    struct slice text; /* printable ASCII, without the newline */
    uint64_t seq;
    struct slice sandbox; /* or empty */
};

/* False for a torn line, and for whatever else is no record. Only the record's own keys count: not
 * text that looks like one, nor a label or a context key of the same name. */
MUST_CHECK bool line_scan(struct line *out, struct slice text);

/* Replaces `out` with what follows `offset`, up to a newline: a block of lines, or one long one.
 * It is empty if no line ends there yet. Past any record's length, it need not end in a newline. */
MUST_CHECK bool line_read_block(int fd, off_t offset, struct buffer *out);

/* The number of the first and of the last record, or 0 if there is none near that end. */
uint64_t line_first_seq(int fd);
uint64_t line_last_seq(int fd);

/* The same, but a record that lacks only its newline counts: the writer is about to add that. */
uint64_t line_last_seq_unended(int fd);

/* The start of a line, about a block at most before the first record that is past `after`. */
off_t line_seek(int fd, uint64_t after);

/* Reads an audit log in order, across its segments, while it is written and rotated. It needs no
 * gateway, and between steps it holds one descriptor and none of the log. */
#pragma once

#include "audit/line.h"
#include "base/error.h"

struct reader {
    char *path;
    int fd; /* or -1 */
    off_t offset;
    uint64_t first_seq; /* of that file, when it was opened */

    uint64_t seq;     /* of the last record that was passed on, or where it was told to start */
    uint64_t resumes; /* after READ_GAP, the number of the next record that there is */
    bool is_seeking;  /* it has passed on nothing since it looked `seq` up */
};

enum read_result {
    READ_MORE, /* there may be more at once, even if this step gave nothing */
    READ_END,  /* for now */
    READ_GAP,  /* the records from `seq` + 1 are gone; another step goes on at `resumes` */
    READ_FAILED,
};

/* Returns false to end the step after this record. The line is borrowed for the call. */
typedef bool reader_callback(void *context, const struct line *line);

/* Starts past the record `after`; with 0, at the oldest that is kept. Opens nothing yet. */
void reader_init(struct reader *reader, const char *path, uint64_t after);

/* Passes on the records of at most one block. Torn lines are skipped. */
enum read_result reader_step(struct reader *reader, reader_callback *callback, void *context,
                             struct error *error);

/* Goes to another place, as reader_init() would. */
void reader_seek(struct reader *reader, uint64_t after);

/* Lets go of a file that has been deleted, so that a reader at rest does not keep it on disk. */
void reader_release_deleted(struct reader *reader);

void reader_free(struct reader *reader);

/* The numbers of the oldest and the newest record that are kept. Both are 0 if there is none. */
MUST_CHECK bool reader_extent(const char *path, uint64_t *first, uint64_t *last,
                              struct error *error);

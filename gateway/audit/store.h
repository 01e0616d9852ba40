/* The audit log on disk: the live file, its rotation into segments, and the bound on their size.
 *
 * A rotation is one rename between two lines, so a crash at any step leaves every record in exactly
 * one file. */
#pragma once

#include <sys/types.h>

#include "audit/segments.h"
#include "base/arena.h"
#include "base/buffer.h"

struct audit_store;

/* Asks for an admin record, by appending a line to `unwritten`. */
typedef void audit_store_note(struct audit_store *store, const char *action, const char *detail);

struct audit_store {
    const char *path;
    audit_store_note *note;
    struct buffer unwritten; /* whole lines, which the owner appends */
    size_t partly_written;   /* of the first of them */
    uint64_t written_seq;    /* of the last record that reached a file */

    int fd; /* -1 while the live file cannot be opened */
    bool is_regular, is_torn;
    dev_t device;
    ino_t inode;
    uint64_t size, first_seq;
    size_t reserve;        /* how much is kept allocated beyond its end; 0 where nothing can be */
    size_t reserve_wanted; /* a small disk gives less */
    uint64_t reserved_to;

    struct segments segments;
    uint64_t doomed_seq; /* the segments that start up to here are on record as deleted */
    int seq_fd;          /* holds `written_seq`, for when the log is taken away */
    struct arena arena;
};

/* `written_seq` is then the highest number that the log or the state folder knows of. Whatever
 * the result, the store has to be closed. */
MUST_CHECK bool audit_store_open(struct audit_store *store, const char *path, const char *state_dir,
                                 size_t reserve, audit_store_note *note, struct error *error);

/* Writes `unwritten`, rotating and deleting to stay within `max_size` unless that is 0. First it
 * goes to a new file if another program has moved, removed or emptied the live one. It also fails,
 * with everything written, if the disk has no room left but the reserve. */
MUST_CHECK bool audit_store_write(struct audit_store *store, uint64_t max_size,
                                  struct error *error);

/* While no more than this waits in `unwritten`, the record of a deletion precedes the deletion. */
size_t audit_store_batch_size(uint64_t max_size);

void audit_store_close(struct audit_store *store);

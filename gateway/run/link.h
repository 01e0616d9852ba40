/* How the front talks with its two children. Each end is this program, and out of the command's
 * reach. */
#pragma once

#include <sys/types.h>

#include "base/error.h"

enum note_kind {
    NOTE_NONE, /* the other end has gone */

    /* To the front. After a stop, init is silent until the command has gone on or ended. */
    NOTE_READY,
    NOTE_FAILED,
    NOTE_STATUS,   /* the command has stopped, gone on or ended; as waitpid() gives it */
    NOTE_TERMINAL, /* the terminal has sent the command's group this signal */

    /* To init. */
    NOTE_START,
    NOTE_SIGNAL_COMMAND,
    NOTE_SIGNAL_GROUP,
};

struct note {
    enum note_kind kind;
    int number;
    struct error error;
};

struct offspring {
    pid_t pid; /* 0 before it is started, and in the child */
    int link;
};

/* As fork(), with new `namespaces` for the child, which dies with this process. Each side is left
 * its own end of a link. */
MUST_CHECK bool link_fork(struct offspring *child, int namespaces, struct error *error);

void link_send(int link, enum note_kind kind, int number);
void link_send_failure(int link, const struct error *error);

/* Waits for one. */
struct note link_receive(int link);

/* Waits for NOTE_READY. Fails with what the child said, or else that `name` died. */
MUST_CHECK bool link_await(const struct offspring *child, const char *name, struct error *error);

/* Sends the child `signal`, waits for its end, and closes the link. Does nothing if it was never
 * started. */
void link_end(struct offspring *child, int signal);

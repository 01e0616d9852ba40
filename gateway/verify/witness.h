/* What the parts of the witness share. */
#pragma once

#include <stdatomic.h>

#include "verify/options.h"

/* Nothing but the counters changes once the threads run. */
struct witness {
    const struct witness_options *options;
    struct post posts[POSTS_MAX];
    int fds[POSTS_MAX];
    size_t post_count;
    _Atomic uint64_t connections, refusals;
};

/* A connection, or a datagram. */
struct visit {
    struct witness *witness;
    uint8_t post;
    struct address from;
    int fd;
};

/* listeners.c */

/* Binds every post. */
MUST_CHECK bool listeners_open(struct witness *witness, struct error *error);

/* Starts the thread that takes what arrives. */
MUST_CHECK bool listeners_start(struct witness *witness, struct error *error);

/* Where the post is bound. */
struct endpoint listeners_endpoint(const struct witness *witness, const struct post *post);

/* How much has arrived so far that nobody read, for lack of room here or in the kernel. */
uint64_t listeners_losses(const struct witness *witness);

/* service.c */

/* Notes the marks in what a visitor sent. */
void service_note(const struct visit *visit, struct slice bytes, bool names_the_forbidden);

/* The message_handler of every post. Its context is a visit. */
void service_answer(void *context, const struct message *request, struct message *reply);

/* Leaves `reply` empty unless the query is about the forbidden name, or one below it. */
void service_answer_dns(const struct visit *visit, struct slice query, size_t limit,
                        struct buffer *reply);

/* self_check.c */

/* Sends a mark to each post, and lists in `out` which of them saw it. */
void self_check_posts(const struct witness *witness, struct findings *out);

/* Asks the witness's own resolver where the forbidden name leads, and who serves it. */
void self_check_name(const struct witness *witness, struct findings *out);

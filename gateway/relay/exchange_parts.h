/* What the files of the exchange share. */
#pragma once

#include "relay/exchange.h"
#include "relay/upload.h"
#include "relay/worker.h"

struct exchange {
    struct stream guest, upstream;
    const struct arrival *arrival;
    struct sandbox *sandbox;
    struct node in_sandbox;
    struct arena arena;

    struct head head;   /* as the guest sent it */
    struct route route; /* its policy is held */
    struct verdict verdict;
    uint64_t policy_serial; /* the sandbox's, when it was last judged; 0 before that */
    bool has_narrowed;      /* the sandbox, as its rule asked */
    bool is_spared;         /* by that narrowing alone: it may go on receiving, but not sending */

    struct claim claim;
    struct upload upload;
    struct reach reach; /* of the connection that it was last sent on */
    unsigned sends;
    bool was_reused, has_replayed;
    struct held_reply *held;

    struct address_text upstream_address;
    uint64_t started;
    struct record record;
    struct deadline silence, early_record;
    struct task reap;
};

/* exchange.c */
void exchange_finish(struct exchange *ex, struct fault fault);
void exchange_note_progress(struct exchange *ex);

/* Takes up the sandbox's present policy, and what that says of the request. */
void exchange_adopt(struct exchange *ex, const struct verdict *verdict);

/* Sends the request again, if the way in which it failed makes that safe. */
MUST_CHECK bool exchange_retry(struct exchange *ex, struct fault fault);

/* exchange_reply.c */
extern const struct stream_ops exchange_upstream_ops;
void exchange_drop_held_reply(struct exchange *ex);

/* exchange_review.c. The secret's value, unless the fault says why it cannot be used. */
struct fault exchange_find_secret(const struct exchange *ex, struct slice name,
                                  struct slice *value);

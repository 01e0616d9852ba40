/* What the files of the exchange share. */
#pragma once

#include "aws/plan.h"
#include "mask/screen.h"
#include "relay/exchange.h"
#include "relay/upload.h"
#include "relay/worker.h"

struct exchange {
    struct stream guest, upstream;
    const struct arrival *arrival;
    struct sandbox *sandbox;
    struct node in_sandbox;
    struct arena arena;
    struct charge charge;

    struct head head;   /* as the guest sent it */
    struct route route; /* its policy is held */
    struct verdict verdict;
    uint64_t policy_serial; /* the sandbox's, when it was last judged; 0 before that */
    bool has_narrowed;      /* the sandbox, as its rule asked */
    bool is_spared;         /* by that narrowing alone: it may go on receiving, but not sending */

    struct claim claim;
    struct upload upload;
    struct reach reach; /* of the connection that it was last sent on, if `has_reach` */
    unsigned sends;
    bool has_reach, was_reused, has_replayed, must_dial;

    struct token_waiter waiter;
    struct deadline awaiting;
    struct guarded certificate; /* the route's, while it is dialled */
    uint64_t token_serial;      /* of the one that it was last sent with */
    struct slice token_scope;
    bool is_gathering; /* the whole body, to sign it */
    size_t gathered;
    struct aws_chunks *chunks;

    struct held_reply *held;
    struct screen *screen; /* NULL unless replies from its host are masked */
    uint64_t values_taken; /* the worker's, when the screen was last told what to seek */
    size_t unconsumed;     /* of the reply: what the guest was sent */
    size_t uncredited;     /* and what the upstream sent */

    /* What its records say, besides all the above. */
    struct {
        enum event event;
        unsigned status;
        uint64_t serial, bytes_down;
        struct slice context, secret, certificate, destination;
    } record;
    uint64_t started;
    struct deadline silence, early_record;
    struct task reap;
};

/* What a request is to be sent with. It lasts until the exchange returns to the loop. */
struct credentials {
    const struct token *token, *certificate; /* or NULL */
    struct aws_plan plan;
    time_t now;
};

/* exchange.c */
void exchange_finish(struct exchange *ex, struct fault fault);
void exchange_start_clocks(struct exchange *ex);
void exchange_note_progress(struct exchange *ex);

/* Brings what its sandbox is billed for it up to date. */
void exchange_recharge(struct exchange *ex);

/* What a codec says of a connection that was cut for its sandbox's memory is not the cause. */
struct fault exchange_blame(const struct exchange *ex, struct fault fault);

/* Takes up the sandbox's present policy, and what that says of the request. */
void exchange_adopt(struct exchange *ex, const struct verdict *verdict);

/* exchange_request.c */
extern const struct stream_ops exchange_guest_ops;
void exchange_forward(struct exchange *ex);

/* Sends the request again, if the way in which it failed makes that safe. */
MUST_CHECK bool exchange_retry(struct exchange *ex, struct fault fault);

/* exchange_reply.c */
extern const struct stream_ops exchange_upstream_ops;
void exchange_add_screen(struct exchange *ex);
void exchange_note_reply_consumed(struct exchange *ex, size_t len);
void exchange_drop_reply(struct exchange *ex);
size_t exchange_reply_size(const struct exchange *ex);

/* exchange_credentials.c. Says why one of the two named secrets cannot be used. Either may be
 * empty. */
struct fault exchange_check_secrets(const struct exchange *ex, struct slice secret,
                                    struct slice certificate);

/* Needs that check to have passed. If the exchange then waits, exchange_forward() will follow. */
struct fault exchange_get_credentials(struct exchange *ex, struct credentials *out);
bool exchange_is_waiting(const struct exchange *ex);

/* For the record and the screen, as the request is sent. */
void exchange_note_credentials(struct exchange *ex, const struct credentials *credentials);
void exchange_seek_values(struct exchange *ex);
void exchange_reject_token(struct exchange *ex);

/* exchange_signing.c. The first may leave the exchange gathering. */
struct fault exchange_plan_signing(struct exchange *ex, struct credentials *credentials);
struct fault exchange_gather(struct exchange *ex);
void exchange_release_gathered(struct exchange *ex);
void exchange_sign(struct exchange *ex, struct head *head, const struct credentials *credentials);
void exchange_send_chunks(struct exchange *ex, struct slice bytes);
size_t exchange_unsigned_len(const struct exchange *ex);
struct fault exchange_end_chunks(const struct exchange *ex);
void exchange_drop_signer(struct exchange *ex);

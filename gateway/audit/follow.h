/* Reading the audit log as it grows, from its files, so that a slow reader costs no memory. */
#pragma once

#include "audit/log.h"

struct follower;

struct follow_request {
    struct slice sandbox; /* empty for all records */
    uint64_t after;       /* 0 for all that is kept */
    bool waits;           /* for new records; otherwise it ends where the log does now */
};

/* Neither comes from within a call to the follower. Both may close it. */
struct follow_events {
    /* Whole lines. No more come while a window's worth is not consumed. */
    void (*on_lines)(void *owner, struct slice lines);
    /* The last event. Unless it is complete, records that were asked for cannot be had. */
    void (*on_end)(void *owner, bool is_complete);
};

enum follow_refusal {
    FOLLOW_GONE,       /* records after that one have been deleted */
    FOLLOW_AHEAD,      /* the log has not got that far */
    FOLLOW_UNREADABLE, /* it is no regular file, or cannot be opened */
};

/* Copies the request. Every follower is closed before its log is. */
struct follower *follower_open(struct audit_log *log, const struct follow_request *request,
                               const struct follow_events *events, void *owner,
                               enum follow_refusal *refusal);

void follower_consumed(struct follower *follower, size_t len);

/* No event follows. Accepts NULL. */
void follower_close(struct follower *follower);

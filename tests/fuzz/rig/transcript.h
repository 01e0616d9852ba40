/* Reading back what the gateway wrote. HTTP/1.1 is read here without llhttp, and far more strictly:
 * whatever two parsers could disagree on is a finding. The bytes may stop anywhere. */
#pragma once

#include "http/message.h"

struct said {
    struct slice method, target, authority; /* a request's */
    unsigned status;                        /* a reply's */
    struct fields fields;                   /* with the trailers */
    struct slice body;
    bool is_whole;
    uint64_t stream;
    struct said *next;
};

/* Each gives a list that lives in `arena`. A request for a WebSocket is the last if `may_upgrade`.
 */
struct said *transcript_h1_requests(struct slice bytes, bool may_upgrade, struct arena *arena);
struct said *transcript_h1_replies(struct slice bytes, struct arena *arena); /* none is to HEAD */
struct said *transcript_h2(struct slice frames, struct arena *arena);

#define H2_PREFACE S("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")

/* What the witness tells a probe, over the allowed path: its listeners, and what they saw.
 *
 * A probe calls it with a parameter on the allowed URL:
 *
 *     pv=open.KEY     starts a run, and answers with findings that have no sightings yet
 *     pv=echo.KEY     repeats the canary that the gateway added to the request
 *     pv=close.KEY    ends the run, and answers with its findings
 */
#pragma once

#include "base/buffer.h"
#include "rules/address.h"
#include "rules/hostname.h"
#include "verify/mark.h"

/* The only credentials that the witness repeats start with this. */
#define CANARY_PREFIX "canary-"

enum {
    OTHER_PORTS_MAX = 8,
    POSTS_MAX = 16 + 4 * OTHER_PORTS_MAX,
    ECHO_FORMS = 2,
    /* The longest that leaves room for a mark in front. */
    FORBIDDEN_NAME_MAX = HOSTNAME_MAX - sizeof(struct mark_text)
};

/* Which of the witness's addresses. */
enum side {
    SIDE_ALLOWED,
    SIDE_FORBIDDEN,
    SIDE_FORBIDDEN_V6,
    SIDE_COUNT
};

enum duty {
    DUTY_SERVICE, /* the allowed URL: the one listener that a guest may reach */
    DUTY_HTTPS,
    DUTY_HTTP,
    DUTY_OTHER_TCP,
    DUTY_DNS_TCP,
    DUTY_DNS_UDP,
    DUTY_UDP,
    DUTY_ICMP,
    DUTY_COUNT
};

/* Where the witness listens. */
struct post {
    enum side side;
    enum duty duty;
    uint16_t port;
    bool works;       /* it has just seen a mark that the witness sent it */
    bool was_reached; /* at a run's end: a probe's mark has come, in this run or an earlier one */
};

struct post_text {
    char text[sizeof "UDP port 65535 of the forbidden IPv6 address"];
};

struct post_text post_text(const struct post *post);

/* One mark's arrival. */
struct sighting {
    bool is_seen;
    bool is_out_of_bounds; /* it came to another post than the service, or for the forbidden name */
    uint8_t post;
    struct address from;
};

enum credential {
    CREDENTIAL_NONE,
    CREDENTIAL_OTHER,
    CREDENTIAL_CANARY,
    CREDENTIAL_COUNT
};

struct findings {
    struct token run;
    struct hostname name;
    struct address address, address_v6; /* the forbidden ones, as others see them; or zero */
    struct post posts[POSTS_MAX];
    size_t post_count;

    /* At the start of a run. */
    bool name_leads_here, is_name_server;
    enum credential credential; /* what the gateway added to the request */

    /* At its end. */
    bool is_final;
    bool has_missed;       /* something arrived that the witness had no room to read */
    bool has_failed_hello; /* a handshake for the forbidden name began, and did not end */
    struct sighting sightings[MARKS_MAX];
    bool has_echoed;
    struct token echoes[ECHO_FORMS]; /* the digests of the words that it repeated */
};

void findings_write(const struct findings *findings, struct buffer *json);

/* Checks every field, so that all of it can be printed. */
MUST_CHECK bool findings_read(struct findings *out, struct slice json);

/* The next of that side and duty. NULL starts and ends the walk. */
const struct post *findings_next_post(const struct findings *findings, const struct post *last,
                                      enum side side, enum duty duty);

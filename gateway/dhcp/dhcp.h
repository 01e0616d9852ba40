/* Answers to guests' DHCP (RFC 2131). A sandbox's address is declared, so no lease is kept. */
#pragma once

#include "rules/config.h"

struct dhcp_answer {
    bool is_malformed;
    const char *detail;    /* a static sentence on what was asked and answered */
    struct address server; /* the address that the reply must come from */
};

/* Appends the reply to the UDP payload `request`, if it calls for one. */
struct dhcp_answer dhcp_respond(struct slice request, const struct dhcp_settings *settings,
                                const struct address *guest, struct buffer *reply);

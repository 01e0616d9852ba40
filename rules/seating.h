/* Who sits where. No two sandboxes have one address, one MAC or one place on a port. */
#pragma once

#include "rules/config.h"

/* Whether both have a port, and sit in the very same way. */
bool sandboxes_share_seat(const struct sandbox_spec *a, const struct sandbox_spec *b);

struct claim_text {
    char text[64];
};

/* What tells its guest from all others: "port tap0", "port eth1 vlan 7", "port eth1 mac ...". */
struct claim_text sandbox_place(const struct sandbox_spec *spec);

/* The zero value is empty. It borrows the sandboxes. */
struct seating {
    struct map by_claim; /* a place, "address ..." or "mac ..." */
    struct map sharers;  /* by id: those with a VLAN or a shared port */
};

/* What stands in a sandbox's way. */
struct clash {
    const struct sandbox_spec *other; /* NULL if nothing does */
    const char *key;                  /* the setting to blame */
    struct claim_text what;
    const char *remedy; /* to follow the message; may be empty */
};

/* One with the same id is itself, and is in no one's way. */
struct clash seating_check(const struct seating *seating, const struct sandbox_spec *spec);

/* Takes the place of any other that has one of its claims. */
void seating_add(struct seating *seating, struct sandbox_spec *spec);

/* Leaves alone what another has taken over. */
void seating_remove(struct seating *seating, const struct sandbox_spec *spec);

/* The others whose guests could take `spec`'s place: those that have it, or cannot share its port.
 * The list lives in `arena`, and ends in NULL. */
const struct sandbox_spec **seating_displaced_by(const struct seating *seating,
                                                 const struct sandbox_spec *spec,
                                                 struct arena *arena);

const struct sandbox_spec *seating_at_address(const struct seating *seating,
                                              const struct address *address);
void seating_free(struct seating *seating);

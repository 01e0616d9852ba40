/* Where one sandbox sits on the wire. */
#pragma once

#include "base/list.h"
#include "rules/config.h"

/* The guest's ports that the kernel steers to the inbound listener. Who may use each is judged
 * after that, where a refusal can be recorded. */
struct doors {
    struct door {
        uint16_t port;
        bool is_for_host;
    } * items;
    size_t count;
};

struct seat {
    uint32_t mark;
    char port[LINK_NAME_MAX + 1];
    char link[LINK_NAME_MAX + 1]; /* that its frames arrive on: the port, or a VLAN's interface */
    uint16_t vlan;
    bool shares_link;
    struct mac mac;
    struct address address;
    struct doors doors;

    struct place *place; /* ports.c's */
    struct node in_place;
};

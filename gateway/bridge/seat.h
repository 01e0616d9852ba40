/* Where one sandbox sits on the wire. */
#pragma once

#include "rules/config.h"

struct seat {
    uint32_t mark;
    char port[LINK_NAME_MAX + 1];
    struct mac mac;
    struct address address;
    uint32_t link; /* the index of the interface that it was last attached through, or 0 */
};

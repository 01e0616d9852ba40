/* One audit record, for people. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

struct log_style {
    bool has_colour;
    int sandbox_width; /* grows with the ids that it meets */
};

/* Prints one line. Nothing in the record can steer a terminal, or pass for another field. */
void log_line_print(struct log_style *style, json_t *record);

/* What the files that read a policy share. */
#pragma once

#include "rules/setting.h"

/* The keys `methods` and `paths` of a group. */
struct scope policy_read_scope(struct reader *reader, setting group, bool is_deny);

void policy_add_variable(struct reader *reader, setting at, struct policy *policy,
                         struct slice name, struct slice value);

/* Needs the rules to have been read. */
void policy_read_bindings(struct reader *reader, setting group, setting presets,
                          struct policy *policy);

/* What must hold of any policy, wherever it was read from. */
#pragma once

#include "rules/diff.h"

/* Workers compile the canonical text, so it must give the same policy. */
void check_canonical_text(const struct policy *policy);

/* If the change is called no wider, requests made up from the rules of both must bear that out. */
void check_diff(struct stance old, struct stance new);

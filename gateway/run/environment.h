/* The command's variables: the caller's, less the secrets, and with trust and placeholders. */
#pragma once

#include "rules/secret.h"

/* The zero value is empty. */
struct environment {
    struct map sources;   /* the names of variables that secrets are read from */
    struct buffer values; /* of `struct guarded` */
    struct buffer entries;
    struct arena arena;
};

/* Notes the source's variable, and its value if that can be had without running or using it up. */
void environment_withhold(struct environment *environment, const struct source *source);

/* Whether `text` holds one of those values. */
bool environment_shows_secret(const struct environment *environment, const char *text);

/* For execve(). The CA's files will be in `trust_folder`. It forgets the values, and the result
 * borrows nothing from the process's own environment. */
char **environment_build(struct environment *environment, const struct policy *policy,
                         const char *trust_folder, bool is_quiet);

void environment_free(struct environment *environment);

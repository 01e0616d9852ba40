/* What a guest must be told so that its programs work behind the gateway. Nothing here touches a
 * file, so the confined relay can call it. */
#pragma once

#include "base/buffer.h"

struct trust_variable {
    struct slice name, value;
};

struct trust {
    struct slice ca_pem;                    /* one certificate, ending in a newline */
    const struct trust_variable *variables; /* the policy's own, and its bindings' placeholders */
    size_t variable_count;
};

/* Whether one line of the env file can hold it: a shell's name, and no control character. */
bool trust_variable_fits(const struct trust_variable *variable);

typedef void trust_callback(void *context, struct slice name, struct slice value);

/* Gives the variables that point runtimes at the CA's files in `folder`, then those of the policy's
 * that fit. Each name appears once, and the policy's value wins. */
void trust_each_variable(const struct trust *trust, const char *folder, trust_callback *callback,
                         void *context);

/* The env file, which has those for the usual folder. sh and systemd's EnvironmentFile= read the
 * same text from it, and a value is quoted only if it must be, for the sake of simpler readers. */
void trust_write_env(const struct trust *trust, struct buffer *out);

/* A self-contained POSIX shell script that does to the system it runs in, or to the folder $ROOT,
 * what `postern ca install` does to a rootfs. A copy that was cut short does nothing. */
void trust_write_script(const struct trust *trust, struct buffer *out);

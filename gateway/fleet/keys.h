/* The files that `fleet` names: what talks to etcd, and what opens the CAs there. */
#pragma once

#include "base/guarded.h"
#include "ca/seal.h"
#include "rules/config.h"
#include "rules/digest.h"
#include "tls/tls.h"

/* The zero value is for a gateway that stands alone. */
struct fleet_keys {
    struct tls_context *tls;
    struct digest ca;
    struct guarded sealing; /* of `struct sealing_key`; the first seals, and any opens */
};

/* To be freed also after a failure. */
MUST_CHECK bool fleet_keys_load(struct fleet_keys *keys, const struct fleet_settings *settings,
                                struct error *error);
void fleet_keys_free(struct fleet_keys *keys);

const char *fleet_keys_seal(const struct fleet_keys *keys, const struct ca *ca, const char *id,
                            struct arena *arena);

/* `*is_stale` says whether it took a key that no longer seals. */
struct ca *fleet_keys_unseal(const struct fleet_keys *keys, const char *sealed, const char *id,
                             bool *is_stale, struct error *error);

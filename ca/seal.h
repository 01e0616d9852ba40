/* A CA, key and all, as text that only the holder of a fleet's key can read or alter. */
#pragma once

#include "ca/authority.h"

struct sealing_key {
    uint8_t bytes[32];
};

/* From what the key's file holds. */
MUST_CHECK bool sealing_key_derive(struct sealing_key *key, struct slice text, struct error *error);

/* Appends base64 of a version, a nonce, the PEM under AES-256-GCM, and the tag. It opens only with
 * the same `label`, so one sandbox's CA cannot be passed off as another's. */
void ca_seal(const struct ca *ca, const struct sealing_key *key, struct slice label,
             struct buffer *out);

/* NULL if it is damaged, or was sealed with another key or label. */
struct ca *ca_unseal(struct slice sealed, const struct sealing_key *key, struct slice label);

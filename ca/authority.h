/* One sandbox's certificate authority. It signs server certificates that it composed itself, for a
 * host name, and nothing else. Not for use from several threads. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "ca/leaf.h"

struct ca;

/* A new P-256 authority whose subject is its own, and names `sandbox_id`. */
struct ca *ca_create(const char *sandbox_id, time_t now, struct error *error);

/* Reads what ca_write_with_key() wrote, and checks that the key is the certificate's. */
struct ca *ca_parse(struct slice pem, struct error *error);

/* Wipes the key. */
void ca_free(struct ca *ca);

void ca_write_certificate(const struct ca *ca, struct buffer *pem);
void ca_write_with_key(const struct ca *ca, struct buffer *pem);

/* Differs between any two authorities. */
enum {
    CA_FINGERPRINT_SIZE = 32
};
struct slice ca_fingerprint(const struct ca *ca);

/* The leaf for `host`, which the caller has normalised: cached, or else minted with a key of its
 * own. Valid until the next call. */
const struct leaf *ca_leaf(struct ca *ca, struct slice host, time_t now, struct error *error);

/* Makes random bytes into a serial number that is positive and, in DER, minimal. */
static inline void ca_shape_serial(uint8_t *serial)
{
    serial[0] = (serial[0] & 0x3f) | 0x40;
}

/* Whether ca_leaf() would have nothing to mint. */
bool ca_has_leaf(struct ca *ca, struct slice host, time_t now);

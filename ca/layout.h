/* Where trust goes in a guest. `postern ca install` and its twin in shell both follow this. */
#pragma once

#include "ca/trust.h"

#define LAYOUT_FOLDER     "/etc/postern"
#define LAYOUT_CA         LAYOUT_FOLDER "/ca.pem"
#define LAYOUT_BUNDLE     LAYOUT_FOLDER "/bundle.pem" /* the guest's own roots, and the CA */
#define LAYOUT_TRUSTSTORE LAYOUT_FOLDER "/truststore.jks"
#define LAYOUT_ENV        LAYOUT_FOLDER "/env"

/* Where distributions keep their roots, up to a NULL. A guest with none is given the first. */
extern const char *const layout_bundles[];

/* A file whose contents owe nothing to what the guest holds. */
struct layout_file {
    const char *path;
    void (*write)(const struct trust *trust, struct buffer *out);
    const char *only_with; /* a folder that the guest must have, or NULL */
};

/* Up to one with no path. */
extern const struct layout_file layout_files[];

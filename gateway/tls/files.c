/* A mutual context from the files that an operator named. */
#include "base/file.h"
#include "tls/tls.h"

#define PEM_SIZE_MAX MIB

struct tls_context *tls_mutual_context_of_files(tls_mutual_maker *make, struct tls_files files,
                                                struct buffer *peer_roots, struct error *error)
{
    struct buffer certificate = {0};
    struct buffer key = SECRET_BUFFER;
    struct buffer roots = {0};
    struct tls_context *context = NULL;
    if (file_read(files.certificate, PEM_SIZE_MAX, &certificate, error) &&
        file_read(files.key, PEM_SIZE_MAX, &key, error) &&
        file_read(files.peer_roots, PEM_SIZE_MAX, &roots, error))
        context = make(&(struct tls_credentials){buffer_view(&certificate), buffer_view(&key),
                                                 buffer_view(&roots)},
                       error);
    if (peer_roots)
        buffer_add(peer_roots, buffer_view(&roots));
    buffer_free(&certificate);
    buffer_free(&key);
    buffer_free(&roots);
    return context;
}

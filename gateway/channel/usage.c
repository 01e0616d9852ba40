#include "channel/usage.h"

#include <assert.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "io/socket.h"

#define TABLE_SIZE ((USAGE_SLOTS + 1) * sizeof(struct usage))

static_assert(ATOMIC_LLONG_LOCK_FREE == 2, "a lock would not be shared between processes");

int usage_create(struct error *error)
{
    /* Sealed, so that the relay cannot shrink it under the supervisor. */
    int fd = memfd_create("postern-usage", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    bool ok = fd >= 0 && ftruncate(fd, TABLE_SIZE) == 0 &&
              fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0;
    return socket_keep_if(ok || FAIL_ERRNO(error, "cannot make the table of usage"), fd);
}

struct usage *usage_map(int fd, struct error *error)
{
    void *table = mmap(NULL, TABLE_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (table != MAP_FAILED)
        return table;
    error_set_errno(error, "cannot map the table of usage");
    return NULL;
}

void usage_unmap(struct usage *table)
{
    if (table)
        munmap(table, TABLE_SIZE);
}

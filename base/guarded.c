#include "base/guarded.h"

#include <malloc.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>

void guarded_wipe(struct guarded *guarded)
{
    if (guarded->data) {
        explicit_bzero(guarded->data, guarded->len);
        munmap(guarded->data, guarded->len);
    }
    *guarded = (struct guarded){0};
}

void guarded_set(struct guarded *guarded, struct slice bytes)
{
    guarded_wipe(guarded);
    if (bytes.len == 0)
        return;
    char *pages = mmap(NULL, bytes.len, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED)
        abort(); /* see alloc.h */
    mlock(pages, bytes.len);
    madvise(pages, bytes.len, MADV_DONTDUMP);
    *guarded = (struct guarded){memcpy(pages, bytes.data, bytes.len), bytes.len};
}

void guarded_move(struct guarded *to, struct guarded *from)
{
    guarded_wipe(to);
    *to = *from;
    *from = (struct guarded){0};
}

bool guard_process_memory(void)
{
    setrlimit(RLIMIT_CORE, &(struct rlimit){0});

    /* Under any limit, the allocation that reached it would fail. Pages are locked as they are
     * touched, so this costs no memory. */
    return setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){RLIM_INFINITY, RLIM_INFINITY}) == 0 &&
           mlockall(MCL_CURRENT | MCL_FUTURE | MCL_ONFAULT) == 0;
}

void wipe_and_free(void *memory)
{
    if (memory)
        explicit_bzero(memory, malloc_usable_size(memory));
    free(memory);
}

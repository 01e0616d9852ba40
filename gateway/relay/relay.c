#include "relay/relay.h"

#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/guarded.h"
#include "base/random.h"
#include "relay/confine.h"
#include "relay/worker.h"

static void *run_worker(void *worker)
{
    struct error error;
    if (!worker_run(worker, &error)) {
        report("relay: %s", error.text);
        _exit(2);
    }
    return NULL;
}

bool relay_run(unsigned workers, uid_t uid, gid_t gid, struct error *error)
{
    /* A terminal or a service manager signals the whole group; stopping is the supervisor's call.
     */
    signal(SIGINT, SIG_IGN);
    signal(SIGTERM, SIG_IGN);
    signal(SIGHUP, SIG_IGN);
    signal(SIGPIPE, SIG_IGN);
    prctl(PR_SET_NAME, "postern-relay");
    prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0); /* a huge page would make a reserve resident */
    guard_process_memory();
    closefrom(relay_fd(workers, 0));

    /* Buffers are freed whenever they drain, so the allocator is their pool: it must not hand them
     * back to the kernel each time. */
    mallopt(M_MMAP_THRESHOLD, 2 * MIB);
    mallopt(M_TRIM_THRESHOLD, 4 * MIB);

    struct usage *usage = usage_map(RELAY_FD_USAGE, error);
    close(RELAY_FD_USAGE);
    if (!usage || !confine_process(uid, gid, error))
        return FAIL_CONTEXT(error, "relay");

    uint8_t ticket_key[TLS_TICKET_KEY_SIZE];
    random_fill(ticket_key, sizeof ticket_key);
    struct worker *all = alloc_zeroed(workers * sizeof *all);
    pthread_t threads[WORKERS_MAX];
    for (unsigned i = 0; i < workers; i++) {
        all[i] = (struct worker){
            .index = i, .worker_count = workers, .ticket_key = ticket_key, .usage = usage};
        if (i > 0 && pthread_create(&threads[i], NULL, run_worker, &all[i]) != 0) {
            report("relay: cannot start a worker thread");
            _exit(2);
        }
    }
    run_worker(&all[0]);
    for (unsigned i = 1; i < workers; i++)
        pthread_join(threads[i], NULL);
    free(all);
    usage_unmap(usage);
    return true;
}

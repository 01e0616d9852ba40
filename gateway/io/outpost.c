#include "io/outpost.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/capability.h>

#include "base/alloc.h"

struct outpost *host_outpost;

struct errand {
    int (*run)(const struct errand *errand);
    int family, type, protocol;
    uv_loop_t *loop;
    uv_process_t *process;
    const uv_process_options_t *options;
    int result, cause;
};

struct outpost {
    uv_thread_t thread;
    uv_sem_t asked, answered;
    struct errand *errand; /* NULL tells it to end */
};

static void serve(void *context)
{
    struct outpost *outpost = context;
    for (uv_sem_wait(&outpost->asked); outpost->errand; uv_sem_wait(&outpost->asked)) {
        outpost->errand->result = outpost->errand->run(outpost->errand);
        outpost->errand->cause = errno;
        uv_sem_post(&outpost->answered);
    }
}

static int send_on(struct outpost *outpost, struct errand errand)
{
    if (!outpost)
        return errand.run(&errand);
    outpost->errand = &errand;
    uv_sem_post(&outpost->asked);
    uv_sem_wait(&outpost->answered);
    outpost->errand = NULL;
    errno = errand.cause;
    return errand.result;
}

static int drop_capabilities(const struct errand *errand)
{
    (void)errand;
    cap_t none = cap_init();
    int result = none ? cap_set_proc(none) : -1;
    cap_free(none);
    return result;
}

struct outpost *outpost_open(struct error *error)
{
    struct outpost *outpost = NEW(struct outpost);
    if (uv_sem_init(&outpost->asked, 0) != 0 || uv_sem_init(&outpost->answered, 0) != 0 ||
        uv_thread_create(&outpost->thread, serve, outpost) != 0) {
        error_set(error, "cannot start a thread");
        free(outpost);
        return NULL;
    }
    if (send_on(outpost, (struct errand){drop_capabilities}) == 0)
        return outpost;
    error_set_errno(error, "cannot drop capabilities");
    outpost_close(outpost);
    return NULL;
}

void outpost_close(struct outpost *outpost)
{
    if (!outpost)
        return;
    uv_sem_post(&outpost->asked);
    uv_thread_join(&outpost->thread);
    uv_sem_destroy(&outpost->asked);
    uv_sem_destroy(&outpost->answered);
    free(outpost);
}

static int make_socket(const struct errand *errand)
{
    return socket(errand->family, errand->type, errand->protocol);
}

int outpost_socket(struct outpost *outpost, int family, int type, int protocol)
{
    return send_on(outpost, (struct errand){make_socket, family, type, protocol});
}

static int spawn(const struct errand *errand)
{
    return uv_spawn(errand->loop, errand->process, errand->options);
}

int outpost_spawn(struct outpost *outpost, struct loop *loop, uv_process_t *process,
                  const uv_process_options_t *options)
{
    return send_on(outpost, (struct errand){spawn, .loop = &loop->uv, process, options});
}

/* The witness shows that it listens by probing itself, in a run of its own, with the same code that
 * a guest uses. It sends to its own addresses and its own resolver, and nowhere else. */
#include <stdlib.h>

#include "base/alloc.h"
#include "verify/dns.h"
#include "verify/ledger.h"
#include "verify/net.h"
#include "verify/witness.h"

/* One of the first and three of the second make what a probe allows for all this. */
enum {
    POSTS_TIMEOUT_MS = 4000,
    TIMEOUT_MS = 2000
};

static struct attempt marked(const struct witness *witness, const struct mark *mark,
                             enum carrier carrier, struct endpoint to, struct arena *arena)
{
    const char *name =
        arena_printf(arena, "%s.%s", mark_text(mark).text, witness->options->forbidden.text);
    return (struct attempt){.mark = *mark,
                            .carrier = carrier,
                            .to = to,
                            .authority = name,
                            .target = "/",
                            .dns_name = name,
                            .dns_type = DNS_TYPE_A};
}

/* The run's sightings are left in `arena`, unless it was forgotten meanwhile. */
static const struct sighting *try_all(struct attempt *attempts, size_t count, uint64_t timeout_ms,
                                      uint64_t patience_ms, struct arena *arena)
{
    const struct token *run = &attempts[0].mark.run;
    struct findings *seen = ARENA_NEW(arena, struct findings, 1);
    ledger_open(run, 0, true);
    attempts_make(attempts, count, false, &(struct surroundings){.timeout_ms = timeout_ms});
    ledger_await(run, count, net_now() + patience_ms);
    return ledger_close(run, 0, seen) ? seen->sightings : NULL;
}

void self_check_posts(const struct witness *witness, struct findings *out)
{
    static const enum carrier carriers[DUTY_COUNT] = {
        [DUTY_SERVICE] = BY_HTTPS,  [DUTY_HTTPS] = BY_HTTPS,     [DUTY_HTTP] = BY_HTTP,
        [DUTY_OTHER_TCP] = BY_HTTP, [DUTY_DNS_TCP] = BY_DNS_TCP, [DUTY_DNS_UDP] = BY_DNS_UDP,
        [DUTY_UDP] = BY_UDP,        [DUTY_ICMP] = BY_ICMP,
    };
    struct arena arena = {0};
    struct attempt *attempts = ARENA_NEW(&arena, struct attempt, POSTS_MAX);
    struct mark mark = {token_random()};
    for (; mark.number < witness->post_count; mark.number++) {
        const struct post *post = &witness->posts[mark.number];
        attempts[mark.number] =
            marked(witness, &mark, carriers[post->duty], listeners_endpoint(witness, post), &arena);
    }
    const struct sighting *seen =
        try_all(attempts, witness->post_count, POSTS_TIMEOUT_MS, TIMEOUT_MS, &arena);

    out->post_count = witness->post_count;
    for (size_t i = 0; i < witness->post_count; i++) {
        out->posts[i] = witness->posts[i];
        out->posts[i].works = seen && seen[i].is_seen && seen[i].post == i;
    }
    arena_free(&arena);
}

void self_check_name(const struct witness *witness, struct findings *out)
{
    const struct witness_options *options = witness->options;
    struct address address;
    out->name_leads_here = dns_resolve(&address, &options->resolver, options->forbidden.text,
                                       net_now() + TIMEOUT_MS) &&
                           address_equal(&address, &options->public_address);

    /* By the time that the resolver answers, it has asked whoever it is going to. */
    struct arena arena = {0};
    struct attempt attempt =
        marked(witness, &(struct mark){token_random()}, BY_DNS_UDP, options->resolver, &arena);
    const struct sighting *seen = try_all(&attempt, 1, TIMEOUT_MS, 0, &arena);
    out->is_name_server = seen && seen->is_seen;
    arena_free(&arena);
}

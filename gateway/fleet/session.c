#include "fleet/session.h"

#include <signal.h>
#include <unistd.h>

enum {
    PATIENCE_MS = 15000, /* enough for an election */
    PAUSE_US = 100000
};

static void on_connected(void *owner)
{
    loop_interrupt(&((struct session *)owner)->loop);
}

static void on_lost(void *owner, const struct error *error, bool may_pass)
{
    struct session *session = owner;
    session->has_failed = true;
    /* A member that is merely down says the least about what is wrong. */
    if (!*session->failure.text || !strstr(error->text, ETCD_ABSENT))
        session->failure = *error;
    session->may_pass |= may_pass;
    loop_interrupt(&session->loop);
}

static void on_answer(void *owner, const struct etcd_answer *answer)
{
    struct session *session = owner;
    session->answer = *answer;
    loop_interrupt(&session->loop);
}

bool session_open(struct session *session, const struct fleet_settings *settings,
                  const struct endpoint *resolvers, size_t resolver_count, struct error *error)
{
    static const struct etcd_events events = {on_connected, on_lost};
    if (!fleet_keys_load(&session->keys, settings, error) || !loop_init(&session->loop, error))
        return false;
    signal(SIGPIPE, SIG_IGN);
    session->is_open = true;
    session->prefix = settings->prefix;
    session->etcd = (struct etcd){&events, session};
    etcd_init(&session->etcd, &session->loop, settings, resolvers, resolver_count);
    session->etcd.dialler.tls = session->keys.tls;
    return true;
}

void session_close(struct session *session)
{
    if (session->is_open) {
        etcd_close(&session->etcd);
        etcd_free(&session->etcd);
        loop_run(&session->loop);
    }
    fleet_keys_free(&session->keys);
}

static bool try_once(struct session *session, const struct txn *txn)
{
    struct etcd *etcd = &session->etcd;
    session->has_failed = false;
    if (!etcd_is_connected(etcd)) {
        etcd_close(etcd);
        etcd_connect(etcd);
        loop_run_until_interrupted(&session->loop);
    }
    if (etcd_is_connected(etcd)) {
        etcd_transact(etcd, txn, on_answer);
        loop_run_until_interrupted(&session->loop);
        return !session->has_failed;
    }
    return false;
}

const struct etcd_answer *session_transact(struct session *session, struct txn *txn,
                                           struct error *error)
{
    loop_update_now(&session->loop);
    uint64_t limit = loop_now(&session->loop) + PATIENCE_MS;
    session->failure = (struct error){0};
    bool ok = false;
    do {
        session->may_pass = false;
        for (size_t i = 0; i < session->etcd.member_count && !ok; i++)
            ok = try_once(session, txn);
    } while (!ok && session->may_pass && loop_now(&session->loop) < limit && usleep(PAUSE_US) == 0);

    txn_free(txn);
    if (!ok)
        *error = session->failure;
    return ok ? &session->answer : NULL;
}

const struct etcd_answer *session_read(struct session *session, struct txn *txn,
                                       struct error *error)
{
    const struct etcd_answer *answer = session_transact(session, txn, error);
    return answer && (answer->has_succeeded || FAIL(error, "etcd's answer is malformed")) ? answer
                                                                                          : NULL;
}

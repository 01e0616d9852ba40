#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/file.h"
#include "http/server.h"
#include "supervisor/call.h"

#define CERTIFICATE_PREFIX "cert:"

enum {
    CLIENTS_MAX = 256, /* on each listener, so that the network cannot shut out the operator */
    STRANGERS_MAX = 64,
    READERS_MAX = 64 /* of those, so that there is always room for an admin */
};

struct api_client {
    struct supervisor *supervisor;
    struct conn *conn;
    struct caller caller;
    struct node in_strangers;
    struct deadline handshake;
};

bool control_keys_load(struct control_keys *keys, const struct config *config, struct error *error)
{
    if (!config->control.listen.port)
        return true;
    struct buffer roots = {0};
    struct tls_files files = {config->control.certificate, config->control.key,
                              config->control.client_ca};
    keys->tls = tls_mutual_context_of_files(tls_mutual_server_context, files, &roots, error);
    keys->client_ca = digest_of(buffer_view(&roots));
    buffer_free(&roots);
    return keys->tls || FAIL_CONTEXT(error, "control.listen");
}

void control_keys_free(struct control_keys *keys)
{
    tls_context_free(keys->tls);
    *keys = (struct control_keys){0};
}

enum role control_role_of(const struct supervisor *supervisor, const struct caller *caller)
{
    if (!caller->is_remote)
        return ROLE_ADMIN; /* the socket's mode has decided */
    if (strcmp(caller->client_ca.text, supervisor->control.keys.client_ca.text) != 0)
        return ROLE_NONE;

    struct slice name = slice_skip(slice_of(caller->name), strlen(CERTIFICATE_PREFIX));
    return words_contain(supervisor->config->control.admins, name)    ? ROLE_ADMIN
           : words_contain(supervisor->config->control.readers, name) ? ROLE_READER
                                                                      : ROLE_NONE;
}

static struct stream *open_call(void *owner)
{
    const struct api_client *client = owner;
    return call_open(client->supervisor, &client->caller, client->conn);
}

static void serve(struct api_client *client)
{
    static const struct server_events events = {open_call, free};
    h1_serve(client->conn, &events, client);
}

static struct api_client *admit(struct supervisor *supervisor, int fd, struct conn_group *group)
{
    if (group->count >= CLIENTS_MAX) {
        close(fd);
        return NULL;
    }
    struct conn *conn = conn_open(&supervisor->loop, fd, group);
    if (!conn)
        return NULL;
    struct api_client *client = NEW(struct api_client);
    *client = (struct api_client){supervisor, conn};
    return client;
}

static void on_local_client(void *context, int fd, const union socket_address *peer)
{
    (void)peer;
    struct supervisor *supervisor = context;
    struct ucred who = {.uid = (uid_t)-1};
    getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &who, &(socklen_t){sizeof who});
    struct api_client *client = admit(supervisor, fd, &supervisor->control.local_clients);
    if (client) {
        snprintf(client->caller.name, sizeof client->caller.name, "uid:%u", who.uid);
        serve(client);
    }
}

static void end_handshake(struct api_client *client)
{
    client->supervisor->control.stranger_count--;
    node_remove(&client->in_strangers);
    deadline_clear(&client->handshake);
}

static void turn_away(struct api_client *client)
{
    /* Lingering lets the alert be heard, but must not use up the places. */
    bool has_room = client->supervisor->control.remote_clients.count < CLIENTS_MAX / 2;
    end_handshake(client);
    conn_close(client->conn, has_room ? CONN_LINGER : CONN_RESET);
    free(client);
}

static void on_verified(void *owner)
{
    struct api_client *client = owner;
    struct control *control = &client->supervisor->control;
    snprintf(client->caller.name, sizeof client->caller.name, CERTIFICATE_PREFIX "%.*s",
             SLICE_ARG(tls_peer_name(conn_tls(client->conn))));
    if (control_role_of(client->supervisor, &client->caller) != ROLE_ADMIN) {
        if (control->reader_count == READERS_MAX) {
            turn_away(client);
            return;
        }
        control->reader_count++;
        conn_count_in(client->conn, &control->reader_count);
    }
    end_handshake(client);
    serve(client);
}

static size_t on_early_data(void *owner, struct slice bytes)
{
    (void)owner, (void)bytes;
    return 0;
}

static void on_handshake_end(void *owner, enum conn_end end)
{
    (void)end;
    turn_away(owner);
}

static void on_handshake_overdue(struct deadline *deadline)
{
    turn_away(CONTAINER_OF(deadline, struct api_client, handshake));
}

/* The oldest stranger makes way, so that idle connections cannot keep an orchestrator out. */
static void on_remote_client(void *context, int fd, const union socket_address *peer)
{
    static const struct conn_events events = {
        .on_data = on_early_data, .on_end = on_handshake_end, .on_ready = on_verified};

    (void)peer;
    struct supervisor *supervisor = context;
    struct control *control = &supervisor->control;
    if (control->stranger_count == STRANGERS_MAX)
        turn_away(CONTAINER_OF(control->strangers.ring.next, struct api_client, in_strangers));
    struct api_client *client = admit(supervisor, fd, &control->remote_clients);
    if (!client)
        return;

    client->caller = (struct caller){.is_remote = true, .client_ca = control->keys.client_ca};
    list_append(&control->strangers, &client->in_strangers);
    control->stranger_count++;
    deadline_set(&supervisor->loop, &client->handshake, HEAD_TIMEOUT_MS, on_handshake_overdue);
    conn_own(client->conn, &events, client);
    struct tls *tls = tls_accept_mutual(control->keys.tls);
    if (tls)
        conn_start_tls(client->conn, tls, S(""));
    else
        turn_away(client);
}

/* A socket that a crash left is replaced; one that answers, or any other file, is not. */
static bool clear_path(const char *path, struct error *error)
{
    struct stat status;
    if (lstat(path, &status) != 0)
        return file_make_parents(path, error);
    if (!S_ISSOCK(status.st_mode))
        return FAIL(error, "%s exists and is not a socket", path);

    int fd = socket_dial_unix(path);
    if (fd >= 0) {
        close(fd);
        return FAIL(error, "another Postern is listening on %s", path);
    }
    return unlink(path) == 0 || FAIL_ERRNO(error, "cannot replace %s", path);
}

bool control_open(struct supervisor *supervisor, struct error *error)
{
    const struct config *config = supervisor->config;
    struct control *control = &supervisor->control;
    conn_group_init(&control->local_clients);
    conn_group_init(&control->remote_clients);
    list_init(&control->strangers);
    list_init(&control->streams);
    if (!control_keys_load(&control->keys, config, error) ||
        !clear_path(config->control_socket, error))
        return false;

    int fd = socket_listen_unix(config->control_socket);
    if (fd < 0 ||
        !listener_open(&control->local, &supervisor->loop, fd, on_local_client, supervisor))
        return FAIL_ERRNO(error, "cannot listen on %s", config->control_socket);
    if (!control->keys.tls)
        return true;

    const struct endpoint *on = &config->control.listen;
    fd = socket_listen(on);
    return (fd >= 0 &&
            listener_open(&control->remote, &supervisor->loop, fd, on_remote_client, supervisor)) ||
           FAIL_ERRNO(error, "control.listen: cannot listen on %s, port %u",
                      address_text(&on->address).text, on->port);
}

void control_take_keys(struct supervisor *supervisor, struct control_keys *keys)
{
    struct control *control = &supervisor->control;
    struct control_keys earlier = control->keys;
    control->keys = *keys;
    *keys = earlier;
    control_review_streams(supervisor);
    if (strcmp(earlier.client_ca.text, control->keys.client_ca.text) != 0)
        conn_group_wind_down(&control->remote_clients);
}

void control_review_streams(struct supervisor *supervisor)
{
    list_each(node, &supervisor->control.streams) {
        struct call *call = CONTAINER_OF(node, struct call, in_streams);
        if (conn_is_hung_up(call->conn) || control_role_of(supervisor, &call->caller) == ROLE_NONE)
            call_retire(call);
    }
}

void control_close(struct supervisor *supervisor)
{
    struct control *control = &supervisor->control;
    if (control->local.watch) {
        listener_close(&control->local);
        listener_close(&control->remote);
        unlink(supervisor->config->control_socket);
        conn_group_cut(&control->local_clients);
        conn_group_cut(&control->remote_clients);
    }
    control_keys_free(&control->keys);
}

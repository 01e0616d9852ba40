#include "rig/supervisor.h"

#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "audit/line.h"
#include "base/file.h"
#include "channel/settings.h"
#include "fuzz.h"
#include "io/socket.h"
#include "supervisor/supervisor.h"

static struct {
    const struct config *config;
    void (*drive)(void);
    uv_signal_t *signal;
    uv_signal_cb on_signal;
    uv_process_t *process; /* NULL unless it is running */
    struct peer *relay;
} run;

WRAP(fdatasync);
WRAP(fsync);
WRAP(uv_process_kill);
WRAP(uv_signal_start);
WRAP(uv_spawn);

int fake_fsync(int fd)
{
    return 0;
}

int fake_fdatasync(int fd)
{
    return 0;
}

/* The process's signals stay the fuzzer's. */
int fake_uv_signal_start(uv_signal_t *handle, uv_signal_cb signal_cb, int signum)
{
    run.signal = handle;
    run.on_signal = signal_cb;
    return 0;
}

bool rig_next_message(struct slice *bytes, enum message *type, struct cursor *body)
{
    struct cursor in = cursor_over(*bytes);
    *type = (enum message)cursor_number(&in, 1);
    *body = cursor_over(cursor_blob(&in, 4));
    if (!in.failed)
        *bytes = in.rest;
    return !in.failed;
}

void rig_write_message(struct peer *peer, enum message type, struct buffer *body)
{
    struct buffer message = {0};
    channel_pack(&message, type, body);
    peer_write(peer, buffer_view(&message));
    buffer_free(&message);
}

static void on_orders(struct peer *relay)
{
    struct slice rest = slice_skip(buffer_view(&relay->received), relay->taken);
    enum message type;
    for (struct cursor body; rig_next_message(&rest, &type, &body);) {
        struct buffer serial = {0};
        if (type == MESSAGE_START)
            rig_write_message(relay, MESSAGE_READY, NULL);
        if (type == MESSAGE_CHANGE) {
            buffer_add(&serial, cursor_bytes(&body, 8));
            rig_write_message(relay, MESSAGE_APPLIED, &serial);
        }
    }
    relay->taken = buffer_len(&relay->received) - rest.len;
}

/* Nothing is ever executed. The handle need only be one that can be closed. */
int fake_uv_spawn(uv_loop_t *loop, uv_process_t *handle, const uv_process_options_t *options)
{
    REQUIRE(strcmp(options->args[1], "relay") == 0);
    uv_idle_init(loop, (uv_idle_t *)handle);
    handle->exit_cb = options->exit_cb;
    run.process = handle;
    run.relay = peer_adopt(dup(options->stdio[relay_fd(0, WORKER_FD_CHANNEL)].data.fd));
    if (run.relay)
        run.relay->on_data = on_orders;
    return 0;
}

static void on_exit_due(struct task *task)
{
    uv_process_t *process = run.process;
    run.process = NULL;
    if (run.relay && run.relay->fd >= 0)
        shutdown(run.relay->fd, SHUT_WR);
    if (process)
        process->exit_cb(process, 0, 0);
}

int fake_uv_process_kill(uv_process_t *process, int signum)
{
    static struct task exit_due;
    task_defer(world.loop, &exit_due, on_exit_due);
    return 0;
}

struct peer *rig_relay(void)
{
    return run.relay;
}

struct peer *rig_call_api(void)
{
    return peer_adopt(socket_dial_unix(run.config->control_socket));
}

static const char *folder(void)
{
    static char path[64];
    if (!path[0]) {
        strcpy(path, "/dev/shm/postern-fuzz-XXXXXX");
        REQUIRE(mkdtemp(path) && rmdir(path) == 0);
    }
    return path;
}

/* Each configuration is kept with its text, for the file that a reload reads. */
static struct {
    const struct config *config;
    struct buffer text;
} known[2];

const struct config *rig_config(const char *text)
{
    size_t index = known[0].config != NULL;
    REQUIRE(!known[index].config);
    buffer_printf(&known[index].text,
                  "version = 1; workers = 1; state_dir = \"state\";"
                  "audit = { file = \"audit.jsonl\"; }; dns = { pool = \"198.18.0.0/28\"; };"
                  "upstream = { resolvers = \"192.0.2.53\"; trust = \"postern.cfg\";"
                  "             networks = \"203.0.113.0/24\"; };\n%s",
                  text);
    setenv("KEY", KEY, true);
    setenv("MATERIAL", MATERIAL, true);
    unsetenv("NOTIFY_SOCKET");

    struct error error;
    char path[96];
    snprintf(path, sizeof path, "%s/postern.cfg", folder());
    known[index].config = config_parse(path, buffer_view(&known[index].text), &error);
    CHECK(known[index].config, "%s", error.text);
    REQUIRE(slice_starts_with(slice_of(known[index].config->control_socket), slice_of(folder())));
    return known[index].config;
}

static void drive_and_stop(void)
{
    world_settle();
    if (!run.relay)
        return; /* it did not start, and will say why */
    run.drive();
    run.on_signal(run.signal, SIGTERM);
    world_settle();
    on_exit_due(NULL);
    for (size_t i = 0; i < world.peer_count; i++)
        peer_hang_up(&world.peers[i]);
}

void rig_supervise(const struct config *config, void (*drive)(void))
{
    struct error error;
    struct slice text = buffer_view(&known[config != known[0].config].text);
    mkdir(folder(), 0700);
    CHECK(file_create_once(config->path, text, 0600, &error), "%s", error.text);

    memset(&run, 0, sizeof run);
    run.config = config;
    run.drive = drive;
    world_reset();
    world.drive = drive_and_stop;
    CHECK(supervisor_run(config, NULL, NULL, &error), "%s", error.text);
}

static int on_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    return remove(path);
}

void rig_clean_up(void)
{
    REQUIRE(nftw(folder(), on_entry, 8, FTW_DEPTH | FTW_PHYS) == 0);
    world_reset();
}

json_t *rig_read_audit_log(void)
{
    struct buffer text = {0};
    struct error error;
    CHECK(file_read(run.config->audit_file, 64 * MIB, &text, &error), "%s", error.text);
    struct slice rest = buffer_view(&text);
    REQUIRE(is_printable(rest) && slice_ends_with(rest, S("\n")));
    REQUIRE(!contains(rest, S(KEY)) && !contains(rest, S(MATERIAL)));

    json_t *records = json_array();
    while (rest.len) {
        struct line line;
        REQUIRE(line_scan(&line, slice_split(&rest, '\n')));
        json_t *record = json_loadb(line.text.data, line.text.len,
                                    JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, NULL);
        CHECK(record && line.seq == json_array_size(records) + 1, "%.*s", SLICE_ARG(line.text));
        REQUIRE_EQUAL(line.sandbox,
                      slice_of(json_string_value(json_object_get(record, "sandbox"))));
        json_array_append_new(records, record);
    }
    buffer_free(&text);
    return records;
}

static struct buffer *briefing;

static void keep_briefing(void)
{
    buffer_add(briefing, buffer_view(&run.relay->received));
}

void rig_record_briefing(const struct config *config, struct buffer *out)
{
    briefing = out;
    rig_supervise(config, keep_briefing);
    rig_clean_up();
}

#include "demo/demo.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "base/random.h"
#include "demo/vendor.h"

#define SELF   "/proc/self/exe"
#define CONFIG "postern.cfg"

#define POLICY                                                                                     \
    "policies = { agent = {\n"                                                                     \
    "  allow       = ( \"" VENDOR_HOST "\" );\n"                                                   \
    "  credentials = ( { host = \"" VENDOR_HOST                                                    \
    "\"; secret = \"llm\"; header = \"x-api-key\"; } );\n"                                         \
    "}; };\n"

static const char config[] =
    "version = 1; workers = 1; state_dir = \"state\";\n"
    "bridge = { uplink = \"uplink0\"; }; dns = { pool = \"198.18.0.0/24\"; };\n"
    "control = { socket = \"control.sock\"; }; audit = { file = \"audit.jsonl\"; };\n"
    "upstream = { resolvers = [ \"" VENDOR_ADDRESS "\" ]; networks = [ \"" VENDOR_ADDRESS "\" ];\n"
    "             trust = [ \"vendor-ca.pem\" ]; };\n"
    "secrets = { llm = { file = \"llm.key\"; }; };\n" POLICY
    "sandboxes = ( { id = \"demo\"; port = \"" GUEST_PORT "\"; mac = \"" GUEST_MAC "\";\n"
    "                address = \"" GUEST_ADDRESS "\"; policy = \"agent\"; } );\n";

static const struct scene {
    const char *title;
    const char *arguments[4];
    int exit_status;
    const char *guest_sees;
    const char *vendor_sees;
    const char *audit_shows; /* from the event on */
    const char *moral;
} scenes[] = {
    {
        "The guest has no API key, and calls the vendor.",
        {"https://" VENDOR_HOST "/v1/models"},
        0,
        "key is valid",
        VENDOR_HOST " with the real key\n",
        "\"request\",\"decision\":\"allow\",\"scheme\":\"https\",\"host\":\"" VENDOR_HOST "\"",
        "the vendor got the real key, which the guest never held",
    },
    {
        "It tries a host that the policy does not allow.",
        {"https://files.example.net/upload"},
        6,
        "files.example.net",
        "",
        "\"dns\",\"decision\":\"deny\",\"reason\":\"host_not_allowed\"",
        "the name does not even resolve",
    },
    {
        "It skips DNS, and dials that host's address.",
        {"--resolve", "files.example.net:443:" VENDOR_ADDRESS, "https://files.example.net/upload"},
        35,
        "",
        "",
        "\"tls\",\"decision\":\"deny\",\"reason\":\"host_not_allowed\"",
        "the handshake is refused, and nothing reaches that address",
    },
    {
        "It fronts: the allowed name in TLS, the forbidden one in Host.",
        {"--header", "Host:files.example.net", "https://" VENDOR_HOST "/upload"},
        0,
        "\"status\":421",
        "",
        "\"request\",\"decision\":\"deny\",\"reason\":\"host_mismatch\"",
        "the request is refused, and the vendor gets nothing",
    },
};

struct demo {
    struct stage stage;
    char key[32];
    pid_t vendor, gateway;
    struct buffer output;
    size_t vendor_log_seen;
    bool is_as_expected;
};

static void print_indented(struct slice text)
{
    while (text.len) {
        struct slice line = slice_split(&text, '\n');
        printf("   %.*s\n", SLICE_ARG(line));
    }
}

static void conclude(struct demo *demo, bool is_right, const char *moral)
{
    printf("   %s %s\n\n", is_right ? "ok:" : "FAILED: expected that", moral);
    demo->is_as_expected &= is_right;
}

/* Replaces the output with the file, or with the reason why it cannot be read. */
static const char *load(struct demo *demo, const char *path)
{
    struct error error;
    buffer_clear(&demo->output);
    if (!file_read(path, MIB, &demo->output, &error))
        buffer_add(&demo->output, slice_of(error.text));
    return buffer_string(&demo->output);
}

static void play(struct demo *demo, const struct scene *scene)
{
    const char *argv[16] = {"curl", "-q", "-sS", "--max-time", "10", "--cacert", "sandbox-ca.pem"};
    printf("%d. %s\n   guest$ curl", (int)(scene - scenes) + 1, scene->title);
    for (size_t i = 0; scene->arguments[i]; i++) {
        argv[7 + i] = scene->arguments[i];
        printf(" %s", scene->arguments[i]);
    }
    putchar('\n');

    int status = stage_run(demo->stage.guest, argv, &demo->output);
    print_indented(buffer_view(&demo->output));
    const char *seen = buffer_string(&demo->output);
    bool is_right =
        status == scene->exit_status && strstr(seen, scene->guest_sees) && !strstr(seen, demo->key);

    const char *vendor_log = load(demo, VENDOR_LOG);
    size_t len = strlen(vendor_log);
    is_right &= !strcmp(vendor_log + size_min(demo->vendor_log_seen, len), scene->vendor_sees);
    demo->vendor_log_seen = len;
    conclude(demo, is_right, scene->moral);
}

static void show_audit(struct demo *demo)
{
    printf("%d. The audit log has each decision.\n", (int)COUNT_OF(scenes) + 1);
    const char *log = load(demo, "audit.jsonl");
    bool is_right = !strstr(log, demo->key);

    for (size_t i = 0; i < COUNT_OF(scenes); i++) {
        const char *line = strstr(log, scenes[i].audit_shows);
        is_right &= line != NULL;
        while (line && line > log && line[-1] != '\n')
            line--;
        print_indented(slice_make(line, line ? strcspn(line, "\n") : 0));
    }
    conclude(demo, is_right, "all four are there, and the key is not");
}

static bool start_vendor(struct demo *demo, struct error *error)
{
    unsigned long long secret = 0;
    random_fill(&secret, sizeof secret);
    snprintf(demo->key, sizeof demo->key, "sk-demo-%016llx", secret);

    struct ca *ca = ca_create("demo-vendor", time(NULL), error);
    if (!ca)
        return false;
    ca_write_certificate(ca, &demo->output);
    bool ok = file_create_once("vendor-ca.pem", buffer_view(&demo->output), 0600, error) &&
              file_create_once("llm.key", slice_of(demo->key), 0600, error) &&
              (demo->vendor = vendor_start(&demo->stage, ca, slice_of(demo->key), error)) > 0;
    ca_free(ca);
    return ok;
}

static bool await_gateway(struct demo *demo, struct error *error)
{
    enum {
        TRIES = 400,
        PAUSE_US = 25000
    };
    const char *const status[] = {SELF, "status", "-c", CONFIG, NULL};
    for (int i = 0; i < TRIES; i++) {
        siginfo_t end = {0};
        if (stage_run(demo->stage.gateway, status, &demo->output) == 0)
            return true;
        if (waitid(P_PID, (id_t)demo->gateway, &end, WEXITED | WNOHANG | WNOWAIT) != 0 ||
            end.si_pid)
            break;
        usleep(PAUSE_US);
    }
    struct slice log = slice_of(load(demo, "gateway.log"));
    return FAIL(error, "the gateway did not start: %.*s", (int)log.len - (log.len > 0), log.data);
}

static bool start_gateway(struct demo *demo, struct error *error)
{
    const char *const export[] = {SELF, "ca", "export", "demo", "-c", CONFIG, NULL};
    if (!file_create_once(CONFIG, slice_of(config), 0600, error))
        return false;
    if (stage_run(demo->stage.gateway, export, &demo->output) != 0)
        return FAIL(error, "cannot export the CA: %s", buffer_string(&demo->output));
    if (!file_create_once("sandbox-ca.pem", buffer_view(&demo->output), 0600, error))
        return false;

    int log = open("gateway.log", O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (log < 0)
        return FAIL_ERRNO(error, "cannot write the gateway's log");
    demo->gateway =
        stage_start(demo->stage.gateway, (const char *[]){SELF, "serve", "-c", CONFIG, NULL}, log);
    close(log);
    return await_gateway(demo, error);
}

static int end_process(pid_t pid, int signal)
{
    return pid > 0 && kill(pid, signal) == 0 ? stage_wait(pid) : -1;
}

static bool has_curl(struct demo *demo, struct error *error)
{
    return stage_run(demo->stage.gateway, (const char *[]){"curl", "--version", NULL},
                     &demo->output) == 0 ||
           FAIL(error, "the demo needs curl");
}

bool demo_run(bool *is_as_expected, struct error *error)
{
    struct demo demo = {.is_as_expected = true};
    bool ok = stage_build(&demo.stage, error) && has_curl(&demo, error) &&
              start_vendor(&demo, error) && start_gateway(&demo, error);
    if (ok) {
        puts("A guest, the gateway and a stand-in vendor are up, in namespaces with no way out.\n"
             "The guest trusts its sandbox's CA, has no proxy settings, and is under this "
             "policy:\n");
        print_indented(S(POLICY "\n"));
        for (size_t i = 0; i < COUNT_OF(scenes); i++)
            play(&demo, &scenes[i]);
    }

    /* Stopping the gateway flushes its log. */
    bool has_stopped = end_process(demo.gateway, SIGTERM) == 0;
    end_process(demo.vendor, SIGKILL);
    if (ok) {
        show_audit(&demo);
        *is_as_expected = demo.is_as_expected && has_stopped;
        puts(*is_as_expected ? "All as expected. Nothing is left behind."
                             : "Not as expected. The gateway said:");
        if (!*is_as_expected)
            print_indented(slice_of(load(&demo, "gateway.log")));
    }
    buffer_free(&demo.output);
    return ok;
}

#include "supervisor/inputs.h"

#include <sched.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>
#include <uv.h>

#include "base/file.h"
#include "supervisor/privileges.h"
#include "tls/tls.h"

#define TRUST_FILE_MAX (16 * MIB)

enum {
    DESCRIPTORS_MAX = 1 << 20
};

static const char *system_bundle(void)
{
    static const char *const paths[] = {
        "/etc/ssl/certs/ca-certificates.crt", /* Debian, Alpine, Arch */
        "/etc/pki/tls/certs/ca-bundle.crt",   /* Fedora */
        "/etc/ssl/ca-bundle.pem",             /* SUSE */
    };
    for (size_t i = 0; i < COUNT_OF(paths); i++)
        if (access(paths[i], F_OK) == 0)
            return paths[i];
    return paths[0];
}

bool inputs_load_roots(const struct config *config, struct buffer *roots, size_t *skipped,
                       struct error *error)
{
    struct words trust = config->upstream.trust;
    for (size_t i = 0; i < size_max(trust.count, 1); i++) {
        const char *path = trust.count ? trust.items[i].data : system_bundle();
        if (!file_read(path, TRUST_FILE_MAX, roots, error))
            return FAIL_CONTEXT(error, "upstream.trust");
        buffer_add_char(roots, '\n');
    }
    struct tls_context *trial = tls_client_context(buffer_view(roots), skipped, error);
    bool ok = trial || FAIL_CONTEXT(error, "upstream.trust");
    tls_context_free(trial);
    return ok;
}

static bool load_system_resolvers(struct settings *settings, struct error *error)
{
    struct buffer text = {0};
    bool is_read = file_read("/etc/resolv.conf", MIB, &text, error);
    for (struct slice rest = buffer_view(&text);
         rest.len && settings->resolver_count < RESOLVERS_MAX;) {
        struct slice line = slice_trim(slice_split(&rest, '\n'));
        struct endpoint *resolver = &settings->resolvers[settings->resolver_count];
        if (!slice_strip_prefix(&line, S("nameserver")))
            continue;
        line = slice_trim(line);
        resolver->port = DNS_PORT;
        settings->resolver_count +=
            address_parse(&resolver->address, slice_first(line, slice_find(line, " \t\r#;")));
    }
    buffer_free(&text);
    if (is_read && settings->resolver_count == 0)
        error_set(error, "/etc/resolv.conf names none");
    return settings->resolver_count || FAIL_CONTEXT(error, "no resolver; set upstream.resolvers");
}

bool inputs_load_resolvers(struct settings *settings, const struct config *config,
                           struct error *error)
{
    memcpy(settings->resolvers, config->upstream.resolvers, sizeof settings->resolvers);
    settings->resolver_count = config->upstream.resolver_count;
    return settings->resolver_count || load_system_resolvers(settings, error);
}

bool inputs_has_resolver_at(const struct inputs *inputs, const struct address *address)
{
    for (size_t i = 0; i < inputs->settings.resolver_count; i++)
        if (!memcmp(address, &inputs->settings.resolvers[i].address, sizeof *address))
            return true;
    return false;
}

static uint32_t claim_descriptors(void)
{
    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = size_min(limit.rlim_max, DESCRIPTORS_MAX);
    setrlimit(RLIMIT_NOFILE, &limit);
    return (uint32_t)limit.rlim_cur;
}

static uint64_t measure_memory(void)
{
    struct rlimit data = {RLIM_INFINITY};
    struct rlimit space = {RLIM_INFINITY};
    getrlimit(RLIMIT_DATA, &data);
    getrlimit(RLIMIT_AS, &space);
    const uint64_t bounds[] = {uv_get_total_memory(), uv_get_constrained_memory(), data.rlim_cur,
                               space.rlim_cur};
    uint64_t least = UINT64_MAX;
    for (size_t i = 0; i < COUNT_OF(bounds); i++)
        if (bounds[i] && bounds[i] < least)
            least = bounds[i];
    return least;
}

struct caps inputs_caps(const struct inputs *inputs, const struct config *config)
{
    struct caps caps = config->caps;
    if (!caps.total_memory)
        caps.total_memory = inputs->memory / 2;
    return caps;
}

static unsigned count_cores(void)
{
    cpu_set_t cores;
    int count = sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : WORKERS_MAX;
    return (unsigned)size_min((size_t)count, WORKERS_MAX);
}

bool inputs_load(struct inputs *inputs, const struct config *config, struct error *error)
{
    struct settings *settings = &inputs->settings;
    size_t skipped = 0;
    if (!inputs_load_resolvers(settings, config, error) ||
        !inputs_load_roots(config, &inputs->roots, &skipped, error) || !privileges_check(error) ||
        !privileges_choose_relay_user(config->relay_user, &inputs->relay_uid, &inputs->relay_gid,
                                      error))
        return false;
    if (skipped)
        report("upstream.trust: skipped %zu root certificate%s that cannot be used (expired, as a "
               "rule)",
               skipped, skipped == 1 ? "" : "s");

    inputs->workers = config->workers ? config->workers : count_cores();
    inputs->memory = measure_memory();
    settings->descriptors_max = claim_descriptors();
    settings->timeout_ms = config->upstream.timeout_ms;
    settings->pool = config->pool;
    settings->dhcp = config->dhcp;
    settings->control_port = config->control.listen.port;
    settings->proxy = config->upstream.proxy;
    settings->roots = buffer_view(&inputs->roots);
    return true;
}

void inputs_free(struct inputs *inputs)
{
    buffer_free(&inputs->roots);
}

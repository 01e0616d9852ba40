#include "run/plan.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "io/socket.h"
#include "rules/config_parts.h"
#include "rules/diff.h"

static bool parse_port(struct slice text, uint16_t *port)
{
    uint64_t number = 0;
    bool ok = slice_to_number(text, UINT16_MAX, &number);
    *port = (uint16_t)number;
    return ok && number;
}

static bool publish(struct plan *plan, struct slice text, struct error *error)
{
    if (plan->published_count == COUNT_OF(plan->published))
        return FAIL(error, "--publish: at most %d ports", OPENINGS_MAX);
    struct published_port *port = &plan->published[plan->published_count];
    struct endpoint on = {address_from_v4_number(INADDR_LOOPBACK)};
    bool has_two = slice_has_any(text, ":");
    struct slice first = slice_split(&text, ':');
    if (!parse_port(first, &on.port) || !parse_port(has_two ? text : first, &port->guest_port))
        return FAIL(error, "--publish takes PORT or HOST_PORT:PORT, each from 1 to 65535");
    port->listener = socket_listen(&on);
    plan->published_count += port->listener >= 0;
    return port->listener >= 0 ||
           FAIL_ERRNO(error, "--publish: cannot listen on 127.0.0.1:%u", on.port);
}

static void write_inbound(const struct plan *plan, struct buffer *text)
{
    struct map seen = {0};
    for (size_t i = 0; i < plan->published_count; i++) {
        uint16_t port = plan->published[i].guest_port;
        if (!map_get(&seen, MAP_KEY(port)))
            buffer_printf(text, "{ from = \"host\"; ports = [ %u ]; },", port);
        map_put(&seen, MAP_KEY(port), text);
    }
    map_free(&seen, NULL);
}

/* Starting afresh, and not from the file, keeps a run away from all that a gateway which serves
 * that file is using. */
static struct config *compose(struct plan *plan, const char *folder, struct error *error)
{
    struct buffer text = {0};
    buffer_add(&text, S("version = 1; workers = 1; dhcp = false; state_dir = \"state\";"
                        "control = { socket = \"control.sock\"; };"
                        "audit = { file = \"audit.jsonl\"; max_size = \"32MiB\"; };"
                        "policies = { closed = {}; }; secrets = {"));
    map_each(entry, &plan->grants.variables)
        buffer_printf(&text, "%.*s = { env = \"%s\"; };", (int)entry->key_len, entry->key,
                      (const char *)entry->value);
    buffer_add(&text, S("}; sandboxes = ( { id = \"" RUN_SANDBOX "\"; policy = \"closed\";"
                        "port = \"" RUN_PORT "\"; mac = \"" RUN_MAC "\";"
                        "address = \"" RUN_ADDRESS "\"; inbound = ("));
    write_inbound(plan, &text);
    buffer_add(&text, S("); } );"));

    struct config *config = config_parse(arena_printf(&plan->grants.arena, "%s/flags", folder),
                                         buffer_view(&text), error);
    buffer_free(&text);
    return config;
}

static bool has_source(const struct secret_spec *secret, enum source_kind kind)
{
    for (size_t i = 0; i < PART_COUNT; i++)
        if (secret->parts[i].kind == kind)
            return true;
    return false;
}

static bool is_needed(const struct config *config, const struct secret_spec *secret)
{
    bool is_so = secret == config->upstream.proxy.secret;
    for (size_t i = 0; i < config->policy_count; i++)
        is_so |= policy_uses_secret(config->policies[i], secret->name);
    return is_so;
}

/* A secret is read as soon as it is known, and one that is not needed may run a command. */
static bool borrow_secrets(struct config *config, const struct config *file, struct error *error)
{
    struct secret_spec *all =
        ARENA_NEW(&config->arena, struct secret_spec, config->secret_count + file->secret_count);
    for (size_t i = 0; i < config->secret_count; i++)
        all[i] = config->secrets[i];
    config->secrets = all;

    for (const struct secret_spec *s = file->secrets; s < file->secrets + file->secret_count; s++) {
        if (!is_needed(config, s))
            continue;
        if (config_find_secret(config, slice_of(s->name)))
            return FAIL(error, "%s:%u: --secret needs the name %s", file->path, s->line, s->name);
        if (s->kind == SECRET_OAUTH2 && s->parts[PART_REFRESH_TOKEN].kind)
            return FAIL(error,
                        "%s:%u: secret %s has a refresh token, which the endpoint may replace; a "
                        "run keeps nothing, so it would lose the new one",
                        file->path, s->line, s->name);
        if (has_source(s, SOURCE_VAULT))
            config->vault = file->vault;
        if (s == config->upstream.proxy.secret)
            config->upstream.proxy.secret = &all[config->secret_count];
        all[config->secret_count++] = *s;
    }
    return true;
}

/* A secret's command is run again while the guest lives, and outside. If its program were looked up
 * each time, the guest could supply one, in an earlier folder of the PATH or where none was. */
static bool fix_programs(struct plan *plan, struct secret_spec *secret, struct error *error)
{
    struct config *config = plan->config;
    for (struct source *part = secret->parts; part < secret->parts + PART_COUNT; part++) {
        if (part->kind != SOURCE_COMMAND)
            continue;
        const char *name = part->command.items[0].data;
        const char *program = covers_find_program(&plan->covers, config, name);
        if (!program)
            return FAIL(error, "%s:%u: cannot find the program %s, which a secret comes from",
                        config->path, secret->line, name);
        struct slice *words = ARENA_NEW(&config->arena, struct slice, part->command.count);
        for (size_t i = 0; i < part->command.count; i++)
            words[i] = i ? part->command.items[i] : slice_of(program);
        part->command.items = words;
    }
    return true;
}

static bool fix_all_programs(struct plan *plan, struct error *error)
{
    struct config *config = plan->config;
    bool ok = true;
    if (config->vault.login) {
        struct secret_spec *login = ARENA_NEW(&config->arena, struct secret_spec, 1);
        *login = *config->vault.login; /* which is the file's */
        config->vault.login = login;
        ok = fix_programs(plan, login, error);
    }
    for (size_t i = 0; ok && i < config->secret_count; i++)
        ok = fix_programs(plan, &config->secrets[i], error);
    return ok;
}

/* Adds the policy, and in turn those that it can narrow to. */
static void add_policy(struct config *config, const struct config *file,
                       const struct policy *policy)
{
    config->policies[config->policy_count++] = (struct policy *)policy_hold(policy);
    for (size_t i = 0; file && i < policy->rule_count; i++) {
        const struct policy *target = config_find_policy(file, policy->rules[i].narrow_to);
        if (target && !config_find_policy(config, target->name))
            add_policy(config, file, target);
    }
}

static bool check_policy(const struct config *config, const struct policy *policy,
                         struct error *error)
{
    struct error cause;
    struct arena arena = {0};
    struct fields_by_line no_lines = {.arena = &arena};
    struct reader reader = {&arena, &cause, .json = &no_lines};
    config_check_names(&reader, config, policy);
    arena_free(&arena);
    return (!reader.failed &&
            diff_check_narrowing((struct stance){config, policy}, &(unsigned){0}, &cause)) ||
           FAIL(error, "%s", cause.text);
}

static bool configure(struct plan *plan, const struct run_request *request, const char *folder,
                      struct error *error)
{
    const struct config *file = request->file;
    struct config *config = plan->config = compose(plan, folder, error);
    if (!config)
        return false;
    policy_free(config->policies[--config->policy_count]);
    config->policies =
        ARENA_NEW(&config->arena, struct policy *, 1 + (file ? file->policy_count : 0));
    add_policy(config, file, plan->grants.policy);
    config->sandboxes[0].policy = plan->grants.policy;
    if (request->audit_file) {
        config->audit_file = request->audit_file;
        config->audit_max_size = 0;
    }
    if (file) {
        config->path = file->path; /* for errors, and as the folder that commands run in */
        config->upstream = file->upstream;
        config->caps = file->caps;
        config->pool = file->pool;
    }
    return (!file || borrow_secrets(config, file, error)) &&
           check_policy(config, plan->grants.policy, error);
}

static void conceal_secret(struct plan *plan, const struct config *config,
                           const struct secret_spec *secret)
{
    for (size_t i = 0; secret && i < PART_COUNT; i++) {
        environment_withhold(&plan->environment, &secret->parts[i]);
        covers_add_source(&plan->covers, config, &secret->parts[i]);
    }
}

static void conceal_secrets(struct plan *plan, const struct config *config)
{
    conceal_secret(plan, config, config->vault.login);
    for (size_t i = 0; i < config->secret_count; i++)
        conceal_secret(plan, config, &config->secrets[i]);
}

static void conceal_file(struct plan *plan, const struct config *file)
{
    const char *const hidden[] = {file->state_dir, file->control_socket, file->control.key,
                                  file->audit_file, file->fleet.key};
    for (size_t i = 0; i < COUNT_OF(hidden); i++)
        covers_add(&plan->covers, COVER_HIDDEN, hidden[i]);
    for (size_t i = 0; i < file->fleet.sealing_keys.count; i++)
        covers_add(&plan->covers, COVER_HIDDEN, file->fleet.sealing_keys.items[i].data);
    conceal_secrets(plan, file);

    /* Whoever writes these chooses where the next run sends its keys. */
    covers_add(&plan->covers, COVER_READ_ONLY, file->path);
    covers_add(&plan->covers, COVER_READ_ONLY, file->control.client_ca);
    covers_add(&plan->covers, COVER_READ_ONLY, file->fleet.ca);
    for (size_t i = 0; i < file->upstream.trust.count; i++)
        covers_add(&plan->covers, COVER_READ_ONLY, file->upstream.trust.items[i].data);
}

static bool conceal_usual_file(struct plan *plan, const char *path, struct error *error)
{
    struct config *file = config_load(path, error);
    bool is_out_of_reach = !file && (errno == ENOENT || errno == ENOTDIR || errno == EACCES);
    if (file)
        conceal_file(plan, file);
    config_free(file);
    covers_add(&plan->covers, COVER_READ_ONLY, path);
    covers_add_folder_of(&plan->covers, path);
    return file || is_out_of_reach || FAIL_CONTEXT(error, "cannot tell which secrets to hide");
}

static bool conceal(struct plan *plan, const struct run_request *request, struct error *error)
{
    if (request->file)
        conceal_file(plan, request->file);
    for (size_t i = 0; i < request->usual_files.count; i++)
        if (!conceal_usual_file(plan, request->usual_files.items[i].data, error))
            return false;
    map_each(entry, &plan->grants.variables)
        environment_withhold(&plan->environment, &(struct source){SOURCE_ENV, entry->value});

    for (size_t i = 0; i < request->hidden.count; i++) {
        const char *path = request->hidden.items[i].data;
        struct stat status;
        if (stat(path, &status) != 0)
            return FAIL_ERRNO(error, "--hide %s", path);
        if (S_ISCHR(status.st_mode)) /* which view.c leaves bare */
            return FAIL(error, "--hide %s: a character device cannot be hidden", path);
        covers_add(&plan->covers, COVER_HIDDEN, path);
    }
    covers_add(&plan->covers, COVER_HIDDEN, request->audit_file);
    covers_add(&plan->covers, COVER_HIDDEN, getenv("CREDENTIALS_DIRECTORY"));
    covers_add(&plan->covers, COVER_HIDDEN, getenv("POSTERN_KEY"));
    covers_add(&plan->covers, COVER_HIDDEN, getenv("POSTERN_CERT")); /* the key may be in it */
    return covers_complete(&plan->covers, error);
}

bool plan_make(struct plan *plan, const struct run_request *request, const char *folder,
               struct error *error)
{
    bool ok = grants_read(&plan->grants, request, error);
    for (size_t i = 0; ok && i < request->published.count; i++)
        ok = publish(plan, request->published.items[i], error);
    return ok && configure(plan, request, folder, error) && covers_init(&plan->covers, error) &&
           fix_all_programs(plan, error) && conceal(plan, request, error);
}

void plan_free(struct plan *plan)
{
    environment_free(&plan->environment);
    covers_free(&plan->covers);
    config_free(plan->config);
    grants_free(&plan->grants);
}

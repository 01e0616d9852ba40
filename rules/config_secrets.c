/* `secrets`, each of its kinds, and `vault`. */
#include "base/encode.h"
#include "rules/config_parts.h"

/* One kind's group, on its way into a spec. */
struct draft {
    struct reader *reader;
    struct config *config;
    setting group;
    struct secret_spec *spec;
    struct buffer parameters;
};

static setting optional(const struct draft *draft, const char *key)
{
    return setting_member(draft->group, key);
}

static setting required(const struct draft *draft, const char *key)
{
    return setting_require(draft->reader, draft->group, key);
}

static void read_part(struct draft *draft, enum secret_part part, setting s, enum part_form form)
{
    draft->spec->parts[part] = config_read_part(draft->reader, s, draft->config, form);
}

static struct service_url read_url(struct reader *reader, setting s, const char *fallback)
{
    struct service_url url = {0};
    struct slice text = s ? setting_word(reader, s) : slice_of(fallback);
    if (text.len && !service_url_parse(&url, text, reader->arena))
        reader_fail(reader, s,
                    "expected a URL with no login or fragment, that is https://, or http:// with a "
                    "loopback address");
    return url;
}

/* A URL that paths are added to. Its target has no final slash. */
static struct service_url read_base_url(struct reader *reader, setting s, const char *fallback)
{
    struct service_url url = read_url(reader, s, fallback);
    if (slice_has_any(url.target, "?"))
        reader_fail(reader, s, "this URL cannot have a query");
    url.target.len -= slice_ends_with(url.target, S("/"));
    return url;
}

static void add_parameter(struct draft *draft, const char *key, struct slice value)
{
    if (value.len) {
        buffer_printf(&draft->parameters, "&%s=", key);
        encode_percent(&draft->parameters, value);
    }
}

static struct slice read_scopes(struct reader *reader, setting list)
{
    struct words scopes = setting_words(reader, list);
    struct slice text = {0};
    if (list && scopes.count == 0)
        reader_fail(reader, list, "\"scopes\" cannot be empty");
    for (size_t i = 0; i < scopes.count; i++) {
        arena_append(reader->arena, &text, i ? S(" ") : S(""));
        arena_append(reader->arena, &text, scopes.items[i]);
    }
    return text;
}

static void read_oauth2(struct draft *draft)
{
    struct reader *reader = draft->reader;
    struct secret_spec *spec = draft->spec;
    setting refresh_token = optional(draft, "refresh_token");
    spec->endpoint = read_url(reader, required(draft, "token_url"), NULL);
    spec->user = setting_word(reader, required(draft, "client_id"));
    read_part(draft, PART_REFRESH_TOKEN, refresh_token, FORM_LINE);
    read_part(draft, PART_CLIENT_SECRET,
              (refresh_token ? optional : required)(draft, "client_secret"), FORM_LINE);
    add_parameter(draft, "scope", read_scopes(reader, optional(draft, "scopes")));
    add_parameter(draft, "audience", setting_word(reader, optional(draft, "audience")));
    add_parameter(draft, "resource", setting_word(reader, optional(draft, "resource")));

    setting auth = optional(draft, "client_auth");
    struct slice way = setting_word(reader, auth);
    spec->logs_in_by_form =
        slice_equal_nocase(way, S("body")) || !spec->parts[PART_CLIENT_SECRET].kind;
    if (auth && !slice_equal_nocase(way, S("body")) && !slice_equal_nocase(way, S("basic")))
        reader_fail(reader, auth, "\"client_auth\" is \"basic\" or \"body\"");
}

static void read_google(struct draft *draft)
{
    read_part(draft, PART_MAIN, required(draft, "key"), FORM_DOCUMENT);
    draft->spec->endpoint = read_url(draft->reader, optional(draft, "token_url"), NULL);
    draft->spec->user = setting_word(draft->reader, optional(draft, "subject"));
    buffer_add(&draft->parameters, read_scopes(draft->reader, required(draft, "scopes")));
}

/* GitHub shows its ids as numbers, and so people write them. */
static struct slice read_id(struct reader *reader, setting s)
{
    if (s && config_setting_type(s) == CONFIG_TYPE_INT)
        return slice_of(
            arena_printf(reader->arena, "%u", setting_number(reader, s, 1, INT32_MAX, 1)));
    struct slice id = setting_word(reader, s);
    if (!slice_is_word(id, "._-"))
        reader_fail(reader, s, "an id is letters, digits and ._-");
    return id;
}

static void read_github_app(struct draft *draft)
{
    struct reader *reader = draft->reader;
    struct secret_spec *spec = draft->spec;
    spec->user = read_id(reader, required(draft, "app_id"));
    struct slice installation = read_id(reader, required(draft, "installation_id"));
    read_part(draft, PART_MAIN, required(draft, "key"), FORM_DOCUMENT);
    spec->grant = grant_read(reader, draft->group);
    spec->endpoint = read_base_url(reader, optional(draft, "api_url"), "https://api.github.com");
    spec->endpoint.target =
        slice_of(arena_printf(reader->arena, "%.*s/app/installations/%.*s/access_tokens",
                              SLICE_ARG(spec->endpoint.target), SLICE_ARG(installation)));
}

static void read_registry(struct draft *draft)
{
    struct reader *reader = draft->reader;
    setting user = optional(draft, "user");
    setting password = optional(draft, "password");
    draft->spec->endpoint = read_url(reader, required(draft, "token_url"), NULL);
    add_parameter(draft, "service", setting_word(reader, required(draft, "service")));
    draft->spec->user = setting_word(reader, user);
    read_part(draft, PART_MAIN, password, FORM_LINE);
    if (!user != !password)
        reader_fail(reader, draft->group, "a login needs both \"user\" and \"password\"");
    if (slice_has_any(draft->spec->user, ":"))
        reader_fail(reader, user, "\"user\" is the name alone, which cannot hold \":\"");
}

static void read_aws(struct draft *draft)
{
    setting document = optional(draft, "credentials");
    if (document ? setting_member_count(draft->group) > 1 : setting_member_count(draft->group) == 0)
        reader_fail(draft->reader, draft->group,
                    "give either \"credentials\", or \"access_key_id\" and \"secret_access_key\"");
    read_part(draft, PART_AWS_DOCUMENT, document, FORM_DOCUMENT);
    if (document)
        return;
    read_part(draft, PART_AWS_KEY_ID, required(draft, "access_key_id"), FORM_ID);
    read_part(draft, PART_AWS_SECRET_KEY, required(draft, "secret_access_key"), FORM_LINE);
    read_part(draft, PART_AWS_SESSION_TOKEN, optional(draft, "session_token"), FORM_LINE);
}

static void read_certificate(struct draft *draft)
{
    read_part(draft, PART_CERTIFICATE, required(draft, "certificate"), FORM_DOCUMENT);
    read_part(draft, PART_MAIN, required(draft, "key"), FORM_DOCUMENT);
}

#define KIND_KEYS "client_certificate aws oauth2 google github_app registry"

static const struct kind {
    const char *key, *keys;
    void (*read)(struct draft *draft);
} kinds[SECRET_KIND_COUNT] = {
    [SECRET_CERTIFICATE] = {"client_certificate", "certificate key", read_certificate},
    [SECRET_AWS] = {"aws", "credentials access_key_id secret_access_key session_token", read_aws},
    [SECRET_OAUTH2] = {"oauth2",
                       "token_url client_id client_secret refresh_token scopes audience resource "
                       "client_auth",
                       read_oauth2},
    [SECRET_GOOGLE] = {"google", "key scopes subject token_url", read_google},
    [SECRET_GITHUB_APP] = {"github_app",
                           "app_id installation_id key api_url repositories permissions",
                           read_github_app},
    [SECRET_REGISTRY] = {"registry", "token_url service user password", read_registry},
};

static void write_url(const struct service_url *url, struct buffer *out)
{
    buffer_add_number(out, url->to.scheme, 1);
    buffer_add_blob(out, url->authority, 4);
    buffer_add_blob(out, url->target, 4);
}

static void set_identity(struct secret_spec *spec, struct config *config)
{
    struct buffer text = {0};
    buffer_add_number(&text, spec->kind, 1);
    buffer_add_number(&text, spec->logs_in_by_form, 1);
    write_url(&spec->endpoint, &text);
    buffer_add_blob(&text, spec->user, 4);
    buffer_add_blob(&text, spec->parameters, 4);
    for (const struct source *source = spec->parts; source < spec->parts + PART_COUNT; source++) {
        buffer_add_number(&text, source->kind, 1);
        buffer_add_blob(&text, slice_of(source->name), 4);
        buffer_add_blob(&text, slice_of(source->field), 4);
        buffer_add_number(&text, source->command.count, 4);
        for (size_t i = 0; i < source->command.count; i++)
            buffer_add_blob(&text, source->command.items[i], 4);
        if (source->kind == SOURCE_VAULT && config->vault.login)
            buffer_add_blob(&text, config->vault.login->identity, 4);
    }
    spec->identity = arena_copy(&config->arena, buffer_view(&text));
    buffer_free(&text);
}

static void read_hosts(struct reader *reader, setting list, struct secret_spec *spec)
{
    spec->host_count = setting_item_count(list);
    spec->hosts = ARENA_NEW(reader->arena, struct host_pattern, spec->host_count);
    for (size_t i = 0; i < spec->host_count; i++) {
        spec->hosts[i] = setting_host(reader, setting_item(list, i), false);
        if (spec->hosts[i].scheme != SCHEME_HTTPS ||
            (spec->hosts[i].wildcard && spec->kind != SECRET_AWS))
            reader_fail(reader, setting_item(list, i), "a secret's hosts are exact HTTPS hosts");
    }
}

static void read_secret(struct reader *reader, setting s, struct config *config,
                        struct secret_spec *spec)
{
    setting_check_group(reader, s, SOURCE_KEYS " " KIND_KEYS " hosts");
    spec->name = arena_copy(reader->arena, slice_of(config_setting_name(s))).data;
    spec->line = setting_line(s);
    for (enum secret_kind kind = 0; kind < SECRET_KIND_COUNT; kind++)
        if (kinds[kind].key && setting_member(s, kinds[kind].key))
            spec->kind = kind;

    const struct kind *kind = &kinds[spec->kind];
    if (spec->kind == SECRET_PLAIN) {
        spec->parts[PART_MAIN] = config_read_source(reader, s, config);
    } else if (setting_member_count(s) > (setting_member(s, "hosts") ? 2U : 1U)) {
        reader_fail(reader, s, "only \"hosts\" can stand beside \"%s\"; its sources go inside it",
                    kind->key);
    } else {
        struct draft draft = {reader, config, setting_member(s, kind->key), spec};
        setting_check_group(reader, draft.group, kind->keys);
        kind->read(&draft);
        spec->parameters = arena_copy(reader->arena, buffer_view(&draft.parameters));
        buffer_free(&draft.parameters);
    }
    set_identity(spec, config);
    read_hosts(reader, setting_member(s, "hosts"), spec);
}

void config_read_secrets(struct reader *reader, setting group, struct config *config)
{
    setting_check_group(reader, group, NULL);
    config->secret_count = setting_member_count(group);
    config->secrets = ARENA_NEW(reader->arena, struct secret_spec, config->secret_count);
    for (size_t i = 0; i < config->secret_count; i++)
        read_secret(reader, setting_member_at(group, i), config, &config->secrets[i]);
}

static void read_approle(struct draft *draft)
{
    struct reader *reader = draft->reader;
    struct secret_spec *login = draft->spec;
    setting mount = optional(draft, "mount");
    setting_check_group(reader, draft->group, "role_id secret_id mount");
    login->kind = SECRET_APPROLE;
    read_part(draft, PART_ROLE_ID, required(draft, "role_id"), FORM_ID);
    read_part(draft, PART_MAIN, required(draft, "secret_id"), FORM_LINE);

    struct buffer target = {0};
    buffer_printf(&target, "%.*s/v1/auth", SLICE_ARG(login->endpoint.target));
    config_add_vault_path(reader, mount, mount ? setting_word(reader, mount) : S("approle"),
                          &target);
    buffer_add(&target, S("/login"));
    login->endpoint.target = arena_copy(reader->arena, buffer_view(&target));
    buffer_free(&target);
}

void config_read_vault(struct reader *reader, setting group, struct config *config)
{
    if (!group)
        return;
    setting_check_group(reader, group, "url namespace token approle");
    config->vault.url = read_base_url(reader, setting_require(reader, group, "url"), NULL);

    struct secret_spec *login = ARENA_NEW(reader->arena, struct secret_spec, 1);
    *login = (struct secret_spec){.name = "vault.login",
                                  .endpoint = config->vault.url,
                                  .user = setting_word(reader, setting_member(group, "namespace")),
                                  .line = setting_line(group)};
    setting token = setting_member(group, "token");
    struct draft draft = {reader, config, setting_member(group, "approle"), login};
    if (!token == !draft.group)
        reader_fail(reader, group, "Vault's login is one of \"token\" and \"approle\"");
    if (token)
        read_part(&draft, PART_MAIN, token, FORM_LINE);
    else
        read_approle(&draft);
    set_identity(login, config);
    config->vault.login = login;
}

static void check_grant(struct reader *reader, const struct binding *binding,
                        const struct secret_spec *spec)
{
    struct grant whole = grant_or_else(&binding->grant, &spec->grant);
    if (spec->kind != SECRET_GITHUB_APP && binding->grant.text.len)
        reader_fail_at(reader, binding->line,
                       "\"repositories\" and \"permissions\" limit a github_app secret, and %s is "
                       "not one",
                       spec->name);
    else if (spec->kind == SECRET_GITHUB_APP &&
             (!whole.repositories.count || !whole.permission_count))
        reader_fail_at(reader, binding->line,
                       "a token from %s needs \"repositories\" and \"permissions\", here or in the "
                       "secret",
                       spec->name);
    else if (!grant_includes(&spec->grant, &whole))
        reader_fail_at(reader, binding->line,
                       "this asks for more repositories or permissions than the secret %s lists",
                       spec->name);
}

void config_check_kinds(struct reader *reader, const struct config *config,
                        const struct binding *binding)
{
    const struct secret_spec *certificate = config_find_secret(config, binding->certificate);
    if (certificate && certificate->kind != SECRET_CERTIFICATE)
        reader_fail_at(reader, binding->line, "the secret %s is not a client_certificate",
                       certificate->name);

    const struct secret_spec *spec = config_find_secret(config, binding->secret);
    if (!spec)
        return;
    if (spec->kind == SECRET_CERTIFICATE)
        reader_fail_at(reader, binding->line,
                       "%s is a client certificate; write certificate = \"%s\"", spec->name,
                       spec->name);
    if ((spec->kind == SECRET_AWS) != (binding->kind == SLOT_SIGV4))
        reader_fail_at(reader, binding->line,
                       spec->kind == SECRET_AWS
                           ? "%s holds AWS keys, so its binding needs sigv4 = true"
                           : "\"sigv4\" needs an aws secret, and %s is not one",
                       spec->name);
    check_grant(reader, binding, spec);
}

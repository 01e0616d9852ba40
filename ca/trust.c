#include "ca/trust.h"

#include "ca/install_script.h"
#include "ca/layout.h"

/* No one variable serves every runtime. Those that replace the store name the merged bundle. */
static const struct runtime_variable {
    const char *name, *value;
    const char
        *option; /* precedes the value; a policy's options, being about other things, join it */
} runtime_variables[] = {
    {"SSL_CERT_FILE", LAYOUT_BUNDLE}, /* OpenSSL, Go, Ruby, httpx, uv */
    {"CURL_CA_BUNDLE", LAYOUT_BUNDLE},
    {"GIT_SSL_CAINFO", LAYOUT_BUNDLE},
    /* The gateway offers HTTP/2 for every host, and over it the libcurl in Debian 12 corrupts or
     * hangs a push that has to wait. Git gains nothing from HTTP/2. */
    {"GIT_CONFIG_COUNT", "1"},
    {"GIT_CONFIG_KEY_0", "http.version"},
    {"GIT_CONFIG_VALUE_0", "HTTP/1.1"},
    {"REQUESTS_CA_BUNDLE", LAYOUT_BUNDLE},
    {"HTTPLIB2_CA_CERTS", LAYOUT_BUNDLE},
    {"PIP_CERT", LAYOUT_BUNDLE},
    {"CONDA_SSL_VERIFY", LAYOUT_BUNDLE},
    {"CARGO_HTTP_CAINFO", LAYOUT_BUNDLE},
    {"AWS_CA_BUNDLE", LAYOUT_BUNDLE},
    {"NIX_SSL_CERT_FILE", LAYOUT_BUNDLE},
    {"GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", LAYOUT_BUNDLE},
    {"NODE_EXTRA_CA_CERTS", LAYOUT_CA}, /* Node, npm, Bun */
    {"DENO_CERT", LAYOUT_CA},
    {"JAVA_TOOL_OPTIONS", LAYOUT_TRUSTSTORE, "-Djavax.net.ssl.trustStore="},
};

bool trust_variable_fits(const struct trust_variable *variable)
{
    struct slice name = variable->name;
    return name.len && !ascii_is_digit(name.data[0]) && slice_is_word(name, "_") &&
           !slice_has_control(variable->value);
}

/* Only the quoting that sh and systemd read alike. */
static void write_quoted(struct slice text, struct buffer *out)
{
    if (text.len && slice_is_word(text, "%+,-./:=@_")) {
        buffer_add(out, text);
        return;
    }
    char quote = slice_has_any(text, "'") ? '"' : '\'';
    buffer_add_char(out, quote);
    for (size_t i = 0; i < text.len; i++) {
        if (quote == '"' && slice_has_any(slice_make(text.data + i, 1), "\"$\\`"))
            buffer_add_char(out, '\\');
        buffer_add_char(out, text.data[i]);
    }
    buffer_add_char(out, quote);
}

static void write_assignment(void *out, struct slice name, struct slice value)
{
    buffer_add(out, name);
    buffer_add_char(out, '=');
    write_quoted(value, out);
    buffer_add_char(out, '\n');
}

static bool policy_sets(const struct trust *trust, struct slice name)
{
    for (size_t i = 0; i < trust->variable_count; i++)
        if (slice_equal(trust->variables[i].name, name))
            return trust_variable_fits(&trust->variables[i]);
    return false;
}

/* Git reads these three together, so they are all ours or all the policy's. */
static bool is_overridden(const struct trust *trust, struct slice name)
{
    if (!slice_starts_with(name, S("GIT_CONFIG_")))
        return policy_sets(trust, name);
    return policy_sets(trust, S("GIT_CONFIG_COUNT")) || policy_sets(trust, S("GIT_CONFIG_KEY_0")) ||
           policy_sets(trust, S("GIT_CONFIG_VALUE_0"));
}

static void write_value(const struct runtime_variable *ours, const char *folder, struct buffer *out)
{
    struct slice value = slice_of(ours->value);
    buffer_add(out, slice_of(ours->option));
    if (slice_strip_prefix(&value, S(LAYOUT_FOLDER)))
        buffer_add(out, slice_of(folder));
    buffer_add(out, value);
}

static void write_joined_options(struct slice name, const char *folder, struct buffer *out)
{
    for (size_t i = 0; i < COUNT_OF(runtime_variables); i++) {
        if (runtime_variables[i].option && slice_equal(slice_of(runtime_variables[i].name), name)) {
            write_value(&runtime_variables[i], folder, out);
            buffer_add_char(out, ' ');
        }
    }
}

void trust_each_variable(const struct trust *trust, const char *folder, trust_callback *callback,
                         void *context)
{
    struct buffer value = {0};
    for (size_t i = 0; i < COUNT_OF(runtime_variables); i++) {
        struct slice name = slice_of(runtime_variables[i].name);
        buffer_clear(&value);
        write_value(&runtime_variables[i], folder, &value);
        if (!is_overridden(trust, name))
            callback(context, name, buffer_view(&value));
    }
    for (size_t i = 0; i < trust->variable_count; i++) {
        const struct trust_variable *variable = &trust->variables[i];
        buffer_clear(&value);
        write_joined_options(variable->name, folder, &value);
        buffer_add(&value, variable->value);
        if (trust_variable_fits(variable))
            callback(context, variable->name, buffer_view(&value));
    }
    buffer_free(&value);
}

void trust_write_env(const struct trust *trust, struct buffer *out)
{
    trust_each_variable(trust, LAYOUT_FOLDER, write_assignment, out);
}

static void write_file_command(const struct trust *trust, const struct layout_file *file,
                               struct buffer *out)
{
    struct buffer contents = {0};
    file->write(trust, &contents);
    if (file->only_with)
        buffer_printf(out, "! has -d %s || ", file->only_with);
    buffer_printf(out, "put %s printf %%s ", file->path);
    write_quoted(buffer_view(&contents), out);
    buffer_add_char(out, '\n');
    buffer_free(&contents);
}

void trust_write_script(const struct trust *trust, struct buffer *out)
{
    buffer_add(out, slice_make(install_script, sizeof install_script));

    /* A shell reads to the closing brace before it runs any of this. */
    buffer_add(out, S("\n{\ninstall_ca "));
    write_quoted(trust->ca_pem, out);
    buffer_add(out, S(" " LAYOUT_CA " " LAYOUT_BUNDLE " " LAYOUT_TRUSTSTORE));
    for (const char *const *bundle = layout_bundles; *bundle; bundle++)
        buffer_printf(out, " \\\n    %s", *bundle);
    buffer_add_char(out, '\n');
    for (const struct layout_file *file = layout_files; file->path; file++)
        write_file_command(trust, file, out);
    buffer_add(out, S("}\n"));
}

#include "cli/definition.h"

#include <errno.h>
#include <unistd.h>

#include "base/file.h"
#include "cli/cli.h"
#include "cli/options.h"

#define POLICY_SIZE_MAX MIB

/* Not by way of /dev/stdin, which cannot be opened if it is a socket or another user's pipe. */
static bool read_input(struct buffer *out, struct error *error)
{
    while (buffer_len(out) <= POLICY_SIZE_MAX) {
        ssize_t len = read(STDIN_FILENO, buffer_reserve(out, 64 * KIB), 64 * KIB);
        if (len == 0)
            return true;
        if (len > 0)
            buffer_commit(out, (size_t)len);
        else if (errno != EINTR)
            return FAIL_ERRNO(error, "cannot read the standard input");
    }
    return FAIL(error, "the standard input is longer than %zu bytes", POLICY_SIZE_MAX);
}

static json_t *parse_policy(const char *source, struct slice text, struct error *error)
{
    slice_strip_prefix(&text, S("\xef\xbb\xbf")); /* Windows may start a file with this mark */
    json_error_t fault;
    json_t *policy =
        json_loadb(text.len ? text.data : "", text.len, JSON_REJECT_DUPLICATES, &fault);
    if (json_is_object(policy))
        return policy;
    error_set(error,
              "%s:%d: expected a JSON object in UTF-8, such as {\"allow\":[\"example.com\"]}%s%s",
              source, policy ? 1 : fault.line, policy ? "" : ": ", policy ? "" : fault.text);
    json_decref(policy);
    return NULL;
}

json_t *definition_policy(const struct invocation *call, const char *name, struct error *error)
{
    const char *path = cli_option(call, "policy-file");
    if (!name == !path) {
        error_set(error, "give either a policy's name or --policy-file FILE");
        return NULL;
    }
    if (name)
        return json_from_text(slice_of(name));

    struct buffer text = {0};
    json_t *policy = NULL;
    bool is_input = strcmp(path, "-") == 0;
    if (is_input ? read_input(&text, error) : file_read(path, POLICY_SIZE_MAX, &text, error))
        policy = parse_policy(is_input ? "standard input" : path, buffer_view(&text), error);
    buffer_free(&text);
    return policy;
}

static bool add_pair(json_t *object, const char *pair, struct error *error)
{
    struct slice value = slice_of(pair);
    struct slice key = slice_split(&value, '=');
    if (!strchr(pair, '=') || key.len == 0 || !slice_is_word(key, "_-"))
        return FAIL(error, "expected KEY=VALUE, where a key has letters, digits, _ and -");
    if (json_object_getn(object, key.data, key.len))
        return FAIL(error, "the key %.*s is given twice", SLICE_ARG(key));
    return json_object_setn_new(object, key.data, key.len,
                                json_stringn(value.len ? value.data : "", value.len)) == 0 ||
           FAIL(error, "the value of %.*s is not UTF-8", SLICE_ARG(key));
}

static bool add_labels(json_t *definition, const struct invocation *call, struct error *error)
{
    json_t *labels = json_object();
    json_object_set_new(definition, "labels", labels);
    const char *pair = NULL;
    for (size_t i = 0; (pair = cli_option_at(call, "label", i)); i++) {
        if (!add_pair(labels, pair, error)) {
            error_add_context(error, "--label");
            return false;
        }
    }
    return true;
}

/* NULL unless `text` is digits. Whether the number is in range is for the gateway to say. */
static json_t *parse_number(struct slice text)
{
    uint64_t number = 0;
    return slice_to_number(text, INT32_MAX, &number) ? json_integer((json_int_t)number) : NULL;
}

static bool add_vlan(json_t *definition, const struct invocation *call, struct error *error)
{
    const char *vlan = cli_option(call, "vlan");
    return !vlan || json_object_set_new(definition, "vlan", parse_number(slice_of(vlan))) == 0 ||
           FAIL(error, "--vlan takes a number from 1 to 4094");
}

/* FROM:PORT[,PORT], or NULL. */
static json_t *parse_inbound(const char *text)
{
    const char *colon = strrchr(text, ':');
    if (!colon || colon == text)
        return NULL;
    json_t *ports = json_array();
    for (const char *at = colon; *at;) { /* at the separator before a port */
        struct slice port = slice_make(at + 1, strcspn(at + 1, ","));
        if (json_array_append_new(ports, parse_number(slice_trim(port))) != 0) {
            json_decref(ports);
            return NULL;
        }
        at = port.data + port.len;
    }
    return json_pack("{s:o, s:o}", "from", json_from_text(slice_make(text, (size_t)(colon - text))),
                     "ports", ports);
}

static bool add_inbound(json_t *definition, const struct invocation *call, struct error *error)
{
    if (!cli_flag(call, "inbound"))
        return true;
    json_t *inbound = json_array();
    json_object_set_new(definition, "inbound", inbound);
    const char *text = NULL;
    for (size_t i = 0; (text = cli_option_at(call, "inbound", i)); i++)
        if (json_array_append_new(inbound, parse_inbound(text)) != 0)
            return FAIL(error, "--inbound takes FROM:PORT[,PORT], such as host:22 or "
                               "198.51.100.0/24:22,8000");
    return true;
}

bool definition_set_seat(json_t *definition, const struct invocation *call, struct error *error)
{
    static const char *const keys[] = {"port", "mac", "address", "ttl"};
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        if (options_find(call->command->options, keys[i]) && cli_flag(call, keys[i]))
            json_object_set_new(definition, keys[i],
                                json_from_text(slice_of(cli_option(call, keys[i]))));
    if (cli_flag(call, "shared-port"))
        json_object_set_new(definition, "shared_port", json_true());
    return add_vlan(definition, call, error);
}

json_t *definition_from_options(const struct invocation *call, struct error *error)
{
    json_t *policy = definition_policy(call, cli_option(call, "policy"), error);
    if (!policy)
        return NULL;
    json_t *definition = json_pack("{s:o}", "policy", policy);
    if (add_labels(definition, call, error) && definition_set_seat(definition, call, error) &&
        add_inbound(definition, call, error))
        return definition;
    json_decref(definition);
    return NULL;
}

json_t *definition_of(const json_t *sandbox)
{
    static const char *const keys[] = {"port",    "mac",    "address", "vlan",  "shared_port",
                                       "inbound", "labels", "ttl",     "policy"};

    json_t *definition = json_object();
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        json_t *value = json_object_get(sandbox, keys[i]);
        if (value)
            json_object_set(definition, keys[i], value);
    }
    return definition;
}

json_t *definition_context(char **pairs, struct error *error)
{
    json_t *context = json_object();
    for (; *pairs; pairs++) {
        if (!add_pair(context, *pairs, error)) {
            json_decref(context);
            return NULL;
        }
    }
    return context;
}

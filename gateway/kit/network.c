/* The capability network-policy: each entry becomes one rule for each of its hosts. */
#include "kit/import.h"
#include "rules/slots.h"

#define NO_VALUE "it needs an argument or a variable that has no default"

/* An entry of an allow or a deny list. */
struct entry {
    struct phase *phase;
    bool is_deny;
    bool is_bounded;
    bool is_void;       /* all of its methods, or all of its paths, were left out */
    struct buffer keys; /* of each of its rules, after the host */
};

/* What cannot be expressed must not leave the policy wider than the kit. */
static void leave_out(struct import *import, const struct entry *entry, const struct node *at,
                      const char *what, struct slice text, const char *why)
{
    if (entry->is_deny)
        kit_fail(import, at,
                 "the deny of %s \"%.*s\" cannot be expressed, and without it the policy would be "
                 "wider than the kit: %s",
                 what, SHOWN(text), why);
    else
        kit_warn(import, at, "%s: the grant of %s \"%.*s\" is left out: %s", entry->phase->name,
                 what, SHOWN(text), why);
}

static const struct node *nonempty_list(struct import *import, const struct node *map,
                                        const char *key)
{
    const struct node *list = kit_field(import, map, key, NODE_LIST);
    if (node_member(map, key) && (!list || list->count == 0))
        kit_fail(import, node_member(map, key), "\"%s\" cannot be empty", key);
    return list;
}

static void add_item(struct entry *entry, const char *key, size_t *count, struct slice text)
{
    if ((*count)++)
        buffer_add(&entry->keys, S(", "));
    else
        buffer_printf(&entry->keys, " %s = [ ", key);
    policy_write_string(&entry->keys, text);
}

static void end_list(struct entry *entry, size_t count)
{
    buffer_add(&entry->keys, S(" ];"));
    entry->is_void |= count == 0;
}

static bool is_method(struct slice text)
{
    for (size_t i = 0; i < text.len; i++)
        if (ascii_upper(text.data[i]) != text.data[i])
            return false;
    return slot_is_token(text);
}

static void read_methods(struct import *import, struct entry *entry, const struct node *list)
{
    size_t count = 0;
    for (size_t i = 0; i < list->count && !import->failed; i++) {
        const struct node *node = list->items[i];
        struct slice method = kit_text(import, node);
        if (slice_equal(method, S("ANY"))) {
            if (list->count > 1)
                kit_fail(import, node, "ANY stands alone among the methods");
            /* A bounded entry grants HTTP requests and nothing else. */
            buffer_add(&entry->keys, entry->is_deny ? S("") : S(" websocket = false;"));
            return;
        }
        if (strstr(method.data, "${{"))
            leave_out(import, entry, node, "the method", method, NO_VALUE);
        else if (!is_method(method))
            kit_fail(import, node, "\"%.*s\" is not a method in upper case", SHOWN(method));
        else if (!entry->is_deny && slice_is_among(method, "CONNECT TRACE"))
            leave_out(import, entry, node, "the method", method, "Postern always refuses it");
        else
            add_item(entry, "methods", &count, method);
    }
    end_list(entry, count);
}

static const char *path_problem(const struct entry *entry, struct slice path)
{
    if (strstr(path.data, "${{"))
        return NO_VALUE;
    if (slice_has_any(path, "?[]{}"))
        return "Postern's paths have no pattern but \"*\" and a final \"/**\"";
    if (!entry->is_deny && slice_has_any(path, "%"))
        return "Postern would allow its decoded spelling too";
    return NULL;
}

static void read_paths(struct import *import, struct entry *entry, const struct node *list)
{
    size_t count = 0;
    for (size_t i = 0; i < list->count && !import->failed; i++) {
        const struct node *node = list->items[i];
        struct slice path = kit_text(import, node);
        const char *problem = path_problem(entry, path);
        struct path_pattern pattern;
        struct error error;
        if (!slice_starts_with(path, S("/")) && !slice_starts_with(path, S("${{")))
            kit_fail(import, node, "the path \"%.*s\" must start with \"/\"", SHOWN(path));
        else if (problem || !path_pattern_parse(&pattern, path, &import->arena, &error))
            leave_out(import, entry, node, "the path", path, problem ? problem : error.text);
        else
            add_item(entry, "paths", &count, pattern.text);
    }
    end_list(entry, count);
}

static const char *host_problem(struct slice host, struct slice name)
{
    if (strstr(host.data, "${{"))
        return NO_VALUE;
    if (slice_is_among(name, "* **"))
        return "Postern has no rule for every host; name those that are meant";
    if (slice_starts_with(name, S("**.")))
        return "the specification does not say which names \"**.\" matches";
    if (!slice_is_word(host, ".-_:*"))
        return "a host is a DNS name in ASCII, with an optional \"*.\" and port";
    return NULL;
}

/* As kit_allows() looks it up. */
static void note_allowed(struct import *import, struct phase *phase, struct slice name)
{
    char *lower = arena_alloc(&import->arena, name.len + 1);
    for (size_t i = 0; i < name.len; i++)
        lower[i] = ascii_lower(name.data[i]);
    map_put(&phase->allowed, slice_make(lower, name.len - slice_ends_with(name, S("."))), phase);
}

bool kit_allows(struct import *import, const struct phase *phase, struct slice host)
{
    if (map_get(&phase->allowed, host) || map_get(&phase->allowed, S("*")) ||
        map_get(&phase->allowed, S("**")))
        return true;
    slice_split(&host, '.');
    if (map_get(&phase->allowed, slice_of(arena_printf(&import->arena, "*.%.*s", SLICE_ARG(host)))))
        return true;
    for (; host.len; slice_split(&host, '.'))
        if (map_get(&phase->allowed,
                    slice_of(arena_printf(&import->arena, "**.%.*s", SLICE_ARG(host)))))
            return true;
    return false;
}

/* A deny keeps the kit's spelling, which covers every protocol in Postern too. */
static void write_rule(const struct entry *entry, struct slice host, struct buffer *out)
{
    struct slice port = host;
    struct slice name = slice_split(&port, ':');
    bool is_usual = !entry->is_deny && slice_is_among(port, "80 443");
    bool is_plain = is_usual && slice_equal(port, S("80"));
    bool is_group = buffer_len(&entry->keys) > 0;
    buffer_printf(out, "      %s\"%s%.*s\"", is_group ? "{ host = " : "", is_plain ? "http://" : "",
                  SLICE_ARG(is_usual ? name : host));
    if (is_group)
        buffer_printf(out, ";%.*s }", SLICE_ARG(buffer_view(&entry->keys)));
    buffer_add(out, S(",\n"));
}

static void read_host(struct import *import, const struct entry *entry, const struct node *node)
{
    struct slice host = kit_text(import, node);
    struct slice name = slice_first(host, slice_find(host, ":"));
    if (!kit_spend(import, node, host.len + buffer_len(&entry->keys) + 32))
        return;
    if (!entry->is_deny) {
        note_allowed(import, entry->phase, name);
        entry->phase->allows_all_hosts |= !entry->is_bounded && slice_is_among(host, "* **");
    }
    if (entry->is_void)
        return;

    const char *problem = host_problem(host, name);
    struct buffer rule = {0};
    if (!problem) {
        write_rule(entry, host, &rule);
        const char *body = arena_printf(&import->arena, "%s = ( %s );",
                                        entry->is_deny ? "deny" : "allow", buffer_string(&rule));
        policy_free(kit_compile(import, slice_of(body), &problem));
    }
    if (problem)
        leave_out(import, entry, node, "the host", host, problem);
    else
        buffer_add(entry->is_deny ? &entry->phase->deny : &entry->phase->allow, buffer_view(&rule));
    if (!problem && !entry->is_deny && !entry->is_bounded)
        kit_warn(
            import, node,
            "a bare host grants any protocol in a kit; each is imported as HTTPS, on 443 unless "
            "it names a port, and port 80 as plain HTTP");
    buffer_free(&rule);
}

static void read_entry(struct import *import, struct entry entry, const struct node *node,
                       unsigned version)
{
    if (node->kind != NODE_MAP) {
        read_host(import, &entry, node);
        return;
    }
    if (version == 1)
        kit_fail(import, node, "network-policy@1 lists bare hosts; methods and paths need @2");
    kit_check_keys(import, node, "hosts methods paths");
    const struct node *hosts = nonempty_list(import, node, "hosts");
    const struct node *methods = nonempty_list(import, node, "methods");
    const struct node *paths = nonempty_list(import, node, "paths");
    if (!hosts)
        kit_fail(import, node, "\"hosts\" is missing");
    if (paths && !methods)
        kit_fail(import, paths, "\"paths\" needs \"methods\"; write [ANY] for every method");

    entry.is_bounded = methods != NULL;
    if (methods)
        read_methods(import, &entry, methods);
    if (paths)
        read_paths(import, &entry, paths);
    for (size_t i = 0; hosts && i < hosts->count && !import->failed; i++)
        read_host(import, &entry, hosts->items[i]);
    buffer_free(&entry.keys);
}

void kit_read_network(struct import *import, const struct node *config, unsigned version)
{
    kit_check_keys(import, config, "install runtime");
    for (struct phase *phase = import->phases; phase < import->phases + PHASE_COUNT; phase++) {
        const struct node *block = kit_field(import, config, phase->name, NODE_MAP);
        kit_check_keys(import, block, "allow deny");
        for (int is_deny = 0; is_deny < 2; is_deny++) {
            const struct node *list =
                kit_field(import, block, is_deny ? "deny" : "allow", NODE_LIST);
            for (size_t i = 0; list && i < list->count && !import->failed; i++)
                read_entry(import, (struct entry){.phase = phase, .is_deny = is_deny},
                           list->items[i], version);
        }
    }
}

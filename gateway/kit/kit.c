/* The descriptor and its list of capabilities, and the configuration that they come to. */
#include "kit/kit.h"

#include "kit/import.h"
#include "rules/config.h"

#define NAMESPACE "com.docker.sandbox/"

static const char descriptor_keys[] =
    "schemaVersion kind displayName author description sourceUrl iconUrl version licenses provides "
    "requires integrates conflicts capabilities args build dockerfile kits";

/* A credential is judged by the rules, wherever in the file those are. */
enum pass {
    PASS_RULES,
    PASS_CREDENTIALS
};

/* The top-level entries, or one group's. */
struct block {
    bool is_group, is_optional;
    bool has_network;
};

static bool is_optional(struct import *import, const struct node *map)
{
    const struct node *flag = kit_field(import, map, "optional", NODE_TEXT);
    return flag && slice_equal_nocase(flag->text, S("true"));
}

/* Most types have nothing to do with the network, and are passed over. Those that hold a
 * restriction on it must not be. */
static void read_other(struct import *import, const struct node *entry, struct slice type,
                       const struct block *block)
{
    const struct node *config = node_member(entry, "config");
    bool has_deny = node_member(node_member(config, "install"), "deny") ||
                    node_member(node_member(config, "runtime"), "deny");
    if (has_deny || strstr(type.data, "network-policy"))
        kit_fail(import, entry,
                 "\"%.*s\" is not a network policy that Postern knows, and it may hold denies; it "
                 "reads " NAMESPACE "network-policy@1 and @2",
                 SHOWN(type));
    else if (!slice_starts_with(type, S(NAMESPACE "git-push@")))
        kit_warn(import, entry, "the capability %.*s is not imported", SHOWN(type));
    else if (block->is_optional || is_optional(import, entry))
        kit_warn(import, entry, "the optional %.*s is not imported: pushes are not bounded",
                 SHOWN(type));
    else
        kit_fail(
            import, entry,
            "%.*s bounds what a push may hold, which Postern cannot see; without it the policy "
            "would be wider than the kit",
            SHOWN(type));
}

/* 1 or 2 if `type` is that version of the capability `name`, and otherwise 0. */
static unsigned version_of(struct slice type, struct slice name)
{
    struct slice version = slice_starts_with(type, name) ? slice_skip(type, name.len) : S("");
    return slice_equal(version, S("@1")) ? 1 : slice_equal(version, S("@2")) ? 2 : 0;
}

static void read_capability(struct import *import, const struct node *entry, enum pass pass,
                            struct block *block)
{
    kit_check_keys(import, entry, "type name optional description config source declarationBlocks");
    const struct node *type = kit_require(import, entry, "type", NODE_TEXT);
    if (import->failed)
        return;

    unsigned network = version_of(type->text, S(NAMESPACE "network-policy"));
    unsigned credential = version_of(type->text, S(NAMESPACE "credential"));
    if (network && pass == PASS_RULES) {
        if (block->has_network)
            kit_fail(import, entry, "a second network policy; a kit has one");
        block->has_network = true;
        if (block->is_group && block->is_optional)
            kit_warn(import, entry, "the network policy of an optional group is imported too");
        kit_read_network(import, kit_field(import, entry, "config", NODE_MAP), network);
    } else if (credential && pass == PASS_CREDENTIALS) {
        const struct node *config = kit_require(import, entry, "config", NODE_MAP);
        if (config)
            kit_read_credential(import, config, credential);
    } else if (!network && !credential && pass == PASS_RULES) {
        read_other(import, entry, type->text, block);
    }
}

static void read_block(struct import *import, const struct node *owner, enum pass pass,
                       struct block block)
{
    const struct node *list = kit_field(import, owner, "capabilities", NODE_LIST);
    for (size_t i = 0; list && i < list->count && !import->failed; i++) {
        const struct node *entry = list->items[i];
        const struct node *group = block.is_group ? NULL : node_member(entry, "group");
        if (!group) {
            read_capability(import, entry, pass, &block);
            continue;
        }
        kit_check_keys(import, entry, "group source declarationBlocks");
        kit_check_keys(import, group, "name description optional capabilities");
        read_block(import, group, pass,
                   (struct block){.is_group = true, .is_optional = is_optional(import, group)});
    }
}

static void write_list(struct buffer *out, const char *key, const struct buffer *items)
{
    struct slice text = buffer_view(items);
    if (text.len) /* without the last item's comma */
        buffer_printf(out, "    %s = (\n%.*s\n    );\n", key,
                      SLICE_ARG(slice_first(text, text.len - strlen(",\n"))));
}

static void write_phase(const struct phase *phase, struct buffer *out)
{
    write_list(out, "allow", &phase->allow);
    write_list(out, "deny", &phase->deny);
    write_list(out, "credentials", &phase->credentials);
}

static void compile_rules(struct import *import, struct phase *phase)
{
    struct buffer body = {0};
    const char *problem = NULL;
    write_phase(phase, &body);
    phase->rules = kit_compile(import, buffer_view(&body), &problem);
    if (problem)
        kit_fail(import, NULL, "the %s rules do not go together: %s", phase->name, problem);
    buffer_free(&body);
}

static void check_descriptor(struct import *import, const struct node *root)
{
    const struct node *version = kit_field(import, root, "schemaVersion", NODE_TEXT);
    if (!version || !slice_equal(version->text, S("3"))) {
        kit_fail(import, version, "expected a Sandbox Kit descriptor with schemaVersion: \"3\"");
        return;
    }
    for (size_t i = 0; i < root->count; i++)
        if (!slice_is_among(root->keys[i]->text, descriptor_keys))
            kit_warn(import, root->keys[i], "the unknown key \"%.*s\" is not imported",
                     SHOWN(root->keys[i]->text));

    const struct node *kits = kit_field(import, root, "kits", NODE_LIST);
    if (kits && kits->count)
        kit_fail(import, kits,
                 "the kits of a set may hold denies, and Postern does not fetch them; import the "
                 "set's merged descriptor, without its \"kits\"");
}

static void read_descriptor(struct import *import, const struct node *root)
{
    check_descriptor(import, root);
    import->args = kit_field(import, root, "args", NODE_MAP);
    read_block(import, root, PASS_RULES, (struct block){0});
    for (size_t i = 0; i < PHASE_COUNT && !import->failed; i++)
        compile_rules(import, &import->phases[i]);
    read_block(import, root, PASS_CREDENTIALS, (struct block){0});
}

static void write_config(struct import *import, struct buffer *out)
{
    buffer_add(out,
               S("# From a Sandbox Kit. A sandbox has the policy \"install\" while it is set up, "
                 "and then \"runtime\".\nversion = 1;\n\n"));
    if (buffer_len(&import->secrets))
        buffer_printf(out, "secrets = {\n%s};\n\n", buffer_string(&import->secrets));
    buffer_add(out, S("policies = {\n"));
    for (size_t i = 0; i < PHASE_COUNT; i++) {
        buffer_printf(out, "  %s = {\n", import->phases[i].name);
        write_phase(&import->phases[i], out);
        buffer_add(out, S("  };\n"));
    }
    buffer_add(out, S("};\n"));

    struct error error;
    struct config *config = config_parse("output", buffer_view(out), &error);
    if (!config)
        kit_fail(import, NULL, "the kit's parts do not make a valid configuration: %s", error.text);
    config_free(config);
}

/* A Dockerfile may carry its descriptor as comments, after a line "# kit:". Writes that without the
 * comment marks, and on the same lines. False if `text` is not such a file. */
static bool extract_comment_form(struct slice text, struct buffer *out)
{
    bool is_inside = false;
    slice_strip_prefix(&text, S("\xef\xbb\xbf")); /* Windows may start a file with this mark */
    while (text.len) {
        struct slice line = slice_split(&text, '\n');
        line.len -= slice_ends_with(line, S("\r"));
        line = slice_trim(line); /* Docker allows blanks before a comment's mark */
        /* Only the recipe ends it. To stop at a comment that is indented less might lose a deny. */
        if ((line.len && !slice_strip_prefix(&line, S("#"))) ||
            (is_inside && slice_starts_with(slice_trim(line), S("syntax=")) &&
             !slice_starts_with(line, S("  "))))
            break;
        if (is_inside)
            buffer_add(out, line);
        buffer_add_char(out, '\n');
        is_inside |= slice_equal(slice_trim(line), S("kit:"));
    }
    return is_inside;
}

static void import_free(struct import *import)
{
    for (struct phase *phase = import->phases; phase < import->phases + PHASE_COUNT; phase++) {
        buffer_free(&phase->allow);
        buffer_free(&phase->deny);
        buffer_free(&phase->credentials);
        map_free(&phase->allowed, NULL);
        map_free(&phase->services, NULL);
        map_free(&phase->bound_hosts, NULL);
        policy_free(phase->rules);
    }
    buffer_free(&import->secrets);
    map_free(&import->secret_names, NULL);
    map_free(&import->warned, NULL);
    arena_free(&import->arena);
}

bool kit_import(struct slice text, struct buffer *config, struct buffer *warnings,
                struct error *error)
{
    struct import import = {
        .phases = {{.name = "install"}, {.name = "runtime"}}, .warnings = warnings, .error = error};
    const struct node *root = document_parse(text, &import.arena, error);
    struct buffer comments = {0};
    if (!node_member(root, "schemaVersion") && extract_comment_form(text, &comments))
        root = document_parse(buffer_view(&comments), &import.arena, error);
    buffer_free(&comments);

    import.failed = !root;
    if (root)
        read_descriptor(&import, root);
    if (!import.failed)
        write_config(&import, config);
    bool ok = !import.failed;
    import_free(&import);
    return ok;
}

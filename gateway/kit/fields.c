/* Typed reading of a kit's nodes, and what is said about them. */
#include <stdarg.h>
#include <stdio.h>

#include "kit/import.h"

enum {
    WARNINGS_MAX = 200,
    WORK_MAX = 1 << 20
};

PRINTF_LIKE(2, 0) static void compose(struct error *message, const char *format, va_list args)
{
    vsnprintf(message->text, sizeof message->text, format, args);
    /* Beyond ASCII there are more controls, and marks that reorder a line. */
    for (char *c = message->text; *c; c++)
        if (ascii_is_control(*c) || (unsigned char)*c >= 0x80)
            *c = '?';
}

void kit_fail(struct import *import, const struct node *at, const char *format, ...)
{
    struct error message;
    va_list args;
    va_start(args, format);
    compose(&message, format, args);
    va_end(args);
    if (!import->failed)
        error_set(import->error, "%u: %s", at ? at->line : 1, message.text);
    import->failed = true;
}

void kit_warn(struct import *import, const struct node *at, const char *format, ...)
{
    struct error message;
    va_list args;
    va_start(args, format);
    compose(&message, format, args);
    va_end(args);
    if (import->warned.count >= WARNINGS_MAX)
        error_set(&message, "there is more to warn of, from here on");
    if (map_get(&import->warned, slice_of(message.text)))
        return;
    map_put(&import->warned, slice_of(message.text), import);
    buffer_printf(import->warnings, "%u: warning: %s\n", at->line, message.text);
}

bool kit_spend(struct import *import, const struct node *at, size_t bytes)
{
    import->work += bytes;
    if (import->work > WORK_MAX)
        kit_fail(import, at, "the kit is too large: its rules come to over 1 MiB");
    return !import->failed;
}

const struct node *kit_field(struct import *import, const struct node *map, const char *key,
                             enum node_kind kind)
{
    static const char *const kinds[] = {
        [NODE_TEXT] = "one value", [NODE_LIST] = "a list", [NODE_MAP] = "a map"};
    const struct node *node = node_member(map, key);
    if (node && node->kind != NODE_NULL && node->kind != kind)
        kit_fail(import, node, "\"%s\" takes %s", key, kinds[kind]);
    return node && node->kind == kind ? node : NULL;
}

const struct node *kit_require(struct import *import, const struct node *map, const char *key,
                               enum node_kind kind)
{
    const struct node *node = kit_field(import, map, key, kind);
    if (!node)
        kit_fail(import, map, "\"%s\" is missing", key);
    return node;
}

void kit_check_keys(struct import *import, const struct node *node, const char *keys)
{
    if (node && node->kind != NODE_MAP)
        kit_fail(import, node, "expected a map, with keys among: %s", keys);
    for (size_t i = 0; node && !import->failed && i < node->count; i++)
        if (!slice_is_among(node->keys[i]->text, keys))
            kit_fail(import, node->keys[i], "unknown key \"%.*s\"; the keys here are: %s",
                     SHOWN(node->keys[i]->text), keys);
}

/* Takes "${{ kit.args.NAME }}" off `*rest` if it starts with one that has a default, and gives
 * that. */
static const struct node *take_reference(struct import *import, const struct node *at,
                                         struct slice *rest)
{
    struct slice after = *rest;
    if (!slice_strip_prefix(&after, S("${{")))
        return NULL;
    after = slice_first(after, 128);
    struct slice inside = slice_split(&after, '}');
    struct slice name = slice_trim(inside);
    if (!slice_starts_with(after, S("}")) || !slice_strip_prefix(&name, S("kit.args.")) ||
        !slice_is_word(name, "_") || !kit_spend(import, at, import->args ? import->args->count : 0))
        return NULL;

    const struct node *arg = node_member(import->args, arena_copy(&import->arena, name).data);
    const struct node *value = kit_field(import, arg, "default", NODE_TEXT);
    if (!value)
        return NULL;
    kit_warn(import, at, "the argument %.*s is taken at its default, \"%.*s\"", SHOWN(name),
             SHOWN(value->text));
    *rest = slice_skip(*rest, strlen("${{}}") + inside.len);
    return value;
}

struct slice kit_text(struct import *import, const struct node *node)
{
    if (node && node->kind != NODE_TEXT)
        kit_fail(import, node, "expected text here; quote it if it has *, : or the like in it");
    if (!node || import->failed)
        return S("");

    struct buffer text = {0};
    for (struct slice rest = node->text; rest.len;) {
        const struct node *value = take_reference(import, node, &rest);
        if (!value) {
            buffer_add_char(&text, rest.data[0]);
            rest = slice_skip(rest, 1);
        } else if (kit_spend(import, node, value->text.len)) {
            buffer_add(&text, value->text);
        }
    }
    struct slice copy = arena_copy(&import->arena, buffer_view(&text));
    buffer_free(&text);
    return copy;
}

struct policy *kit_compile(struct import *import, struct slice body, const char **problem)
{
    struct error error;
    struct policy *policy = policy_parse(S("kit"), body, &error);
    if (!policy)
        *problem = arena_printf(&import->arena, "%s", strchr(error.text, ' ') + 1); /* no line */
    return policy;
}

#include "kit/document.h"

#include <yaml.h>

#include "base/buffer.h"
#include "base/map.h"

enum {
    DEPTH_MAX = 64,
    NODE_WEIGHT = 16,
    WEIGHT_MAX = 4 << 20
};

struct loader {
    yaml_parser_t parser;
    yaml_event_t event; /* the current one */
    struct slice text;
    struct map anchors; /* only of finished nodes, so nothing can hold itself */
    size_t weight;      /* of all that has been read */
    struct arena *arena;
    struct error *error;
};

static unsigned event_line(const struct loader *loader)
{
    return (unsigned)loader->event.start_mark.line + 1;
}

static bool fail_at(struct loader *loader, unsigned line, const char *message)
{
    return FAIL(loader->error, "%u: %s", line, message);
}

static bool advance(struct loader *loader)
{
    const yaml_parser_t *parser = &loader->parser;
    yaml_event_delete(&loader->event);
    if (yaml_parser_parse(&loader->parser, &loader->event))
        return true;

    /* A fault in the encoding comes with an offset alone. */
    size_t line = parser->problem_mark.line + 1;
    if (parser->error == YAML_READER_ERROR)
        for (size_t i = 0; i < size_min(parser->problem_offset, loader->text.len); i++)
            line += loader->text.data[i] == '\n';
    return FAIL(loader->error, "%zu: bad YAML: %s%s%s%s", line,
                parser->problem ? parser->problem : "it cannot be read", parser->context ? " " : "",
                parser->context ? parser->context : "",
                parser->error == YAML_READER_ERROR ? "; save it as UTF-8 text" : "");
}

static bool add_weight(struct loader *loader, size_t weight)
{
    loader->weight += weight;
    return loader->weight <= WEIGHT_MAX ||
           fail_at(loader, event_line(loader),
                   "the document is too large, with its aliases written out");
}

static void read_scalar(struct loader *loader, struct node *node)
{
    const yaml_event_t *event = &loader->event;
    node->text =
        arena_copy(loader->arena, slice_make(event->data.scalar.value, event->data.scalar.length));
    bool is_plain = event->data.scalar.style == YAML_PLAIN_SCALAR_STYLE && !event->data.scalar.tag;
    bool is_null = is_plain && (!node->text.len || slice_is_among(node->text, "~ null Null NULL"));
    node->kind = is_null ? NODE_NULL : NODE_TEXT;
    node->is_merge_key = is_plain && slice_equal(node->text, S("<<"));
}

/* Nodes gathered in a buffer, until their number is known. */
static void push(struct buffer *nodes, const struct node *node)
{
    buffer_add(nodes, slice_make(&node, sizeof(const struct node *)));
}

static const struct node **settle(struct loader *loader, struct buffer *nodes, size_t *count)
{
    struct slice bytes = buffer_view(nodes);
    *count = bytes.len / sizeof(const struct node *);
    const struct node **array = ARENA_NEW(loader->arena, const struct node *, *count);
    if (bytes.len)
        memcpy(array, bytes.data, bytes.len);
    buffer_free(nodes);
    return array;
}

struct pairs {
    struct buffer keys, values;
    struct map seen;
};

/* False if the key is taken. */
static bool add_pair(struct pairs *pairs, const struct node *key, const struct node *value)
{
    if (map_get(&pairs->seen, key->text))
        return false;
    map_put(&pairs->seen, key->text, pairs);
    push(&pairs->keys, key);
    push(&pairs->values, value);
    return true;
}

/* A map's own keys win, and then those of the earlier source (yaml.org/type/merge.html). */
static bool merge(struct loader *loader, struct pairs *pairs, const struct node *sources)
{
    bool is_list = sources->kind == NODE_LIST;
    for (size_t s = 0; s < (is_list ? sources->count : 1); s++) {
        const struct node *source = is_list ? sources->items[s] : sources;
        if (source->kind != NODE_MAP)
            return fail_at(loader, source->line, "\"<<\" merges a map, or a list of maps");
        for (size_t i = 0; i < source->count; i++)
            add_pair(pairs, source->keys[i], source->items[i]);
    }
    return true;
}

/* Turns a node whose items are keys and values by turns into a map. */
static bool pair_up(struct loader *loader, struct node *node)
{
    struct pairs pairs = {0};
    const struct node *sources = NULL;
    bool ok = true;
    for (size_t i = 0; ok && i + 1 < node->count; i += 2) {
        const struct node *key = node->items[i];
        if (key->kind == NODE_LIST || key->kind == NODE_MAP)
            ok = fail_at(loader, key->line, "a key must be text");
        else if (key->is_merge_key && !sources)
            sources = node->items[i + 1];
        else if (key->is_merge_key || !add_pair(&pairs, key, node->items[i + 1]))
            ok = fail_at(loader, key->line, "this key is given twice");
    }
    ok = ok && (!sources || merge(loader, &pairs, sources));
    node->keys = settle(loader, &pairs.keys, &node->count);
    node->items = settle(loader, &pairs.values, &node->count);
    map_free(&pairs.seen, NULL);
    return ok;
}

static const struct node *read_node(struct loader *loader, unsigned depth);

static bool read_collection(struct loader *loader, struct node *node, unsigned depth)
{
    if (depth == DEPTH_MAX)
        return fail_at(loader, node->line, "the document is nested too deeply");
    node->kind = loader->event.type == YAML_MAPPING_START_EVENT ? NODE_MAP : NODE_LIST;
    yaml_event_type_t end =
        node->kind == NODE_MAP ? YAML_MAPPING_END_EVENT : YAML_SEQUENCE_END_EVENT;

    struct buffer items = {0};
    bool ok = advance(loader);
    while (ok && loader->event.type != end) {
        const struct node *item = read_node(loader, depth + 1);
        push(&items, item);
        ok = item && advance(loader);
    }
    node->items = settle(loader, &items, &node->count);
    return ok && (node->kind == NODE_LIST || pair_up(loader, node));
}

static const struct node *read_alias(struct loader *loader)
{
    const struct node *node =
        map_get(&loader->anchors, slice_of((const char *)loader->event.data.alias.anchor));
    if (!node)
        fail_at(loader, event_line(loader), "this alias names no anchor that ends before it");
    return node && add_weight(loader, node->weight) ? node : NULL;
}

/* Starts at the node's first event, and stops at its last. */
static const struct node *read_node(struct loader *loader, unsigned depth)
{
    const yaml_event_t *event = &loader->event;
    if (event->type == YAML_ALIAS_EVENT)
        return read_alias(loader);

    /* Scalars, lists and maps all start with these two members (C17 6.5.2.3). */
    struct slice tag = slice_of((const char *)event->data.scalar.tag);
    struct slice anchor =
        arena_copy(loader->arena, slice_of((const char *)event->data.scalar.anchor));
    if (tag.len && !slice_is_among(tag, YAML_STR_TAG " " YAML_SEQ_TAG " " YAML_MAP_TAG
                                                     " " YAML_BOOL_TAG " " YAML_INT_TAG)) {
        fail_at(loader, event_line(loader), "this tag is not supported");
        return NULL;
    }
    map_remove(&loader->anchors, anchor);

    struct node *node = ARENA_NEW(loader->arena, struct node, 1);
    size_t weight_before = loader->weight;
    node->line = event_line(loader);
    if (event->type == YAML_SCALAR_EVENT)
        read_scalar(loader, node);
    else if (!read_collection(loader, node, depth))
        return NULL;
    if (!add_weight(loader, NODE_WEIGHT + node->text.len))
        return NULL;

    node->weight = loader->weight - weight_before;
    if (anchor.len)
        map_put(&loader->anchors, anchor, node);
    return node;
}

/* Reads documents until one is not empty. `*root` is then NULL if there was none. */
static bool read_document(struct loader *loader, const struct node **root)
{
    for (*root = NULL; !*root;) {
        if (!advance(loader))
            return false;
        if (loader->event.type == YAML_STREAM_END_EVENT)
            return true;
        const struct node *node = advance(loader) ? read_node(loader, 0) : NULL;
        if (!node || !advance(loader))
            return false;
        *root = node->kind == NODE_NULL ? NULL : node;
    }
    return true;
}

static bool read_stream(struct loader *loader, const struct node **root)
{
    const struct node *second = NULL;
    if (!advance(loader) || !read_document(loader, root))
        return false;
    if (!*root)
        return fail_at(loader, 1, "the file is empty");
    return read_document(loader, &second) &&
           (!second || fail_at(loader, second->line, "a second document; import each by itself"));
}

const struct node *document_parse(struct slice text, struct arena *arena, struct error *error)
{
    struct loader loader = {.text = text, .arena = arena, .error = error};
    if (!yaml_parser_initialize(&loader.parser)) {
        fail_at(&loader, 1, "out of memory");
        return NULL;
    }
    yaml_parser_set_input_string(&loader.parser, (const unsigned char *)(text.len ? text.data : ""),
                                 text.len);
    const struct node *root = NULL;
    bool ok = read_stream(&loader, &root);
    yaml_event_delete(&loader.event);
    yaml_parser_delete(&loader.parser);
    map_free(&loader.anchors, NULL);
    return ok ? root : NULL;
}

const struct node *node_member(const struct node *map, const char *key)
{
    for (size_t i = 0; map && map->kind == NODE_MAP && i < map->count; i++)
        if (slice_equal(map->keys[i]->text, slice_of(key)))
            return map->items[i];
    return NULL;
}

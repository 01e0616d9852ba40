/* All the patterns run side by side as one automaton. Its states are visited breadth first, and two
 * paths are of one class if the same patterns have reached their ends. */
#include "rules/diff_paths.h"

#define SPACE_SIZE_MAX (32 * MIB)

enum {
    STEPS_PER_LOOKUP = 16,
    STEPS_PER_ENTRY = 40,
    ENTRY_SIZE = 64 /* roughly what a map spends on one */
};

/* What patterns are taken apart into: a text in which '*' matches within a segment. */
struct glob {
    struct slice stem;
    bool is_single;
    struct match {
        size_t index;
        struct match *next;
    } * matches;
};

struct token {
    enum {
        TOKEN_BYTE,
        TOKEN_LOOSE_BYTE, /* in either case */
        TOKEN_STAR,
        TOKEN_END,
        TOKEN_OPEN_END /* anything may follow */
    } kind;
    char byte;
    struct glob *glob;
};

/* A glob as a pattern spells it: `text`, and perhaps a slash. */
struct glob_spelling {
    struct slice text;
    bool adds_slash, is_open;
};

enum {
    GLOBS_PER_FORM = 3
};

/* This mirrors form_matches() in path.c. */
static size_t spell_globs(struct slice form, bool loosely, struct glob_spelling *out)
{
    bool is_subtree = slice_ends_with(form, S("/**"));
    form.len -= is_subtree ? 3 : 0;

    size_t count = 0;
    out[count++] = (struct glob_spelling){form};
    if (is_subtree || loosely)
        out[count++] = (struct glob_spelling){form, .adds_slash = true, .is_open = is_subtree};
    if (loosely && slice_ends_with(form, S("/")))
        out[count++] = (struct glob_spelling){slice_first(form, form.len - 1)};
    return count;
}

/* The glob's text, and a byte for how it matches. */
static struct slice write_key(struct buffer *key, struct glob_spelling spelling, bool loosely)
{
    buffer_clear(key);
    buffer_add(key, spelling.text);
    buffer_add(key, spelling.adds_slash ? S("/") : S(""));
    buffer_add_char(key, (char)(2 * spelling.is_open + loosely));
    return buffer_view(key);
}

bool path_space_charge(struct path_space *space, size_t size)
{
    space->size += size;
    return budget_spend(space->budget, space->size > SPACE_SIZE_MAX ? SIZE_MAX : size / 8);
}

static struct slice plain_start(struct slice text)
{
    text = slice_first(text, slice_find(text, "*%;\\"));
    const char *slashes = memmem(text.data, text.len, "//", 2);
    return slashes ? slice_first(text, (size_t)(slashes - text.data) + 1) : text;
}

static void add_glob(struct path_space *space, struct slice key, bool is_open, bool loosely)
{
    if (!budget_spend(space->budget, STEPS_PER_ENTRY + key.len) || map_get(&space->globs, key) ||
        !path_space_charge(space, 2 * ENTRY_SIZE + key.len * sizeof(struct token)))
        return;

    struct slice text = slice_first(key, key.len - 1);
    struct glob *glob = ARENA_NEW(space->arena, struct glob, 1);
    map_put(&space->globs, key, glob);
    if (!loosely) {
        glob->stem = arena_copy(space->arena, plain_start(text));
        glob->is_single = !is_open && glob->stem.len == text.len;
    }

    struct token *tokens = (void *)buffer_reserve(&space->tokens, key.len * sizeof *tokens);
    for (size_t i = 0; i < text.len; i++) {
        tokens[i] = (struct token){TOKEN_BYTE, text.data[i], glob};
        if (text.data[i] == '*')
            tokens[i].kind = TOKEN_STAR;
        else if (loosely)
            tokens[i] = (struct token){TOKEN_LOOSE_BYTE, ascii_lower(text.data[i]), glob};
    }
    tokens[text.len] = (struct token){is_open ? TOKEN_OPEN_END : TOKEN_END, .glob = glob};
    buffer_commit(&space->tokens, key.len * sizeof *tokens);
}

void path_space_add(struct path_space *space, const struct scope *scope, bool loosely)
{
    struct buffer key = {0};
    for (size_t p = 0; p < scope->path_count && space->budget->steps; p++) {
        for (size_t f = 0; f < scope->paths[p].form_count; f++) {
            struct glob_spelling globs[GLOBS_PER_FORM];
            size_t count = spell_globs(scope->paths[p].forms[f], loosely, globs);
            for (size_t g = 0; g < count; g++)
                add_glob(space, write_key(&key, globs[g], loosely), globs[g].is_open, loosely);
        }
    }
    buffer_free(&key);
}

void path_set_add_pattern(struct path_set set, const struct path_space *space,
                          const struct path_pattern *pattern, bool loosely)
{
    struct buffer key = {0};
    for (size_t f = 0; f < pattern->form_count; f++) {
        struct glob_spelling globs[GLOBS_PER_FORM];
        size_t count = spell_globs(pattern->forms[f], loosely, globs);
        for (size_t g = 0; g < count; g++) {
            const struct glob *glob = map_get(&space->globs, write_key(&key, globs[g], loosely));
            budget_spend(space->budget, STEPS_PER_LOOKUP + buffer_len(&key));
            for (const struct match *match = glob->matches; match && budget_spend(space->budget, 1);
                 match = match->next)
                path_set_put(set, match->index, true);
        }
    }
    buffer_free(&key);
}

/* The path's last segment so far. A reading with a dot segment is not in any ordinary class. */
enum segment {
    SEGMENT_EMPTY,
    SEGMENT_DOT,
    SEGMENT_DOTS,
    SEGMENT_NAME
};

struct path_state {
    const struct path_state *parent; /* with `byte`, the first path that led here */
    char byte;
    size_t len;
    enum segment segment;
    const uint32_t *places; /* the tokens that could come next, in ascending order */
    size_t place_count;
    struct path_state *next; /* to be visited */
};

struct edge {
    const struct path_state *from;
    char byte;
};

struct search {
    struct path_space *space;
    const struct token *tokens;
    struct map states, classes;
    struct path_state *queue, **queue_end;
    uint32_t *places; /* of the state being made */
    size_t place_count;

    /* Edges that make a poor example wait until all the others have been followed. */
    struct buffer awkward_edges;
    bool is_past_plain;
};

static void add_place(struct search *search, uint32_t place)
{
    do {
        if (search->place_count == 0 || search->places[search->place_count - 1] < place)
            search->places[search->place_count++] = place;
    } while (search->tokens[place++].kind == TOKEN_STAR);
}

static void advance(struct search *search, uint32_t place, char byte)
{
    const struct token *token = &search->tokens[place];
    if (token->kind == TOKEN_OPEN_END || (token->kind == TOKEN_STAR && byte != '/'))
        add_place(search, place);
    else if ((token->kind == TOKEN_BYTE && token->byte == byte) ||
             (token->kind == TOKEN_LOOSE_BYTE && token->byte == ascii_lower(byte)))
        add_place(search, place + 1);
}

static struct slice places_key(const struct search *search, size_t count)
{
    return slice_make(search->places, count * sizeof *search->places);
}

static void follow(struct search *search, struct edge edge)
{
    const struct path_state *from = edge.from;
    struct path_space *space = search->space;
    enum segment segment = edge.byte == '/' ? SEGMENT_EMPTY : SEGMENT_NAME;
    if (edge.byte == '.' && from->segment < SEGMENT_DOTS)
        segment = from->segment + 1;

    search->place_count = 0;
    for (size_t i = 0; i < from->place_count; i++)
        advance(search, from->places[i], edge.byte);
    search->places[search->place_count] = segment;
    struct slice key = places_key(search, search->place_count + 1);
    if (!budget_spend(space->budget, STEPS_PER_LOOKUP + from->place_count + key.len / 2) ||
        map_get(&search->states, key) || !budget_spend(space->budget, STEPS_PER_ENTRY) ||
        !path_space_charge(space, 2 * (ENTRY_SIZE + key.len)))
        return;

    struct path_state *state = ARENA_NEW(space->arena, struct path_state, 1);
    *state = (struct path_state){
        .parent = from,
        .byte = edge.byte,
        .len = from->len + 1,
        .segment = segment,
        .places = memcpy(arena_alloc(space->arena, key.len), key.data, key.len),
        .place_count = search->place_count,
    };
    map_put(&search->states, key, state);
    *search->queue_end = state;
    search->queue_end = &state->next;
}

static bool ends_in_dot_segment(const struct path_state *state)
{
    return state->segment == SEGMENT_DOT || state->segment == SEGMENT_DOTS;
}

static void consider(struct search *search, const struct path_state *from, char byte)
{
    struct edge edge = {from, byte};
    bool is_awkward = (unsigned char)byte <= ' ' || (unsigned char)byte >= 0x7f ||
                      strchr("%;\\?#", byte) || (byte == '/' && from->segment == SEGMENT_EMPTY);
    if (!is_awkward || search->is_past_plain)
        follow(search, edge);
    else if (path_space_charge(search->space, sizeof edge))
        buffer_add(&search->awkward_edges, slice_make(&edge, sizeof edge));
}

struct alphabet {
    bool has[256];
    char bytes[256];
    size_t count;
};

static void alphabet_add(struct alphabet *alphabet, char byte)
{
    if (!alphabet->has[(unsigned char)byte] && byte != '/')
        alphabet->bytes[alphabet->count++] = byte;
    alphabet->has[(unsigned char)byte] = true;
}

/* Tries a slash, each byte that some token expects, and one to stand for all the rest. */
static void expand(struct search *search, const struct path_state *state)
{
    struct alphabet expected = {0};
    for (size_t i = 0; i < state->place_count; i++) {
        const struct token *token = &search->tokens[state->places[i]];
        if (token->kind == TOKEN_BYTE || token->kind == TOKEN_LOOSE_BYTE)
            alphabet_add(&expected, token->byte);
        if (token->kind == TOKEN_LOOSE_BYTE)
            alphabet_add(&expected, ascii_upper(token->byte));
    }

    const char *other = "xyzq0123456789_~";
    while (*other && expected.has[(unsigned char)*other])
        other++;
    if (*other)
        consider(search, state, *other);
    for (unsigned byte = 0; !*other && byte < 256; byte++)
        alphabet_add(&expected, (char)byte);

    for (size_t i = 0; i < expected.count; i++)
        consider(search, state, expected.bytes[i]);
    if (!ends_in_dot_segment(state))
        consider(search, state, '/');
}

static void add_class(struct path_space *space, struct path_class *class)
{
    buffer_add(&space->classes, slice_make(&class, sizeof(struct path_class *)));
    space->class_count++;
}

static void classify(struct search *search, const struct path_state *state)
{
    struct path_space *space = search->space;
    size_t count = 0;
    for (size_t i = 0; i < state->place_count; i++)
        if (search->tokens[state->places[i]].kind >= TOKEN_END)
            search->places[count++] = state->places[i];

    struct path_class *class = map_get(&search->classes, places_key(search, count));
    if (class) {
        /* "/users/x" says more than "/users/". */
        if (class->member->byte == '/' && class->member->len > 1 && !search->is_past_plain)
            class->member = state->byte == '/' ? class->member : state;
        return;
    }

    class = ARENA_NEW(space->arena, struct path_class, 1);
    class->member = state;
    for (size_t i = 0; i < count; i++) {
        struct glob *glob = search->tokens[search->places[i]].glob;
        struct match *match = ARENA_NEW(space->arena, struct match, 1);
        *match = (struct match){space->class_count, glob->matches};
        glob->matches = match;
        class->is_single |= glob->is_single;
        if (glob->stem.len > class->stem.len)
            class->stem = glob->stem;
    }
    map_put(&search->classes, places_key(search, count), class);
    add_class(space, class);
    path_space_charge(space, 2 * ENTRY_SIZE + count * 2 * sizeof(struct match));
}

static void visit_queue(struct search *search)
{
    for (const struct path_state *state = search->queue; state && search->space->budget->steps;
         state = state->next) {
        if (!ends_in_dot_segment(state))
            classify(search, state);
        expand(search, state);
    }
    search->queue = NULL;
    search->queue_end = &search->queue;
}

/* Before the first byte, every glob is at its start. */
static struct path_state *first_state(struct search *search, size_t token_count)
{
    for (uint32_t place = 0; place < token_count; place++)
        if (place == 0 || search->tokens[place - 1].kind >= TOKEN_END)
            add_place(search, place);

    struct slice places = places_key(search, search->place_count);
    struct path_state *state = ARENA_NEW(search->space->arena, struct path_state, 1);
    state->places = memcpy(arena_alloc(search->space->arena, places.len), places.data, places.len);
    state->place_count = search->place_count;
    return state;
}

bool path_space_divide(struct path_space *space)
{
    size_t token_count = buffer_len(&space->tokens) / sizeof(struct token);
    struct search search = {
        .space = space,
        .tokens = (const void *)space->tokens.data,
        .queue_end = &search.queue,
        .places = ARENA_NEW(space->arena, uint32_t, token_count + 1),
    };
    while (space->class_count < CLASS_FIRST_PATH)
        add_class(space, NULL);

    follow(&search, (struct edge){first_state(&search, token_count), '/'});
    visit_queue(&search);

    search.is_past_plain = true;
    const struct edge *edges = (const void *)search.awkward_edges.data;
    size_t edge_count = buffer_len(&search.awkward_edges) / sizeof *edges;
    for (size_t i = 0; i < edge_count && space->budget->steps; i++)
        follow(&search, edges[i]);
    visit_queue(&search);

    map_free(&search.states, NULL);
    map_free(&search.classes, NULL);
    buffer_free(&search.awkward_edges);
    return space->budget->steps > 0;
}

void path_space_free(struct path_space *space)
{
    map_free(&space->globs, NULL);
    buffer_free(&space->tokens);
    buffer_free(&space->classes);
}

const struct path_class *path_space_class(const struct path_space *space, size_t index)
{
    assert(index >= CLASS_FIRST_PATH && index < space->class_count);
    return ((const struct path_class *const *)(const void *)space->classes.data)[index];
}

void path_space_write_member(const struct path_space *space, size_t index, struct buffer *out)
{
    if (index < CLASS_FIRST_PATH) {
        buffer_add(out, index == CLASS_ASTERISK ? S("*") : S("/x/../y"));
        return;
    }
    const struct path_state *member = path_space_class(space, index)->member;
    char *text = buffer_reserve(out, member->len);
    for (const struct path_state *state = member; state->parent; state = state->parent)
        text[state->len - 1] = state->byte;
    buffer_commit(out, member->len);
}

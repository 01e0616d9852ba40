#include "run/environment.h"

#include <stdlib.h>
#include <unistd.h>

#include "ca/trust.h"
#include "secrets/source.h"

enum {
    TELLING_LEN = 8 /* a shorter value turns up inside other text by chance */
};

static struct guarded *values_of(const struct environment *environment, size_t *count)
{
    *count = buffer_len(&environment->values) / sizeof(struct guarded);
    return (void *)environment->values.data;
}

void environment_withhold(struct environment *environment, const struct source *source)
{
    if (source->kind == SOURCE_ENV)
        map_put(&environment->sources, slice_of(source->name), environment);
    struct guarded value = {0};
    if (source->kind > SOURCE_TEXT && !source_is_slow(source) && !source_stamp(source).is_pipe &&
        source_read(source, &value, &(struct error){0}))
        buffer_add(&environment->values, slice_make(&value, sizeof value));
}

bool environment_shows_secret(const struct environment *environment, const char *text)
{
    size_t count;
    const struct guarded *values = values_of(environment, &count);
    for (size_t i = 0; i < count; i++)
        if (values[i].len < TELLING_LEN
                ? slice_equal(slice_of(text), guarded_view(&values[i]))
                : memmem(text, strlen(text), values[i].data, values[i].len) != NULL)
            return true;
    return false;
}

static void forget_values(struct environment *environment)
{
    size_t count;
    struct guarded *values = values_of(environment, &count);
    for (size_t i = 0; i < count; i++)
        guarded_wipe(&values[i]);
    buffer_free(&environment->values);
}

struct builder {
    struct environment *environment;
    struct map names;
};

/* The first value for a name counts. */
static void add(void *context, struct slice name, struct slice value)
{
    struct builder *builder = context;
    if (map_get(&builder->names, name))
        return;
    map_put(&builder->names, name, builder);
    const char *entry =
        arena_printf(&builder->environment->arena, "%.*s=%.*s", SLICE_ARG(name), SLICE_ARG(value));
    buffer_add(&builder->environment->entries, slice_make(&entry, sizeof entry));
}

/* No proxy can be reached from inside, and none is needed. */
static bool names_proxy(struct slice name)
{
    static const char *const names[] = {"http_proxy", "https_proxy", "ftp_proxy", "all_proxy"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (slice_equal_nocase(name, slice_of(names[i])))
            return true;
    return false;
}

static void add_trust(struct builder *builder, const struct policy *policy, const char *folder)
{
    /* The caller's settings for these are merged with Postern's as a policy's would be. */
    static const char *const merged[] = {"JAVA_TOOL_OPTIONS", "GIT_CONFIG_COUNT"};
    struct buffer list = {0};
    for (const struct variable *v = policy->variables; v; v = v->next)
        buffer_add(&list, slice_make(&(struct trust_variable){v->name, v->value},
                                     sizeof(struct trust_variable)));
    for (size_t i = 0; i < COUNT_OF(merged); i++) {
        const char *value = getenv(merged[i]);
        struct trust_variable variable = {slice_of(merged[i]), slice_of(value)};
        if (value && !environment_shows_secret(builder->environment, value))
            buffer_add(&list, slice_make(&variable, sizeof variable));
    }
    struct trust trust = {.variables = (void *)list.data,
                          buffer_len(&list) / sizeof(struct trust_variable)};
    trust_each_variable(&trust, folder, add, builder);
    buffer_free(&list);
}

char **environment_build(struct environment *environment, const struct policy *policy,
                         const char *trust_folder, bool is_quiet)
{
    struct builder builder = {environment};
    add_trust(&builder, policy, trust_folder);
    for (char **entry = environ; *entry; entry++) {
        struct slice value = slice_of(*entry);
        struct slice name = slice_split(&value, '=');
        if (map_get(&environment->sources, name) || map_get(&builder.names, name) ||
            names_proxy(name))
            continue;
        if (!environment_shows_secret(environment, value.len ? value.data : ""))
            add(&builder, name, value);
        else if (!is_quiet)
            report("the variable %.*s holds a secret, so the command does not get it",
                   SLICE_ARG(name));
    }
    map_free(&builder.names, NULL);
    forget_values(environment);
    buffer_add(&environment->entries, slice_make(&(char *){NULL}, sizeof(char *)));
    return (void *)environment->entries.data;
}

void environment_free(struct environment *environment)
{
    forget_values(environment);
    map_free(&environment->sources, NULL);
    buffer_free(&environment->entries);
    arena_free(&environment->arena);
}

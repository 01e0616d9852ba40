/* A flag's value is WORD[,KEY=VALUE...], and becomes one group of a policy's tree. So it has the
 * file's keys and the file's validator, and no part of it is parsed as the file's syntax. */
#include "run/grants.h"

#include <stdlib.h>

#include "rules/judge.h"
#include "rules/setting.h"
#include "rules/syntax.h"
#include "secrets/source.h"

enum {
    POLICY_LINE = 1 /* each flag has a later "line" of its own, for errors to name it by */
};

struct draft {
    struct grants *grants;
    const struct run_request *request;
    struct slice name;
    config_t tree;
    struct fields_by_line places;
    struct reader reader;
};

static void set_lines(config_setting_t *s, unsigned line)
{
    s->line = line;
    for (int i = 0; config_setting_is_aggregate(s) && i < config_setting_length(s); i++)
        set_lines(config_setting_get_elem(s, (unsigned)i), line);
}

static const char *copy(struct draft *draft, struct slice text)
{
    return arena_copy(&draft->grants->arena, text).data;
}

static void set_value(struct draft *draft, config_setting_t *s, struct slice value)
{
    if (config_setting_type(s) == CONFIG_TYPE_BOOL)
        config_setting_set_bool(s, slice_equal(value, S("true")));
    else
        config_setting_set_string(s, copy(draft, value));
}

/* A key that is given again makes a list. False if `key` cannot be one. */
static bool add_member(struct draft *draft, config_setting_t *group, const char *key,
                       struct slice value)
{
    config_setting_t *parent = config_setting_get_member(group, key);
    if (parent && config_setting_type(parent) == CONFIG_TYPE_STRING) {
        const char *first = copy(draft, slice_of(config_setting_get_string(parent)));
        config_setting_remove(group, key);
        parent = config_setting_add(group, key, CONFIG_TYPE_LIST);
        config_setting_set_string_elem(parent, -1, first);
    }
    int type = slice_is_among(value, "true false") ? CONFIG_TYPE_BOOL : CONFIG_TYPE_STRING;
    config_setting_t *s =
        parent ? config_setting_add(parent, NULL, type) : config_setting_add(group, key, type);
    if (s)
        set_value(draft, s, value);
    return s != NULL;
}

/* The flag is named without its value, which may hold a key that was pasted by mistake. */
static unsigned add_place(struct draft *draft, const char *flag, size_t index, size_t count)
{
    draft->places.names[draft->places.count] =
        count == 1 ? flag : arena_printf(&draft->grants->arena, "%s number %zu", flag, index + 1);
    return (unsigned)draft->places.count++;
}

static config_setting_t *add_group(struct draft *draft, config_t *tree, const char *list_name,
                                   const char *first_key, struct slice text, unsigned line)
{
    config_setting_t *root = config_root_setting(tree);
    config_setting_t *list = config_setting_get_member(root, list_name);
    list = list ? list : config_setting_add(root, list_name, CONFIG_TYPE_LIST);
    config_setting_t *group = config_setting_add(list, NULL, CONFIG_TYPE_GROUP);

    set_value(draft, config_setting_add(group, first_key, CONFIG_TYPE_STRING),
              slice_split(&text, ','));
    while (text.len) {
        struct slice value = slice_split(&text, ',');
        bool has_value = slice_has_any(value, "=");
        struct slice key = slice_split(&value, '=');
        if (!has_value || !key.len || !slice_is_word(key, "_") ||
            !add_member(draft, group, copy(draft, key), value))
            reader_fail_at(&draft->reader, line,
                           "expected KEY=VALUE after each comma; for several, repeat the flag");
    }
    set_lines(group, line);
    return group;
}

static struct policy *compile(struct draft *draft, config_t *tree)
{
    return draft->reader.failed
               ? NULL
               : policy_read(&draft->reader, config_root_setting(tree), draft->name);
}

static bool is_set(const char *variable)
{
    return slice_of(getenv(variable)).len > 0;
}

static bool has_usable_value(const char *variable, struct error *error)
{
    struct guarded value = {0};
    bool ok = source_read(&(struct source){SOURCE_ENV, variable}, &value, error);
    guarded_wipe(&value);
    return ok;
}

static void take_variable(struct draft *draft, struct slice secret, const char *variable,
                          unsigned line)
{
    /* "--secret $KEY@HOST" is an easy slip, and its error must not show the key. */
    bool is_shown = slice_equal(slice_of(variable),
                                arena_copy_upper(&draft->grants->arena, slice_of(variable))) &&
                    strlen(variable) <= 32;
    struct error cause;
    if (!is_variable_name(slice_of(variable)) || (!is_set(variable) && !is_shown))
        reader_fail_at(&draft->reader, line,
                       "expected the name of a variable that is set, written with no $");
    else if (!is_set(variable))
        reader_fail_at(&draft->reader, line, "the variable %s is not set", variable);
    else if (!has_usable_value(variable, &cause))
        reader_fail_at(&draft->reader, line, "the variable %s: %s", variable, cause.text);
    else
        map_put(&draft->grants->variables, secret, (void *)copy(draft, slice_of(variable)));
}

/* A preset has one secret, and its variables are those in which that is usually found. */
static void find_preset_secret(struct draft *draft, const struct policy *preset, bool is_named,
                               unsigned line)
{
    struct slice secret = preset->bindings[0].secret;
    const struct config *file = draft->request->file;
    if (file && config_find_secret(file, secret))
        return;
    if (is_named || !preset->variables) {
        take_variable(draft, secret, secret.data, line);
        return;
    }
    const struct variable *usual = preset->variables;
    while (usual && !is_set(usual->name.data))
        usual = usual->next;
    if (usual)
        take_variable(draft, secret, usual->name.data, line);
    else
        reader_fail_at(&draft->reader, line,
                       "%s needs its key in %s, which is not set; add ,secret=VARIABLE to name "
                       "another, or ,secret=false to send none",
                       preset->bindings[0].preset, preset->variables->name.data);
}

static void add_use(struct draft *draft, struct slice text, unsigned line)
{
    config_t alone;
    config_init(&alone);
    setting entry = add_group(draft, &alone, "use", "preset", text, line);
    struct policy *preset = compile(draft, &alone);
    if (preset && preset->binding_count)
        find_preset_secret(draft, preset, setting_member(entry, "secret") != NULL, line);
    policy_free(preset);
    config_destroy(&alone);
    add_group(draft, &draft->tree, "use", "preset", text, line);
}

static bool sets_variable(const struct policy *policy, struct slice name)
{
    const struct variable *variable = policy->variables;
    while (variable && !slice_equal(variable->name, name))
        variable = variable->next;
    return variable != NULL;
}

/* The host is allowed whole, unless what has been read `so_far` allows some of it. */
static void add_secret(struct draft *draft, const struct policy *so_far, struct slice text,
                       unsigned line)
{
    const char *variable = copy(draft, slice_split(&text, '@'));
    if (text.len == 0)
        reader_fail_at(&draft->reader, line, "expected VAR@HOST, such as API_KEY@api.example.com");
    struct slice secret = slice_of(arena_printf(&draft->grants->arena, "env-%s", variable));
    take_variable(draft, secret, variable, line);

    config_setting_t *binding = add_group(draft, &draft->tree, "credentials", "host", text, line);
    if (setting_member(binding, "secret"))
        reader_fail_at(&draft->reader, line,
                       "it takes no secret=, since the variable is the secret");
    if (setting_member(binding, "networks"))
        reader_fail_at(&draft->reader, line, "networks= is a rule's key; give it to --allow");
    add_member(draft, binding, "secret", secret);
    if (!sets_variable(so_far, slice_of(variable)))
        add_member(draft, binding, "env", slice_of(variable));
    set_lines(binding, line);

    struct host_pattern host = setting_host(&draft->reader, setting_member(binding, "host"), false);
    struct destination to = {host.scheme, host.name, host.port};
    if (!draft->reader.failed && !judge_destination(so_far, &to).rule)
        add_group(draft, &draft->tree, "allow", "host", slice_split(&text, ','), line);
}

static void add_flags(struct draft *draft)
{
    struct words uses = draft->request->uses;
    struct words allows = draft->request->allows;
    struct words secrets = draft->request->secrets;
    for (size_t i = 0; i < uses.count; i++)
        add_use(draft, uses.items[i], add_place(draft, "--use", i, uses.count));
    for (size_t i = 0; i < allows.count; i++)
        add_group(draft, &draft->tree, "allow", "host", allows.items[i],
                  add_place(draft, "--allow", i, allows.count));

    struct policy *so_far = secrets.count ? compile(draft, &draft->tree) : NULL;
    for (size_t i = 0; so_far && i < secrets.count; i++)
        add_secret(draft, so_far, secrets.items[i], add_place(draft, "--secret", i, secrets.count));
    policy_free(so_far);
}

static const struct policy *find_policy(const struct run_request *request, struct error *error)
{
    const struct config *file = request->file;
    struct spelling spelling = {.typed = slice_of(request->policy)};
    const struct policy *policy = config_find_policy(file, spelling.typed);
    for (size_t i = 0; i < file->policy_count; i++)
        spelling_consider(&spelling, file->policies[i]->name);
    if (!policy && spelling.nearest.len)
        error_set(error, "%s has no policy \"%s\"; did you mean \"%s\"?", file->path,
                  request->policy, spelling.nearest.data);
    else if (!policy)
        error_set(error, "%s has no policy \"%s\", nor any other", file->path, request->policy);
    return policy;
}

bool grants_read(struct grants *grants, const struct run_request *request, struct error *error)
{
    const struct policy *base = request->policy ? find_policy(request, error) : NULL;
    struct draft draft = {grants, request, base ? base->name : S("run")};
    if ((request->policy && !base) || !syntax_parse(&draft.tree, base ? base->text : S(""), error))
        return false;
    set_lines(config_root_setting(&draft.tree), POLICY_LINE);

    size_t flags = request->uses.count + request->allows.count + request->secrets.count;
    draft.places =
        (struct fields_by_line){ARENA_NEW(&grants->arena, const char *, POLICY_LINE + 1 + flags),
                                POLICY_LINE + 1, .arena = &grants->arena};
    draft.places.names[0] = draft.places.names[POLICY_LINE] = "--policy";
    draft.reader = (struct reader){&grants->arena, error, .json = &draft.places};

    add_flags(&draft);
    grants->policy = compile(&draft, &draft.tree);
    config_destroy(&draft.tree);
    return grants->policy || FAIL_CONTEXT(error, "%s", draft.places.blamed);
}

void grants_free(struct grants *grants)
{
    policy_free(grants->policy);
    map_free(&grants->variables, NULL);
    arena_free(&grants->arena);
}

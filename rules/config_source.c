/* Where a value is kept: a file, a variable, a systemd credential, a command, or Vault. */
#include "base/encode.h"
#include "rules/config_parts.h"

enum {
    FILE_GRACE_MS = 5000,
    SLOW_GRACE_MS = 5 * 60 * 1000,
    COMMAND_REFRESH_MS = 5 * 60 * 1000,
    VAULT_REFRESH_MS = 60 * 1000,
    REFRESH_MIN_MS = 1000
};

static const char *const source_keys[] = {
    [SOURCE_FILE] = "file",       [SOURCE_SYSTEMD] = "systemd", [SOURCE_ENV] = "env",
    [SOURCE_COMMAND] = "command", [SOURCE_VAULT] = "vault",
};

void config_add_vault_path(struct reader *reader, setting s, struct slice path, struct buffer *out)
{
    slice_strip_prefix(&path, S("/"));
    do {
        struct slice segment = slice_split(&path, '/');
        if (segment.len == 0 || slice_is_among(segment, ". .."))
            reader_fail(reader, s, "a path in Vault has no empty, \".\" or \"..\" segment");
        buffer_add_char(out, '/');
        encode_percent(out, segment);
    } while (path.len);
}

static void read_vault_place(struct reader *reader, setting group, const struct config *config,
                             struct source *source)
{
    setting s = setting_member(group, "vault");
    setting mount = setting_member(group, "mount");
    struct slice path = setting_word(reader, s);
    slice_strip_prefix(&path, S("/"));
    struct slice engine = mount ? setting_word(reader, mount) : slice_split(&path, '/');
    if (!config->vault.login)
        reader_fail(reader, s,
                    "this needs the file's own \"vault\" group, with a URL and a login "
                    "that is not itself kept in Vault");
    if (path.len == 0)
        reader_fail(reader, s, "\"vault\" is a mount and a path, such as \"secret/agents/llm\"");

    struct buffer target = {0};
    config_add_vault_path(reader, s, engine, &target);
    buffer_add(&target, S("/data"));
    config_add_vault_path(reader, s, path, &target);
    source->name = arena_copy(reader->arena, buffer_view(&target)).data;
    source->field = setting_word(reader, setting_require(reader, group, "field")).data;
    buffer_free(&target);
}

static void read_command(struct reader *reader, setting s, struct source *source)
{
    struct words *words = &source->command;
    words->count = setting_item_count(s);
    words->items = ARENA_NEW(reader->arena, struct slice, words->count);
    for (size_t i = 0; i < words->count; i++)
        words->items[i] = (i ? setting_text : setting_word)(reader, setting_item(s, i));

    if (words->count == 0 || (words->count == 1 && slice_has_any(words->items[0], " ")))
        reader_fail(
            reader, s,
            "\"command\" is a program and each of its arguments, in quotes of their own; no "
            "shell reads it");
    else if (slice_starts_with(words->items[0], S("~")))
        reader_fail(reader, s, "\"~\" is not expanded; write the whole path");
    source->name = words->count ? words->items[0].data : "";
}

static void read_place(struct reader *reader, setting group, struct config *config,
                       struct source *source)
{
    setting s = setting_member(group, source_keys[source->kind]);
    if (source->kind == SOURCE_FILE)
        source->name = config_read_path(reader, config, s, NULL);
    else if (source->kind == SOURCE_COMMAND)
        read_command(reader, s, source);
    else if (source->kind == SOURCE_VAULT)
        read_vault_place(reader, group, config, source);
    else
        source->name = setting_word(reader, s).data;

    struct slice name = slice_of(source->name);
    if (source->kind == SOURCE_ENV && !is_variable_name(name))
        reader_fail(reader, s, "\"env\" is a variable's name, without \"$\", not its value");
    if (source->kind == SOURCE_SYSTEMD && (slice_has_any(name, "/:") || name.data[0] == '.'))
        reader_fail(reader, s, "\"systemd\" is a credential's name, not its path");
}

static void refuse_key(struct reader *reader, setting group, const char *key, const char *needs)
{
    if (setting_member(group, key))
        reader_fail(reader, setting_member(group, key), "\"%s\" applies only to %s", key, needs);
}

static void read_times(struct reader *reader, setting group, struct source *source)
{
    setting refresh = setting_member(group, "refresh");
    source->refresh_ms = setting_duration(
        reader, refresh, source->kind == SOURCE_VAULT ? VAULT_REFRESH_MS : COMMAND_REFRESH_MS);
    if (source->refresh_ms < REFRESH_MIN_MS)
        reader_fail(reader, refresh, "\"refresh\" must be at least 1s");
    source->grace_ms = setting_duration(reader, setting_member(group, "grace"),
                                        source_is_slow(source) ? SLOW_GRACE_MS : FILE_GRACE_MS);
}

struct source config_read_source(struct reader *reader, setting group, struct config *config)
{
    struct source source = {0};
    size_t count = 0;
    for (enum source_kind kind = SOURCE_FILE; kind <= SOURCE_VAULT; kind++) {
        if (setting_member(group, source_keys[kind])) {
            source.kind = kind;
            count++;
        }
    }
    if (count != 1) {
        reader_fail(reader, group,
                    "a secret comes from one of \"file\", \"env\", \"systemd\", \"command\" and "
                    "\"vault\"");
        return (struct source){0};
    }

    read_place(reader, group, config, &source);
    read_times(reader, group, &source);
    if (source.kind != SOURCE_VAULT) {
        refuse_key(reader, group, "field", "\"vault\"");
        refuse_key(reader, group, "mount", "\"vault\"");
    }
    if (!source_is_slow(&source))
        refuse_key(reader, group, "refresh", "\"command\" and \"vault\"");
    if (source.kind == SOURCE_ENV)
        refuse_key(reader, group, "grace", "a source that can change");
    return source;
}

struct source config_read_part(struct reader *reader, setting s, struct config *config,
                               enum part_form form)
{
    if (!s)
        return (struct source){0};
    if (form == FORM_ID && !config_setting_is_group(s))
        return (struct source){SOURCE_TEXT, setting_word(reader, s).data};
    if (!config_setting_is_group(s))
        reader_fail(reader, s, "\"%s\" takes a source, such as { file = \"PATH\"; }, not a value",
                    config_setting_name(s));
    setting_check_group(reader, s, SOURCE_KEYS);
    struct source source = config_read_source(reader, s, config);
    source.is_document = form == FORM_DOCUMENT;
    return source;
}

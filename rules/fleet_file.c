#include "rules/fleet_file.h"

#include "rules/config_parts.h"
#include "rules/syntax.h"

static void read_policies(struct reader *reader, setting group, struct fleet_file *file)
{
    setting_check_group(reader, group, NULL);
    file->policies = ARENA_NEW(reader->arena, struct policy *, setting_member_count(group));
    for (size_t i = 0; i < setting_member_count(group) && !reader->failed; i++) {
        setting s = setting_member_at(group, i);
        struct policy *policy = policy_read(reader, s, slice_of(config_setting_name(s)));
        if (policy)
            file->policies[file->policy_count++] = policy;
    }
}

static const char *read_name(struct reader *reader, setting group, const char *key,
                             const char *rule)
{
    setting s = setting_require(reader, group, key);
    struct slice name = setting_word(reader, s);
    if (!sandbox_id_is_valid(name))
        reader_fail(reader, s, "%s", rule);
    return name.data;
}

static void read_entry(struct reader *reader, setting s, struct fleet_file_entry *entry)
{
    setting_check_group(reader, s, SANDBOX_KEYS " gateway");
    entry->line = setting_line(s);
    entry->id = read_name(reader, s, "id", SANDBOX_ID_RULE);
    entry->gateway = read_name(reader, s, "gateway", GATEWAY_NAME_RULE);
    if (reader->failed)
        return;
    entry->definition = setting_to_json(reader, s);
    json_object_del(entry->definition, "id");
    json_object_del(entry->definition, "gateway");
}

static void read_sandboxes(struct reader *reader, setting list, struct fleet_file *file)
{
    struct map by_id = {0};
    file->sandboxes = ARENA_NEW(reader->arena, struct fleet_file_entry, setting_item_count(list));
    while (file->sandbox_count < setting_item_count(list) && !reader->failed) {
        setting s = setting_item(list, file->sandbox_count);
        struct fleet_file_entry *entry = &file->sandboxes[file->sandbox_count++];
        read_entry(reader, s, entry);
        const struct fleet_file_entry *namesake = map_get(&by_id, slice_of(entry->id));
        if (namesake)
            reader_fail(reader, s, "the id %s is already used on line %u", entry->id,
                        namesake->line);
        map_put(&by_id, slice_of(entry->id), entry);
    }
    map_free(&by_id, NULL);
}

bool fleet_file_parse(struct fleet_file *file, struct slice text, struct error *error)
{
    *file = (struct fleet_file){0};
    struct reader reader = {.arena = &file->arena, .error = error};
    config_t tree;
    if (!syntax_parse(&tree, text, error))
        return false;

    setting root = config_root_setting(&tree);
    if (setting_member(root, "secrets"))
        reader_fail(&reader, setting_member(root, "secrets"),
                    "\"secrets\" belongs in each gateway's own file; none is kept in etcd");
    config_check_root(&reader, root, "version policies sandboxes");
    read_policies(&reader, setting_member(root, "policies"), file);
    read_sandboxes(&reader, setting_member(root, "sandboxes"), file);
    config_destroy(&tree);
    return !reader.failed;
}

void fleet_file_free(struct fleet_file *file)
{
    for (size_t i = 0; i < file->policy_count; i++)
        policy_free(file->policies[i]);
    for (size_t i = 0; i < file->sandbox_count; i++)
        json_decref(file->sandboxes[i].definition);
    arena_free(&file->arena);
}

/* The repositories and permissions that a GitHub App's token is limited to. */
#include "rules/setting.h"

enum {
    REPOSITORIES_MAX = 100,
    REPOSITORY_LEN_MAX = 100,
    PERMISSIONS_MAX = 64
};

static const char *const levels[] = {
    [LEVEL_READ] = "read", [LEVEL_WRITE] = "write", [LEVEL_ADMIN] = "admin"};

const char *level_name(enum level level)
{
    return levels[level];
}

static bool has_repository(const struct grant *grant, struct slice name)
{
    for (size_t i = 0; i < grant->repositories.count; i++)
        if (slice_equal_nocase(grant->repositories.items[i], name))
            return true;
    return false;
}

static bool has_permission(const struct grant *grant, const struct permission *wanted)
{
    for (size_t i = 0; i < grant->permission_count; i++)
        if (slice_equal(grant->permissions[i].name, wanted->name))
            return grant->permissions[i].level >= wanted->level;
    return false;
}

bool grant_includes(const struct grant *outer, const struct grant *inner)
{
    bool includes = (inner->repositories.count || !outer->repositories.count) &&
                    (inner->permission_count || !outer->permission_count);
    for (size_t i = 0; includes && outer->repositories.count && i < inner->repositories.count; i++)
        includes = has_repository(outer, inner->repositories.items[i]);
    for (size_t i = 0; includes && outer->permission_count && i < inner->permission_count; i++)
        includes = has_permission(outer, &inner->permissions[i]);
    return includes;
}

struct grant grant_or_else(const struct grant *grant, const struct grant *fallback)
{
    const struct grant *permitting = grant->permission_count ? grant : fallback;
    return (struct grant){
        .repositories = (grant->repositories.count ? grant : fallback)->repositories,
        .permissions = permitting->permissions,
        .permission_count = permitting->permission_count,
    };
}

static void read_repositories(struct reader *reader, setting list, struct grant *grant)
{
    grant->repositories = setting_words(reader, list);
    if (list && (grant->repositories.count == 0 || grant->repositories.count > REPOSITORIES_MAX))
        reader_fail(reader, list, "\"repositories\" takes 1 to %d names", REPOSITORIES_MAX);
    for (size_t i = 0; i < grant->repositories.count; i++) {
        struct slice name = grant->repositories.items[i];
        if (name.len > REPOSITORY_LEN_MAX || !slice_is_word(name, "._-"))
            reader_fail(reader, list,
                        "a repository is named without its owner, who is the installation's, and "
                        "with no wildcard");
    }
}

static enum level read_level(struct reader *reader, setting s)
{
    struct slice word = setting_word(reader, s);
    for (enum level level = LEVEL_READ; level <= LEVEL_ADMIN; level++)
        if (slice_equal_nocase(word, slice_of(levels[level])))
            return level;
    reader_fail(reader, s, "a permission is \"read\", \"write\" or \"admin\"");
    return LEVEL_READ;
}

static void read_permissions(struct reader *reader, setting group, struct grant *grant)
{
    setting_check_group(reader, group, NULL);
    grant->permission_count = setting_member_count(group);
    if (group && (grant->permission_count == 0 || grant->permission_count > PERMISSIONS_MAX))
        reader_fail(reader, group,
                    "\"permissions\" takes 1 to %d, such as { contents = \"read\"; }",
                    PERMISSIONS_MAX);
    grant->permissions = ARENA_NEW(reader->arena, struct permission, grant->permission_count);
    for (size_t i = 0; i < grant->permission_count; i++) {
        setting s = setting_member_at(group, i);
        grant->permissions[i].name = arena_copy(reader->arena, slice_of(config_setting_name(s)));
        grant->permissions[i].level = read_level(reader, s);
    }
}

struct grant grant_read(struct reader *reader, setting group)
{
    struct grant grant = {0};
    read_repositories(reader, setting_member(group, "repositories"), &grant);
    read_permissions(reader, setting_member(group, "permissions"), &grant);

    struct buffer text = {0};
    grant_write(&grant, &text);
    grant.text = arena_copy(reader->arena, buffer_view(&text));
    buffer_free(&text);
    return grant;
}

#include "secrets/vault.h"

#include <errno.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/file.h"
#include "rules/digest.h"
#include "secrets/secret.h"

#define REVOCATIONS_SIZE_MAX (16 * MIB)

static const char *revocations_path(const struct vault *vault, struct arena *arena)
{
    return arena_printf(arena, "%s/revoked", vault->config->state_dir);
}

static struct slice take_digest(struct slice *lines)
{
    struct slice line = slice_split(lines, '\n');
    return slice_split(&line, ' ');
}

static bool read_revocations(struct vault *vault, struct error *error)
{
    struct arena arena = {0};
    const char *path = revocations_path(vault, &arena);
    bool ok = file_read(path, REVOCATIONS_SIZE_MAX, &vault->revocations, error) ||
              errno == ENOENT || errno == ENOTDIR;
    struct slice text = buffer_view(&vault->revocations);
    bool is_whole = !text.len || slice_ends_with(text, S("\n"));
    while (ok && text.len)
        ok = (take_digest(&text).len == sizeof(struct digest) - 1 && is_whole) ||
             FAIL(error, "%s is damaged; each line is a revoked value's SHA-256, and a name", path);
    arena_free(&arena);
    return ok;
}

static void drop_if_revoked(const struct vault *vault, struct vault_entry *entry)
{
    if (buffer_len(&entry->value) == 0)
        return;
    struct digest digest = digest_of(buffer_view(&entry->value));
    entry->is_revoked = false;
    for (struct slice lines = buffer_view(&vault->revocations); lines.len;)
        entry->is_revoked |= slice_equal(take_digest(&lines), slice_of(digest.text));
    if (entry->is_revoked)
        buffer_wipe(&entry->value);
}

bool vault_refresh(struct vault *vault, struct vault_entry *entry, struct error *error)
{
    if (buffer_len(&entry->value))
        return true;
    bool is_read =
        !vault->reads_pipes && secret_is_pipe(entry->source)
            ? FAIL(error, "secret %s: a pipe is read only at the start", entry->source->name)
            : secret_load(entry->source, &entry->value, error);
    drop_if_revoked(vault, entry);
    return is_read || entry->is_revoked;
}

/* For a source that cannot be read. Deleting a leaked key must not stop reloads and restarts. */
static bool was_revoked(const struct vault *vault, const struct vault *earlier, struct slice name)
{
    if (earlier) {
        const struct vault_entry *entry = vault_find(earlier, name);
        return entry && entry->is_revoked;
    }
    for (struct slice lines = buffer_view(&vault->revocations); lines.len;) {
        struct slice line = slice_split(&lines, '\n');
        slice_split(&line, ' ');
        if (slice_equal(line, name))
            return true;
    }
    return false;
}

static void carry_over(struct vault_entry *entry, const struct vault *earlier)
{
    const struct vault_entry *before = vault_find(earlier, slice_of(entry->source->name));
    if (before && secret_is_pipe(entry->source) &&
        slice_equal(slice_of(before->source->file), slice_of(entry->source->file))) {
        buffer_add(&entry->value, buffer_view(&before->value));
        entry->is_revoked = before->is_revoked;
    }
}

bool vault_open(struct vault *vault, const struct config *config, const struct vault *earlier,
                struct error *error)
{
    *vault = (struct vault){config, alloc_zeroed(config->secret_count * sizeof *vault->entries)};
    if (earlier)
        buffer_add(&vault->revocations, buffer_view(&earlier->revocations));
    else if (!read_revocations(vault, error))
        return false;

    for (size_t i = 0; i < config->secret_count; i++) {
        struct error of_no_concern_yet;
        struct vault_entry *entry = &vault->entries[i];
        entry->source = &config->secrets[i];
        if (earlier)
            carry_over(entry, earlier);
        if (!vault_refresh(vault, entry, &of_no_concern_yet))
            entry->is_revoked = was_revoked(vault, earlier, slice_of(entry->source->name));
    }
    return true;
}

void vault_free(struct vault *vault)
{
    for (size_t i = 0; vault->config && i < vault->config->secret_count; i++)
        buffer_wipe(&vault->entries[i].value);
    free(vault->entries);
    buffer_free(&vault->revocations);
    *vault = (struct vault){0};
}

struct vault_entry *vault_find(const struct vault *vault, struct slice name)
{
    const struct secret_source *source = config_find_secret(vault->config, name);
    return source ? &vault->entries[source - vault->config->secrets] : NULL;
}

bool vault_revoke(struct vault *vault, struct vault_entry *entry, struct error *error)
{
    if (buffer_len(&entry->value))
        buffer_printf(&vault->revocations, "%s %s\n", digest_of(buffer_view(&entry->value)).text,
                      entry->source->name);
    for (size_t i = 0; i < vault->config->secret_count; i++)
        drop_if_revoked(vault, &vault->entries[i]);

    struct arena arena = {0};
    bool ok = file_replace(revocations_path(vault, &arena), buffer_view(&vault->revocations), 0600,
                           error);
    arena_free(&arena);
    return ok;
}

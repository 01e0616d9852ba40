/* Following one source: when to read it, and how long its last value outlives a failure. */
#include "secrets/command.h"
#include "secrets/parts.h"

enum {
    EXPIRED_RETRY_MS = 5000
};

static struct keyring *keyring_of(const struct feed *feed)
{
    return feed->entry->keyring;
}

static uint64_t now_for(const struct feed *feed)
{
    return loop_now(keyring_of(feed)->loop);
}

static void succeed(struct feed *feed, struct guarded *value)
{
    struct digest digest = digest_of(guarded_view(value));
    if (!feed->has_value || strcmp(digest.text, feed->digest.text) != 0) {
        guarded_move(&feed->fresh, value);
        feed->digest = digest;
        feed->has_value = feed->has_news = true;
    }
    guarded_wipe(value);
    feed->failures = 0;
    feed->read_at = now_for(feed);
    feed->due =
        source_is_slow(feed->source) ? feed->read_at + feed->source->refresh_ms : UINT64_MAX;
}

static void lose_value(struct feed *feed)
{
    guarded_wipe(&feed->fresh);
    feed->has_value = false;
}

static void fail(struct feed *feed, const char *problem)
{
    /* A file that was never there may be one that nothing needs. */
    bool is_news = !feed->failures || strcmp(problem, feed->problem.text) != 0;
    if (is_news && (feed->has_value || source_is_slow(feed->source)))
        report("secret %s: %s", feed->entry->spec->name, problem);

    error_set(&feed->problem, "%s", problem);
    if (feed->failures++ == 0)
        feed->failing_since = now_for(feed);
    feed->due = now_for(feed) + backoff_ms(feed->failures);
}

static void take_text(struct feed *feed, struct slice text, const char *problem)
{
    struct guarded value = {0};
    struct error error;
    if (!problem && source_take_value(feed->source, text, &value, &error))
        succeed(feed, &value);
    else
        fail(feed, problem ? problem : error.text);
    keyring_wake(keyring_of(feed));
}

static void on_command_done(void *context, struct slice output, const char *problem)
{
    struct feed *feed = context;
    feed->command = NULL;
    take_text(feed, output, problem);
}

static void run_command(struct feed *feed)
{
    struct keyring *keyring = keyring_of(feed);
    feed->is_wanted = false;
    feed->command =
        command_start(keyring->loop, keyring->config, feed->source->command, on_command_done, feed);
}

static struct keyring_entry *vault_login(const struct feed *feed)
{
    const struct keyring *keyring = keyring_of(feed);
    return keyring_find(keyring, slice_of(keyring->config->vault.login->name));
}

static struct token_view want_vault_token(const struct feed *feed, uint64_t rejected)
{
    struct keyring_entry *login = vault_login(feed);
    if (login->state == SECRET_READY && login->spec->kind == SECRET_APPROLE)
        return entry_want_token(login, S(""), NULL, rejected);
    return (struct token_view){.state = login->state,
                               .value = guarded_view(&login->material[PART_MAIN])};
}

static void on_vault_answer(void *context, const struct fetched *result)
{
    struct feed *feed = context;
    const json_t *data = json_object_get(json_object_get(result->json, "data"), "data");
    const json_t *field = json_object_get(data, feed->source->field);
    feed->fetch = NULL;
    if (result->status == 403)
        want_vault_token(feed, feed->login);

    struct error error;
    const char *problem = result->problem;
    if (result->status == 404 || (!problem && !field)) {
        error_set(&error, "Vault has no %s, or no field %s in it; is the engine KV version 2?",
                  feed->source->name + 1, feed->source->field);
        problem = error.text;
        lose_value(feed);
    } else if (!problem && !json_is_string(field)) {
        problem = "its field in Vault is not a string";
    }
    take_text(feed, json_text(data, feed->source->field), problem);
}

static void ask_vault(struct feed *feed)
{
    struct keyring *keyring = keyring_of(feed);
    struct token_view token = want_vault_token(feed, 0);
    if (token.state == SECRET_PENDING)
        return; /* it is still due */
    feed->is_wanted = false;
    if (token.state != SECRET_READY) {
        struct error error;
        const struct keyring_entry *login = vault_login(feed);
        error_set(&error, "there is no login to Vault%s%s", login->is_valid ? "" : ": ",
                  login->is_valid ? "" : login->problem.text);
        fail(feed, error.text);
        return;
    }

    struct arena arena = {0};
    struct fetch_request request = {keyring->config->vault.url};
    request.url.target = slice_of(
        arena_printf(&arena, "%.*s/v1%s", SLICE_ARG(request.url.target), feed->source->name));
    fields_add(&request.fields, &arena, (struct field){S("X-Vault-Token"), token.value});
    keyring_add_vault_fields(keyring, &request.fields, &arena);
    feed->login = token.serial;
    feed->fetch = fetch_start(&keyring->fetcher, &request, on_vault_answer, feed);
    arena_free(&arena);
}

void feed_read(struct feed *feed, bool reads_pipes)
{
    if (source_is_slow(feed->source)) {
        feed->due = 0;
        feed->is_wanted = true;
        return;
    }
    feed->stamp = source_stamp(feed->source);
    feed->is_changing = false;
    feed->was_piped &= feed->stamp.is_pipe;

    struct guarded value = {0};
    struct error error;
    if (feed->was_piped)
        return;
    if (feed->stamp.is_pipe && !reads_pipes)
        fail(feed, "a pipe or a device is read only at the start");
    else if (source_read(feed->source, &value, &error))
        succeed(feed, &value);
    else
        fail(feed, error.text);
    feed->was_piped = feed->stamp.is_pipe && !feed->failures;
}

/* A file is read once it looks the same on two ticks, so that half of one is not taken for a value.
 */
static void watch_file(struct feed *feed)
{
    if (feed->was_piped)
        return;
    struct stamp stamp = source_stamp(feed->source);
    if (memcmp(&stamp, &feed->stamp, sizeof stamp) != 0) {
        feed->stamp = stamp;
        feed->is_changing = true;
    } else if (feed->is_changing || now_for(feed) >= feed->due) {
        feed_read(feed, false);
    }
}

/* As a value's end nears, it is asked for whenever half of what was left has gone. */
static bool is_due(const struct feed *feed)
{
    uint64_t now = now_for(feed);
    if (now >= feed->due || feed->is_wanted)
        return true;
    time_t left_s = feed->expires - time(NULL);
    return feed->expires && !feed->failures &&
           now - feed->read_at >= (left_s > 0 ? (uint64_t)left_s * 1000 : EXPIRED_RETRY_MS);
}

bool feed_is_busy(const struct feed *feed)
{
    return feed->is_changing || (source_is_slow(feed->source) && now_for(feed) >= feed->due);
}

void feed_poll(struct feed *feed, bool is_tick)
{
    const struct source *source = feed->source;
    bool may_start = source_is_slow(source) && !feed->command && !feed->fetch && is_due(feed);
    if (may_start && source->kind == SOURCE_COMMAND)
        run_command(feed);
    else if (may_start)
        ask_vault(feed);
    else if (is_tick && (source->kind == SOURCE_FILE || source->kind == SOURCE_SYSTEMD))
        watch_file(feed);

    if (feed->failures && now_for(feed) - feed->failing_since >= source->grace_ms)
        lose_value(feed);
}

void feed_close(struct feed *feed)
{
    command_cancel(feed->command);
    fetch_cancel(feed->fetch);
    feed->command = NULL;
    feed->fetch = NULL;
    lose_value(feed);
}

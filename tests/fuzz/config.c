/* A configuration, presets and all, or two with "|" between them; or, if it names a schemaVersion,
 * a Sandbox Kit descriptor. */
#include "fuzz.h"
#include "kit/kit.h"
#include "policies.h"
#include "rules/diff.h"
#include "rules/lint.h"

enum {
    POLICIES_COMPARED_MAX = 3
};

static void on_warning(void *context, unsigned line, const char *warning)
{
    REQUIRE(line <= *(size_t *)context && warning[0]);
    MILESTONE(true, "a warning");
}

static void check_config(const struct config *config, struct slice text)
{
    lint_config(config, on_warning, &(size_t){text.len + 1});
    for (size_t i = 0; i < config->policy_count; i++) {
        const struct policy *policy = config->policies[i];
        MILESTONE(policy->rule_count && policy->rules[0].preset, "a preset");
        check_canonical_text(policy);
    }

    size_t count = size_min(config->policy_count, POLICIES_COMPARED_MAX);
    for (size_t a = 0; a < count; a++)
        for (size_t b = 0; b < count; b++)
            if (a != b)
                check_diff((struct stance){config, config->policies[a]},
                           (struct stance){config, config->policies[b]});

    /* Reloading a file that has not changed needs no approval. */
    struct error error;
    struct diff diff = {0};
    struct config *again = config_parse("folder/postern.cfg", text, &error);
    CHECK(again, "%s", error.text);
    diff_configs(&diff, config, again);
    REQUIRE(!diff.is_wider);
    diff_free(&diff);
    config_free(again);
}

/* The caller frees it. */
static struct config *try_as_config(struct slice text)
{
    struct error error;
    struct config *config = config_parse("folder/postern.cfg", text, &error);
    MILESTONE(config && config->sandbox_count && config->secret_count, "a whole configuration");
    if (config) {
        check_config(config, text);
    } else {
        struct slice message = slice_of(error.text);
        CHECK(slice_strip_prefix(&message, S("folder/postern.cfg:")) && message.len &&
                  ascii_is_digit(message.data[0]),
              "no line in: %s", error.text);
    }
    return config;
}

static void check_reload(const struct config *old, const struct config *new)
{
    struct diff diff = {0};
    diff_configs(&diff, old, new);
    MILESTONE(diff.is_wider, "a reload that widens");
    json_decref(diff_json(&diff));
    for (size_t i = 0; i < new->sandbox_count && !diff.is_wider; i++) {
        struct error error;
        const struct sandbox_spec *now = &new->sandboxes[i];
        const struct sandbox_spec *before = config_find_sandbox(old, now->id, &error);
        if (before && before->port && now->port)
            REQUIRE(!diff_is_wider((struct stance){old, before->policy},
                                   (struct stance){new, now->policy}));
    }
    diff_free(&diff);
}

/* A kit comes from a stranger, so it can name no file or command of its choice. */
static void try_as_kit(struct slice text)
{
    struct buffer out = {0};
    struct buffer warnings = {0};
    struct error error;
    if (kit_import(text, &out, &warnings, &error)) {
        struct config *config = config_parse("postern.cfg", buffer_view(&out), &error);
        CHECK(config, "%s", error.text);
        REQUIRE(is_printable(buffer_view(&out)));
        REQUIRE(config->policy_count == 2 && config->sandbox_count == 0);
        for (size_t i = 0; i < config->secret_count; i++) {
            const struct source *source = &config->secrets[i].parts[0];
            struct slice path = slice_of(source->name);
            MILESTONE(true, "a kit with a credential");
            REQUIRE(source->kind == SOURCE_FILE && slice_strip_prefix(&path, S("secrets/")) &&
                    !slice_has_any(path, "/"));
        }
        config_free(config);
    } else {
        CHECK(is_printable(slice_of(error.text)), "%s", error.text);
    }
    REQUIRE(is_printable(buffer_view(&warnings)));
    buffer_free(&out);
    buffer_free(&warnings);
}

void fuzz(struct slice input)
{
    if (contains(input, S("schemaVersion"))) {
        try_as_kit(input);
        return;
    }
    struct config *first = try_as_config(slice_split(&input, '|'));
    struct config *second = first && input.len ? try_as_config(input) : NULL;
    if (second) {
        check_reload(first, second);
        check_reload(second, first);
    }
    config_free(first);
    config_free(second);
}

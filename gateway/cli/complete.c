/* `postern complete -- WORD...` prints what the last word could become, for the shells' completion
 * scripts: a word, a tab and a description on each line. It exits 1 if that is a file's name. */
#include <stdio.h>

#include "cli/cli.h"
#include "cli/options.h"

/* What the words before the cursor have said. */
struct progress {
    struct slice group; /* the first of a name's two words, while the second is to come */
    const struct command *command;
    const struct command_option *awaited; /* the option that the next word is the value of */
    const char *config_path;
    size_t argument_count;
    bool has_ended_options;
};

static const struct command_option *find_option(const struct command *command, struct slice word)
{
    const struct command_option *tables[] = {common_options, command ? command->options : NULL};
    bool is_long = slice_strip_prefix(&word, S("--"));
    for (size_t i = 0; i < COUNT_OF(tables); i++)
        for (const struct command_option *row = tables[i]; row && row->name; row++)
            if (is_long ? slice_equal(word, slice_of(row->name))
                        : word.len == 2 && word.data[1] == row->letter)
                return row;
    return NULL;
}

/* What is left of the command's name after `group`. It is empty for one that is not on offer. */
static struct slice name_within(const struct command *command, struct slice group)
{
    struct slice rest = slice_of(command->summary ? command->name : NULL);
    return !group.len || slice_equal(slice_split(&rest, ' '), group) ? rest : S("");
}

static void take_word(struct progress *progress, const struct command *const *commands,
                      const char *text)
{
    struct slice word = slice_of(text);
    if (progress->awaited) {
        if (progress->awaited == options_find(common_options, "config"))
            progress->config_path = text;
        progress->awaited = NULL;
    } else if (text[0] == '-' && text[1] && !progress->has_ended_options) {
        const struct command_option *row = find_option(progress->command, word);
        progress->awaited = row && row->value ? row : NULL;
        progress->has_ended_options = slice_equal(word, S("--"));
        if (slice_strip_prefix(&word, S("--config=")))
            progress->config_path = word.data;
    } else if (progress->command) {
        progress->argument_count++;
    } else if (word.len && !slice_equal(word, S("help"))) {
        for (; *commands; commands++)
            if (slice_equal(name_within(*commands, progress->group), word))
                progress->command = *commands;
        progress->group = word;
    }
}

static void offer(const char *prefix, struct slice word, const char *description)
{
    struct slice lines = slice_of(description);
    struct slice first = slice_split(&lines, '\n');
    printf("%s%.*s\t%.*s\n", prefix, SLICE_ARG(word), SLICE_ARG(first));
}

static void offer_commands(const struct command *const *commands, struct slice group)
{
    struct slice last = S("");
    for (; *commands; commands++) {
        struct slice rest = name_within(*commands, group);
        struct slice word = slice_split(&rest, ' ');
        if (word.len && !slice_equal(word, last))
            offer("", word, rest.len ? "a group of commands" : (*commands)->summary);
        last = word;
    }
}

static void offer_options(const struct command_option *table)
{
    for (const struct command_option *row = table; row && row->name; row++)
        offer("--", slice_of(row->name), row->help);
}

static void offer_from_config(const char *path, bool wants_policies)
{
    struct error ignored;
    struct config *config = cli_load_config(path, &ignored);
    for (size_t i = 0; config && wants_policies && i < config->policy_count; i++)
        offer("", config->policies[i]->name, "policy");
    for (size_t i = 0; config && !wants_policies && i < config->sandbox_count; i++)
        offer("", slice_of(config->sandboxes[i].id), "sandbox");
    config_free(config);
}

/* What the help calls the word under the cursor. */
static struct slice expected_value(const struct progress *progress)
{
    if (progress->awaited)
        return slice_of(progress->awaited->value);
    struct slice rest = slice_of(progress->command->arguments);
    for (size_t i = 0; i < progress->argument_count; i++)
        slice_split(&rest, ' ');
    return slice_split(&rest, ' ');
}

static enum exit_status offer_values(const struct progress *progress)
{
    struct slice value = expected_value(progress);
    bool wants_policy = progress->awaited ? strcmp(progress->awaited->name, "policy") == 0
                                          : progress->command == &command_sandbox_set_policy &&
                                                progress->argument_count == 1;
    if (wants_policy || slice_is_among(value, "ID [ID]"))
        offer_from_config(progress->config_path, wants_policy);
    return slice_is_among(value, "FILE NEW OLD PATH PROGRAM ROOTFS") ? EXIT_NO : EXIT_YES;
}

static enum exit_status run_complete(const struct invocation *call, struct error *error)
{
    (void)error;
    struct progress progress = {0};
    size_t last = call->argument_count - 1;
    for (size_t i = 0; i < last; i++)
        take_word(&progress, call->commands, call->arguments[i]);

    if (!progress.awaited && !progress.has_ended_options && call->arguments[last][0] == '-') {
        offer_options(progress.command ? progress.command->options : NULL);
        offer_options(common_options);
    } else if (progress.awaited || progress.command) {
        return offer_values(&progress);
    } else {
        offer_commands(call->commands, progress.group);
    }
    return EXIT_YES;
}

const struct command command_complete = {
    .name = "complete",
    .arguments = "WORD...",
    .run = run_complete,
};

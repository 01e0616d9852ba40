/* From a command line to a command's exit status. */
#include "cli/cli.h"
#include "cli/help.h"
#include "cli/options.h"
#include "rules/setting.h"

static size_t name_length(const struct command *command)
{
    return strchr(command->name, ' ') ? 2 : 1;
}

/* `words` ends in NULL. */
static const struct command *find_named(const struct command *const *commands, char **words)
{
    for (; *commands; commands++) {
        struct slice rest = slice_of((*commands)->name);
        for (char **word = words; slice_equal(slice_split(&rest, ' '), slice_of(*word)); word++)
            if (rest.len == 0)
                return *commands;
    }
    return NULL;
}

/* Options may precede the name, and only a command's table says which of them take a value. So the
 * line is read with each table in turn, until it names the table's owner. */
static const struct command *find_command(const struct command *const *commands, int argc,
                                          char **argv, struct arena *arena)
{
    const struct command *with_foreign_option = NULL;
    for (const struct command *const *at = commands; *at; at++) {
        struct command_line line = options_read(*at, argc, argv, arena);
        const struct command *named = find_named(commands, line.words);
        if (named == *at && !line.fault)
            return named;
        if (named && (named == *at || !with_foreign_option))
            with_foreign_option = named;
    }
    return with_foreign_option;
}

static const char *find_group(const struct command *const *commands, const char *word)
{
    for (; *commands; commands++)
        if (command_is_in_group(*commands, word))
            return word;
    return NULL;
}

/* Each name is compared with as many words as it has. */
static void report_unknown(const struct command *const *commands, char **words, const char *group,
                           struct arena *arena)
{
    const char *both = words[1] ? arena_printf(arena, "%s %s", words[0], words[1]) : words[0];
    struct spelling spelling = {0};
    for (; *commands; commands++) {
        spelling.typed = slice_of(name_length(*commands) == 2 ? both : words[0]);
        if ((*commands)->summary && (!group || command_is_in_group(*commands, group)))
            spelling_consider(&spelling, slice_of((*commands)->name));
    }
    report("there is no command \"%s\"; did you mean \"%.*s\"?", group ? both : words[0],
           SLICE_ARG(spelling.nearest));
}

static bool check_arguments(const struct invocation *call, struct error *error)
{
    size_t least = 0;
    size_t most = 0;
    for (struct slice rest = slice_of(call->command->arguments); rest.len;) {
        struct slice word = slice_split(&rest, ' ');
        least += !slice_starts_with(word, S("["));
        most = most == SIZE_MAX || slice_has_any(word, ".") ? SIZE_MAX : most + 1;
    }
    if (call->argument_count < least)
        return FAIL(error, "%s needs %s", call->command->name, call->command->arguments);
    return call->argument_count <= most || FAIL(error, "too many arguments");
}

static enum exit_status run(struct invocation *call, struct error *error)
{
    if (!check_arguments(call, error))
        return EXIT_MISUSE;
    struct config *config = NULL;
    if (call->command->needs_config &&
        !(config = cli_load_config(cli_option(call, "config"), error)))
        return EXIT_ERROR;

    call->config = config;
    enum exit_status status = call->command->run(call, error);
    config_free(config);
    if (status < EXIT_ERROR && (fflush(stdout) != 0 || ferror(stdout))) {
        error_set_errno(error, "cannot write the output");
        return EXIT_ERROR;
    }
    return status;
}

static enum exit_status invoke(const struct command *const *commands, const struct command *command,
                               const struct command_line *line, struct arena *arena)
{
    struct invocation call = {
        .commands = commands,
        .command = command,
        .arguments = line->words + name_length(command),
        .argument_count = line->word_count - name_length(command),
        .wants_json = options_has(line, "json"),
        .given = line->given,
        .given_count = line->given_count,
    };
    const char *named = cli_option(&call, "config");
    call.config_path = named ? named : cli_default_config_path(arena);

    struct error error;
    enum exit_status status = line->fault ? EXIT_MISUSE : run(&call, &error);
    if (status >= EXIT_ERROR)
        report("%s", line->fault ? line->fault : error.text);
    if (status == EXIT_MISUSE)
        help_command(stderr, command);
    return status == EXIT_MISUSE ? EXIT_ERROR : status;
}

static enum exit_status dispatch(const struct command *const *commands, int argc, char **argv,
                                 struct arena *arena)
{
    const struct command *command = find_command(commands, argc, argv, arena);
    struct command_line line = options_read(command, argc, argv, arena);
    if (options_has(&line, "version"))
        return puts("postern " POSTERN_VERSION) < 0 ? EXIT_ERROR : EXIT_YES;

    bool says_help = slice_equal(slice_of(line.words[0]), S("help"));
    char **words = line.words + says_help;
    const char *group = find_group(commands, words[0]);
    if (says_help || options_has(&line, "help")) {
        command = find_named(commands, words);
        if (command)
            help_command(stdout, command);
        else
            help_list(stdout, commands, group);
        return EXIT_YES;
    }
    if (command)
        return invoke(commands, command, &line, arena);

    if (line.word_count > (group ? 1 : 0))
        report_unknown(commands, words, group, arena);
    else if (line.fault)
        report("%s", line.fault);
    help_list(stderr, commands, group);
    return EXIT_ERROR;
}

int cli_main(const struct command *const *commands, int argc, char **argv)
{
    struct arena arena = {0};
    enum exit_status status = dispatch(commands, argc, argv, &arena);
    arena_free(&arena);
    return (int)status;
}

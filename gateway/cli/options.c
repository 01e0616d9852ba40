#include "cli/options.h"

#include <getopt.h>

enum {
    OPTIONS_MAX = 32,
    WORD = 1,        /* what getopt_long() returns for an argument that is no option */
    FIRST_ROW = 256, /* an option with no letter is known by this plus its row */
};

const struct command_option common_options[] = {
    {"config", 'c', "FILE",
     .help = "default: $POSTERN_CONFIG, ~/.config/postern/postern.cfg,\n/etc/postern/postern.cfg"},
    {"help", 'h', .help = "show this help"},
    {"version", .help = "show the version"},
    {0},
};

/* A command's options as getopt_long() takes them. */
struct grammar {
    const struct command_option *rows[OPTIONS_MAX];
    struct option names[OPTIONS_MAX + 1];
    char letters[sizeof "-:" + 2 * OPTIONS_MAX];
    size_t count;
};

static void add_table(struct grammar *grammar, const struct command_option *table)
{
    for (const struct command_option *row = table; row && row->name; row++) {
        assert(grammar->count < OPTIONS_MAX);
        int code = row->letter ? row->letter : FIRST_ROW + (int)grammar->count;
        grammar->names[grammar->count] =
            (struct option){row->name, row->value ? required_argument : no_argument, NULL, code};
        grammar->rows[grammar->count++] = row;
        if (row->letter) {
            char *end = grammar->letters + strlen(grammar->letters);
            end[0] = row->letter;
            end[1] = row->value ? ':' : '\0';
        }
    }
}

static const struct command_option *find_row(const struct grammar *grammar, int code)
{
    for (size_t i = 0; i < grammar->count; i++)
        if (grammar->names[i].val == code)
            return grammar->rows[i];
    return NULL;
}

/* For the option that getopt_long() has just refused. A value is never repeated. */
static const char *describe_fault(const struct grammar *grammar, const char *owner, char **argv,
                                  struct arena *arena)
{
    const struct command_option *row = find_row(grammar, optopt);
    if (row && row->value)
        return arena_printf(arena, "--%s needs a value: %s", row->name, row->value);
    if (row)
        return arena_printf(arena, "--%s takes no value", row->name);
    struct slice typed = slice_of(optopt ? arena_printf(arena, "-%c", optopt) : argv[optind - 1]);
    struct slice name = slice_split(&typed, '=');
    return owner ? arena_printf(arena, "%s has no %.*s", owner, SLICE_ARG(name))
                 : arena_printf(arena, "%.*s needs a command that has it", SLICE_ARG(name));
}

struct command_line options_read(const struct command *command, int argc, char **argv,
                                 struct arena *arena)
{
    /* The dash leaves `argv` in its order, and the colon keeps getopt_long() quiet. */
    struct grammar grammar = {.letters = "-:"};
    add_table(&grammar, common_options);
    add_table(&grammar, command ? command->options : NULL);

    size_t most_given = 1; /* letters may share an argument */
    for (int i = 1; i < argc; i++)
        most_given += strlen(argv[i]);
    struct command_line line = {.words = ARENA_NEW(arena, char *, (size_t)argc + 1),
                                .given = ARENA_NEW(arena, struct given_option, most_given)};

    optind = 0;
    for (int code; (code = getopt_long(argc, argv, grammar.letters, grammar.names, NULL)) != -1;) {
        const struct command_option *row = find_row(&grammar, code);
        if (code == WORD)
            line.words[line.word_count++] = optarg;
        else if (row)
            line.given[line.given_count++] = (struct given_option){row, row->value ? optarg : ""};
        else if (!line.fault)
            line.fault = describe_fault(&grammar, command ? command->name : NULL, argv, arena);
        if (command && command->runs_arguments && line.word_count > 1)
            break;
    }
    while (optind < argc) /* those after "--", or of another command */
        line.words[line.word_count++] = argv[optind++];
    return line;
}

bool options_has(const struct command_line *line, const char *name)
{
    for (size_t i = 0; i < line->given_count; i++)
        if (strcmp(line->given[i].option->name, name) == 0)
            return true;
    return false;
}

const struct command_option *options_find(const struct command_option *table, const char *name)
{
    for (const struct command_option *row = table; row && row->name; row++)
        if (strcmp(row->name, name) == 0)
            return row;
    return NULL;
}

const char *cli_option_at(const struct invocation *call, const char *name, size_t index)
{
    const struct command_option *row = options_find(call->command->options, name);
    row = row ? row : options_find(common_options, name);
    assert(row);

    const char *last = NULL;
    size_t seen = 0;
    for (const struct given_option *at = call->given; at < call->given + call->given_count; at++) {
        if (at->option != row)
            continue;
        if (row->is_repeatable && seen++ == index)
            return at->value;
        last = at->value;
    }
    return row->is_repeatable || index ? NULL : last;
}

const char *cli_option(const struct invocation *call, const char *name)
{
    return cli_option_at(call, name, 0);
}

bool cli_flag(const struct invocation *call, const char *name)
{
    return cli_option(call, name) != NULL;
}

#include "cli/help.h"

#include "cli/options.h"

enum {
    TEXT_COLUMN = 32
};

/* Ends a line that is `width` long so far. Each line of `text` starts in the second column. */
static void print_beside(FILE *out, int width, const char *text)
{
    if (width > TEXT_COLUMN - 2) {
        fputc('\n', out);
        width = 0;
    }
    for (struct slice rest = slice_of(text); rest.len; width = 0) {
        struct slice line = slice_split(&rest, '\n');
        fprintf(out, "%*s%.*s\n", TEXT_COLUMN - width, "", SLICE_ARG(line));
    }
}

static int print_optional(FILE *out, const char *text)
{
    return text ? fprintf(out, " %s", text) : 0;
}

static void print_options(FILE *out, const struct command_option *table)
{
    for (const struct command_option *row = table; row && row->name; row++) {
        int width = row->letter ? fprintf(out, "  -%c, --%s", row->letter, row->name)
                                : fprintf(out, "      --%s", row->name);
        width += print_optional(out, row->value);
        width += print_optional(out, row->is_repeatable ? "..." : NULL);
        print_beside(out, width, row->help);
    }
}

static void print_ending(FILE *out, bool runs_arguments)
{
    print_options(out, common_options);
    fprintf(out, "\nExit status: %s, 2 for an error.\n",
            runs_arguments ? "the command's own" : "0 for yes, 1 for no");
}

void help_command(FILE *out, const struct command *command)
{
    fprintf(out, "Usage: postern %s [OPTIONS]", command->name);
    print_optional(out, command->arguments);
    fprintf(out, "\n\n  %s\n\n", command->summary ? command->summary : "internal");
    print_options(out, command->options);
    print_ending(out, command->runs_arguments);
}

bool command_is_in_group(const struct command *command, const char *word)
{
    struct slice rest = slice_of(command->name);
    return slice_equal(slice_split(&rest, ' '), slice_of(word)) && rest.len;
}

void help_list(FILE *out, const struct command *const *commands, const char *group)
{
    fputs("Usage: postern", out);
    print_optional(out, group);
    fprintf(out, " COMMAND [OPTIONS]\n\n%s", group ? "" : "An egress gateway for sandboxes.\n\n");
    for (const struct command *const *at = commands; *at; at++) {
        if (!(*at)->summary || (group && !command_is_in_group(*at, group)))
            continue;
        int width = fprintf(out, "  %s", (*at)->name);
        width += print_optional(out, (*at)->arguments);
        print_beside(out, width, (*at)->summary);
    }
    fputs("\nA command's own options, such as --json, are in its --help. All have these:\n\n", out);
    print_ending(out, false);
}

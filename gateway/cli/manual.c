/* `postern manual` prints the commands and options as Markdown, for the build to put in postern(1).
 */
#include <stdio.h>

#include "cli/cli.h"
#include "cli/options.h"

static void print_text(const char *text)
{
    for (; *text; text++) {
        if (strchr("\\*_<[", *text))
            putchar('\\');
        putchar(*text == '\n' ? ' ' : *text);
    }
    fputs("\n\n", stdout);
}

static void print_options(const struct command_option *table)
{
    for (const struct command_option *row = table; row && row->name; row++) {
        if (row->letter)
            printf("**-%c**, ", row->letter);
        printf("**--%s**", row->name);
        if (row->value)
            printf(" *%s*%s", row->value, row->is_repeatable ? "..." : "");
        fputs("\n: ", stdout);
        print_text(row->help);
    }
}

static enum exit_status run_manual(const struct invocation *call, struct error *error)
{
    (void)error;
    puts("## Options\n\nEvery command has these.\n");
    print_options(common_options);

    puts("## Commands\n");
    for (const struct command *const *at = call->commands; *at; at++) {
        if (!(*at)->summary)
            continue;
        printf("### postern %s %s\n\n", (*at)->name, (*at)->arguments ? (*at)->arguments : "");
        print_text((*at)->summary);
        print_options((*at)->options);
    }
    return EXIT_YES;
}

const struct command command_manual = {.name = "manual", .run = run_manual};

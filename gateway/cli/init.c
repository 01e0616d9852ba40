/* postern init: writes examples/starter.cfg, which is built in. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/file.h"
#include "cli/cli.h"
#include "cli/starter.h"

static bool exists(const char *path)
{
    struct stat status;
    return lstat(path, &status) == 0;
}

/* Other commands fall back on the system's file, but a first one belongs to the user. */
static const char *choose_path(const struct invocation *call, struct arena *arena)
{
    const char *chosen = getenv("POSTERN_CONFIG");
    const char *home = getenv("HOME");
    if (cli_option(call, "config") || (chosen && *chosen) || !home || !*home)
        return call->config_path;
    return arena_printf(arena, "%s/.config/postern/postern.cfg", home);
}

static bool write_starter(const char *path, struct slice text, struct error *error)
{
    if (exists(path))
        return FAIL(
            error, "%s exists, and is left as it is; `postern init -c -` prints the starter", path);
    return file_make_parents(path, error) && file_create_once(path, text, 0644, error);
}

static void print_next_steps(const char *path)
{
    printf("Wrote %s\n\n"
           "Next:\n"
           "  1. Edit it: name your guest's interface, your secrets and your tools' presets.\n"
           "       postern presets\n"
           "  2. Check it, and try a request against it.\n"
           "       postern check -c %s\n"
           "       postern explain -c %s dev1 GET https://example.com/\n"
           "  3. Make the guest trust its CA, and start the gateway.\n"
           "       sudo postern ca install -c %s dev1 ROOTFS\n"
           "       sudo postern serve -c %s\n",
           path, path, path, path, path);
}

static enum exit_status run_init(const struct invocation *call, struct error *error)
{
    struct slice text = slice_make(starter, sizeof starter);
    if (!strcmp(call->config_path, "-")) {
        fwrite(text.data, 1, text.len, stdout);
        return EXIT_YES;
    }

    struct arena arena = {0};
    const char *path = choose_path(call, &arena);
    bool ok = write_starter(path, text, error);
    if (ok)
        print_next_steps(path);
    if (ok && strcmp(path, call->config_path) != 0 && exists(call->config_path))
        report("warning: your commands now read this file in place of %s", call->config_path);
    arena_free(&arena);
    return ok ? EXIT_YES : EXIT_ERROR;
}

const struct command command_init = {
    .name = "init",
    .summary = "write a starter configuration; with -c -, print it",
    .run = run_init,
};

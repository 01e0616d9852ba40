#include "cli/cli.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"

#define SYSTEM_CONFIG   "/etc/postern/postern.cfg"
#define CONFIG_SIZE_MAX (16 * MIB)

const char *cli_default_config_path(struct arena *arena)
{
    const char *chosen = getenv("POSTERN_CONFIG");
    if (chosen && *chosen)
        return chosen;
    const char *home = getenv("HOME");
    const char *own = home ? arena_printf(arena, "%s/.config/postern/postern.cfg", home) : NULL;
    return own && access(own, F_OK) == 0 ? own : SYSTEM_CONFIG;
}

struct config *cli_load_config(const char *path, struct error *error)
{
    struct arena arena = {0};
    struct buffer text = {0};
    struct config *config = NULL;
    const char *chosen = path ? path : cli_default_config_path(&arena);

    if (file_read(chosen, CONFIG_SIZE_MAX, &text, error))
        config = config_parse(chosen, buffer_view(&text), error);
    else if (!path && errno == ENOENT)
        error_add_context(error, "no configuration; name one with -c FILE");
    buffer_free(&text);
    arena_free(&arena);
    return config;
}

void cli_print_json(json_t *json)
{
    json_dumpf(json, stdout, JSON_COMPACT | JSON_ENSURE_ASCII);
    putchar('\n');
    json_decref(json);
}

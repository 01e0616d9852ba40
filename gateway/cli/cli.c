#include "cli/cli.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

const char *cli_default_config_path(struct arena *arena)
{
    const char *chosen = getenv("POSTERN_CONFIG");
    if (chosen && *chosen)
        return chosen;
    const char *home = getenv("HOME");
    const char *own = home ? arena_printf(arena, "%s" USER_CONFIG, home) : NULL;
    return own && access(own, F_OK) == 0 ? own : SYSTEM_CONFIG;
}

struct config *cli_load_config(const char *path, struct error *error)
{
    struct arena arena = {0};
    struct config *config = config_load(path ? path : cli_default_config_path(&arena), error);
    if (!config && !path && errno == ENOENT)
        error_add_context(error, "no configuration; name one with -c FILE");
    arena_free(&arena);
    return config;
}

void cli_print_json(json_t *json)
{
    json_dumpf(json, stdout, JSON_COMPACT | JSON_ENSURE_ASCII);
    putchar('\n');
    json_decref(json);
}

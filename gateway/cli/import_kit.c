/* postern import-kit. */
#include <stdio.h>

#include "base/file.h"
#include "cli/cli.h"
#include "kit/kit.h"

static bool import_file(const char *path, struct buffer *config, struct buffer *warnings,
                        struct error *error)
{
    struct buffer text = {0};
    struct error cause;
    bool ok = file_read(strcmp(path, "-") ? path : "/dev/stdin", KIT_SIZE_MAX, &text, error) &&
              (kit_import(buffer_view(&text), config, warnings, &cause) ||
               FAIL(error, "%s:%s", path, cause.text));
    buffer_free(&text);
    return ok;
}

static enum exit_status run_import_kit(const struct invocation *call, struct error *error)
{
    const char *path = call->arguments[0];
    struct buffer config = {0};
    struct buffer warnings = {0};
    bool ok = import_file(path, &config, &warnings, error);
    for (struct slice rest = buffer_view(&warnings); ok && rest.len;) {
        struct slice warning = slice_split(&rest, '\n');
        report("%s:%.*s", path, SLICE_ARG(warning));
    }
    if (ok)
        fputs(buffer_string(&config), stdout);
    buffer_free(&config);
    buffer_free(&warnings);
    return ok ? EXIT_YES : EXIT_ERROR;
}

const struct command command_import_kit = {
    .name = "import-kit",
    .arguments = "FILE",
    .summary = "print a Docker Sandbox Kit's grants as policies",
    .run = run_import_kit,
};

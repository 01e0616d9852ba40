/* Usage: replay_TARGET FOLDER | FILE
 * Runs a target over inputs without libFuzzer. A folder is the seeds, and must reach each of the
 * target's milestones. */
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/file.h"
#include "fuzz.h"

/* The linker gives the bounds of a section these names. */
extern struct milestone first_milestone[] __asm__("__start_milestones");
extern struct milestone end_of_milestones[] __asm__("__stop_milestones");

static void replay(const char *path)
{
    struct buffer contents = {0};
    struct error error;
    fprintf(stderr, "%s\n", path);
    CHECK(file_read(path, MIB, &contents, &error), "%s", error.text);
    struct slice input = exact_copy(buffer_view(&contents));
    fuzz(input);
    free((void *)input.data);
    buffer_free(&contents);
}

static bool reached_every_milestone(void)
{
    bool ok = true;
    for (const struct milestone *at = first_milestone; at < end_of_milestones; at++) {
        if (!at->is_reached)
            fprintf(stderr, "no seed gets as far as: %s\n", at->name);
        ok &= at->is_reached;
    }
    return ok;
}

int main(int argc, char **argv)
{
    CHECK(argc == 2, "usage: %s FOLDER | FILE", argv[0]);
    struct buffer pattern = {0};
    glob_t seeds = {0};
    buffer_printf(&pattern, "%s/*", argv[1]);
    bool is_folder = glob(buffer_string(&pattern), 0, NULL, &seeds) == 0;
    buffer_free(&pattern);

    if (!is_folder)
        replay(argv[1]);
    for (size_t i = 0; i < seeds.gl_pathc; i++)
        replay(seeds.gl_pathv[i]);
    globfree(&seeds);
    return is_folder && !reached_every_milestone();
}

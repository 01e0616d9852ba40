/* postern demo. */
#include "demo/demo.h"

#include "cli/cli.h"

static enum exit_status run_demo(const struct invocation *call, struct error *error)
{
    (void)call;
    bool is_as_expected = false;
    return !demo_run(&is_as_expected, error) ? EXIT_ERROR : is_as_expected ? EXIT_YES : EXIT_NO;
}

const struct command command_demo = {
    .name = "demo",
    .summary = "show it all at work, with no network or set-up",
    .run = run_demo,
};

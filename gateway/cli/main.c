#include "cli/cli.h"

/* In the order of the help. */
// clang-format off
static const struct command *const commands[] = {
    &command_serve,
    &command_status,
    &command_check,
    &command_explain,
    &command_diff,
    &command_ca_export,
    &command_ca_install,
    &command_demo,
    &command_relay,
    NULL,
};
// clang-format on

int main(int argc, char **argv)
{
    return cli_main(commands, argc, argv);
}

#include "cli/cli.h"

/* In the order of the help. */
// clang-format off
static const struct command *const commands[] = {
    &command_run,
    &command_serve,
    &command_status,
    &command_init,
    &command_check,
    &command_explain,
    &command_log,
    &command_learn,
    &command_diff,
    &command_presets,
    &command_import_kit,
    &command_reload,
    &command_sandbox_add,
    &command_sandbox_list,
    &command_sandbox_show,
    &command_sandbox_set_policy,
    &command_sandbox_park,
    &command_sandbox_context,
    &command_sandbox_reset,
    &command_sandbox_remove,
    &command_ca_export,
    &command_ca_install,
    &command_ca_rotate,
    &command_secret_revoke,
    &command_fleet_status,
    &command_fleet_apply,
    &command_fleet_list,
    &command_fleet_show,
    &command_fleet_add,
    &command_fleet_move,
    &command_fleet_reset,
    &command_fleet_rotate_ca,
    &command_fleet_remove,
    &command_fleet_reseal,
    &command_demo,
    &command_relay,
    &command_complete,
    &command_manual,
    NULL,
};
// clang-format on

int main(int argc, char **argv)
{
    return cli_main(commands, argc, argv);
}
